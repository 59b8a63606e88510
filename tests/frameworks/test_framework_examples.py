"""examples/frameworks and the code of docs/frameworks.md, on scripted models."""

import asyncio
import os
import re
import runpy

import pytest
from agents.testing import ScriptedModel, assistant_message, function_call

from brood.integrations.deepagents import BroodBackend
from rig import PATIENCE, ROOT
from scripted_agents import (
    anthropic_client,
    harness,
    langchain_model,
    pydantic_ai_model,
    shell_call,
)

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


def example_with(words):
    page = (ROOT / "docs/frameworks.md").read_text()
    [code] = [code for code in re.findall(r"(?s)```python\n(.*?)```", page) if words in code]
    return code


TOUCH = {"command": "touch ran"}
GIVEN = {
    "BroodWorkspace": lambda: {"model": pydantic_ai_model([("bash", TOUCH), "done"])},
    "BroodExecutor": lambda: {
        "model": ScriptedModel([[shell_call("1", "touch ran")], [assistant_message("done")]])
    },
    "BroodBashTool": lambda: {
        "model": "scripted",
        "client": anthropic_client([("bash", TOUCH), "done"], [], blocking=True),
    },
    "BroodBackend": lambda: {"model": langchain_model([("execute", TOUCH), "done"])},
}


@pytest.mark.parametrize("adapter", GIVEN)
def test_the_manuals_example_runs_a_command(adapter, engine, tmp_path):
    def main():
        os.chdir(tmp_path)
        exec(example_with(f"import {adapter}\n\n"), {**GIVEN[adapter](), "task": "go"})

    with harness(main) as process:  # since an example closes nothing
        process.join(PATIENCE)

    assert process.exitcode == 0 and (tmp_path / "ran").exists()


async def test_the_manuals_recipe_shows_output_while_the_command_runs(engine, gate, tmp_path):
    exec(example_with("handle.stream"), recipe := {})
    shown = asyncio.Queue()
    async with BroodBackend(tmp_path) as backend:
        ui = asyncio.create_task(
            recipe["show_commands"](backend.session, lambda *piece: shown.put_nowait(piece))
        )
        command = asyncio.create_task(backend.aexecute(f"echo é; {gate.wait}; echo end"))

        assert await shown.get() == (1, "stdout", "é\n")
        gate.open()
        assert await shown.get() == (1, "stdout", "end\n")
        assert (await command).output == "é\nend\n"
        ui.cancel()
        await asyncio.wait([ui])
