"""examples/frameworks on scripted models."""

import runpy

import pytest
from agents.testing import ScriptedModel, assistant_message, function_call

from rig import ROOT
from scripted_agents import anthropic_client, langchain_model, pydantic_ai_model

pytestmark = pytest.mark.anyio


def openai_model(script, heard):
    turns = enumerate(script)

    def answer(call):
        heard.append(call.input[-1])
        n, turn = next(turns)
        if isinstance(turn, str):
            return [assistant_message(turn, item_id=f"message_{n}")]
        return [function_call(*turn, call_id=f"call_{n}")]

    return ScriptedModel([{"responder": answer}] * 4)


ARGUMENTS = {
    "pydantic_ai": lambda script, heard: (pydantic_ai_model(script, heard), "go"),
    "openai_agents": lambda script, heard: (openai_model(script, heard), "go"),
    "anthropic": lambda script, heard: ("scripted", "go", anthropic_client(script, heard)),
    "deepagents": lambda script, heard: (langchain_model(script, heard), "go"),
}


@pytest.mark.parametrize("framework", ARGUMENTS)
async def test_a_long_command_goes_to_the_background_and_wakes_the_agent(
    framework, engine, gate, capsys
):
    def script():
        command = f"{gate.wait}; echo $((6 * 7)) failed; exit 3"
        yield "run", {"title": "tests", "command": command, "timeout": 0.05}
        gate.open()
        yield "They are running."
        yield "await", {"ids": [1]}
        yield "Some failed."

    main = runpy.run_path(str(ROOT / f"examples/frameworks/with_{framework}.py"))["main"]
    heard = []

    await main(*ARGUMENTS[framework](script(), heard))

    _, sent_away, woken, collected = map(str, heard)
    assert "is running" in sent_away and "status 3" not in sent_away
    assert "status 3" in woken and "42 failed" in collected
    assert capsys.readouterr().out == "They are running.\nSome failed.\n"
