"""Each framework's real agent loop, on a model that follows a script. Nothing uses the network.

`AGENTS[name](shell, commands, state)` has the model run each command through `shell`, and gives
what the model was told of each. With `state`, a path, a second call resumes the first one's run.
"""

import contextlib
import json
import multiprocessing
import sqlite3
import warnings

import agents
import anthropic
import httpx2
import langsmith
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message
from deepagents import create_deep_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from openai.types.responses import ResponseFunctionShellToolCall
from pydantic_ai import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.workspaces import WorkspaceError

langsmith.configure(enabled=False)
agents.set_tracing_disabled(True)
pydantic_ai.Agent.instrument_all(False)

# A script is a list of turns. Each is the model's words, or a tool's name and arguments.


def pydantic_ai_model(script, heard=None):
    turns = iter(script)

    async def answer(messages, info):
        if heard is not None:
            heard.append(str(messages[-1].parts))
        turn = next(turns)
        # Like some real models, it gives every call the same id.
        part = TextPart(turn) if isinstance(turn, str) else ToolCallPart(*turn, "call_0")
        return ModelResponse([part])

    return FunctionModel(answer)


class LangChainModel(GenericFakeChatModel):
    heard: object = None

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *args, **kwargs):
        if self.heard is not None:
            self.heard.append(messages[-1].text)
        return super()._generate(messages, *args, **kwargs)


def langchain_model(script, heard=None):
    return LangChainModel(
        heard=heard,
        messages=(
            turn
            if isinstance(turn, str)
            else AIMessage("", tool_calls=[{"name": turn[0], "args": turn[1], "id": f"call_{n}"}])
            for n, turn in enumerate(script)
        ),
    )


def anthropic_client(script, requests, blocking=False):
    """Its HTTP transport follows the script, and adds the body of each request to `requests`."""
    turns = enumerate(script)

    def answer(request):
        requests.append(json.loads(request.content))
        n, turn = next(turns)
        if isinstance(turn, str):
            block, reason = {"type": "text", "text": turn}, "end_turn"
        else:
            block = {"type": "tool_use", "id": f"toolu_{n}", "name": turn[0], "input": turn[1]}
            reason = "tool_use"
        message = {"type": "message", "id": f"msg_{n}", "role": "assistant", "model": "scripted"}
        usage = {"input_tokens": 1, "output_tokens": 1}
        return httpx2.Response(
            200, json={**message, "content": [block], "stop_reason": reason, "usage": usage}
        )

    client, http = (
        (anthropic.Anthropic, httpx2.Client)
        if blocking
        else (anthropic.AsyncAnthropic, httpx2.AsyncClient)
    )
    return client(api_key="none", http_client=http(transport=httpx2.MockTransport(answer)))


def tool_results(requests):
    """The `tool_result` blocks in the newest message of each request to Anthropic's API."""
    contents = [request["messages"][-1]["content"] for request in requests]
    blocks = [block for content in contents if isinstance(content, list) for block in content]
    return [block for block in blocks if block["type"] == "tool_result"]


def shell_call(call_id, *commands, **limits):
    action = {"commands": list(commands), **limits}
    return ResponseFunctionShellToolCall(
        type="shell_call", id=call_id, call_id=call_id, status="completed", action=action
    )


@contextlib.contextmanager
def harness(main):
    """A process that calls `main`. Leaving the block is a `kill -9`."""
    process = multiprocessing.get_context("fork").Process(target=main)  # importing takes seconds
    with warnings.catch_warnings(action="ignore"):  # of the idle threads that frameworks leave
        process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


async def run_pydantic_ai(capability, commands, state=None, timeout=None):
    resumed = state and state.exists()
    script = [] if resumed else [("bash", {"command": command}) for command in commands]
    agent = pydantic_ai.Agent(pydantic_ai_model([*script, "done"]), capabilities=[capability])
    told = []

    @agent.tool
    async def bash(ctx: pydantic_ai.RunContext, command: str) -> str:
        if state:
            state.write_bytes(ModelMessagesTypeAdapter.dump_json(ctx.messages))
        try:
            result = await ctx.workspace.run(command, shell=True, timeout=timeout)
            told.append(result.stdout + result.stderr)
        except WorkspaceError as error:
            told.append(f"{error}\n{getattr(error, 'stdout', '')}")
        return told[-1]

    if resumed:
        await agent.run(message_history=ModelMessagesTypeAdapter.validate_json(state.read_bytes()))
    else:
        await agent.run("go")
    return told


async def run_openai_agents(executor, commands, state=None):
    resumed = state and state.exists()
    script = [] if resumed else [[shell_call(f"call_{n}", c)] for n, c in enumerate(commands)]
    model = ScriptedModel([*script, [assistant_message("done")]])
    tool = agents.ShellTool(executor=executor, needs_approval=bool(state))
    agent, start = agents.Agent("agent", model=model, tools=[tool]), "go"
    if state:  # the SDK can save a run where it pauses for an approval
        if not resumed:
            state.write_text((await agents.Runner.run(agent, start)).to_state().to_string())
        start = await agents.RunState.from_string(agent, state.read_text())
        start.approve(start.get_interruptions()[0])
    await agents.Runner.run(agent, start, max_turns=len(commands) + 1)
    items = [item for item in model.last_call.input if item.get("type") == "shell_call_output"]
    return [
        each["stdout"] + each["stderr"] + ("timed out" * (each["outcome"]["type"] == "timeout"))
        for item in items
        for each in item["output"]
    ]


async def run_anthropic(tool, commands, state=None):
    """Its runner saves nothing, so a resumed run is the same conversation again."""
    script, requests = [("bash", {"command": command}) for command in commands], []
    async with anthropic_client([*script, "done"], requests) as client:
        messages = [{"role": "user", "content": "go"}]
        await client.beta.messages.tool_runner(
            model="scripted", max_tokens=10, tools=[tool], messages=messages
        ).until_done()
    return [block["content"] for block in tool_results(requests)]


async def run_deepagents(backend, commands, state=None):
    resumed = state and state.exists()
    script = [] if resumed else [("execute", {"command": command}) for command in commands]
    model, start = langchain_model([*script, "done"]), {"messages": ["go"]}
    if state:
        with contextlib.closing(sqlite3.connect(state, check_same_thread=False)) as database:
            agent = create_deep_agent(model, backend=backend, checkpointer=SqliteSaver(database))
            thread = {"configurable": {"thread_id": "1"}}
            end = agent.invoke(None if resumed else start, thread, durability="sync")
    else:
        end = await create_deep_agent(model, backend=backend).ainvoke(start)
    return [message.text for message in end["messages"] if isinstance(message, ToolMessage)]


AGENTS = {
    "pydantic-ai": run_pydantic_ai,
    "openai-agents": run_openai_agents,
    "anthropic": run_anthropic,
    "deepagents": run_deepagents,
}
