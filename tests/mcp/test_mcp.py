"""`brood mcp`, through the SDK's own client."""

import re
import signal

import psutil
import pytest

from rig import PATIENCE, named, until
from tools_rig import through_mcp


def test_the_listing_is_small_and_the_flags_place_the_shell(engine, tmp_path):
    (project := tmp_path / "my project").mkdir()
    (tmp_path / ".bash_profile").write_text("greet() { echo hello; }; export PAGER=less\n")
    with through_mcp(
        engine, tmp_path, "--cwd", "~/my project", "--login", SHELL="/bin/bash"
    ) as model:
        listing = model.portal.call(model.client.list_tools)
        text = listing.model_dump_json(by_alias=True, exclude_none=True, include={"tools"})

        assert [
            tool.name for tool in listing.tools
        ] == "run await output send cancel workers".split()
        assert len(text.encode()) < 6000
        assert str(project) in model.client.instructions
        assert model.run("greet; pwd; echo $PAGER").output == f"hello\n{project}\ncat"
        assert model.run("exit 1").failed and model("run").failed
    assert b"not a directory" in engine.cli("mcp", "--cwd", "nowhere").stderr


def test_a_long_call_sends_progress(engine, tmp_path, gate):
    async def progress(*_):
        gate.open()

    with through_mcp(engine, tmp_path) as model:
        job = {"title": "job", "command": gate.wait, "timeout": PATIENCE}
        result = model.portal.call(
            lambda: model.client.call_tool("run", job, progress_callback=progress)
        )

    assert "finished" in result.content[0].text


def test_a_cancelled_call_loses_nothing(engine, tmp_path, gate):
    with through_mcp(engine, tmp_path) as model:
        call = model.begin(
            "run", title="job", command=f"echo one; {gate.wait}; exit 4", timeout=600
        )
        engine.until_waiting()
        call.cancel()
        engine.until_waiting(0)
        assert "an interrupted `run` started worker" in model("workers")
        call = model.begin("await", timeout=600)
        engine.until_waiting()
        call.cancel()
        engine.until_waiting(0)

        gate.open()

        reply = model("await")
        assert "status 4" in reply.status and reply.output == "one"


@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL])
def test_ending_the_server_ends_its_workers(engine, tmp_path, ending):
    with through_mcp(engine, tmp_path) as model:
        model.run("setsid sleep 900 & sleep 900", timeout=0)
        until(lambda: len(named("sleep")) == 2)
        if ending:
            [server] = [p for p in psutil.Process().children() if "mcp" in p.cmdline()]
            server.send_signal(ending)
            until(lambda: not named("sleep"))
    until(lambda: not named("sleep") and not engine.call("sessions"))


def test_a_named_session_keeps_its_workers_for_the_next_server(engine, tmp_path, new_gate):
    early, late = new_gate(), new_gate()
    with through_mcp(engine, tmp_path, "--session", "kept") as model:
        model.run("exit 1")
        told = model.run(f"{early.wait}; exit 2", timeout=0).id
        worker = model.run(f"{late.wait}; echo kept; exit 3", timeout=0).id
        early.open()
        engine.until_done(told)
        assert "Notice" in model("workers")
    late.open()
    engine.until_done(worker)

    with through_mcp(engine, tmp_path, "--session", "kept") as model:
        assert re.findall(r"Notice: worker (\d+)", model("workers")) == [str(worker)]
        assert model("await", ids=[worker]).output == "kept"
