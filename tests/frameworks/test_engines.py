"""Adapters while their engine crashes, is replaced, or is on what looks like another machine."""

import asyncio
import shutil
import subprocess
import sys

import pytest
from pydantic_ai.workspaces import Workspace, WorkspaceError, WorkspaceUnavailableError

from brood.integrations.deepagents import BroodBackend
from brood.integrations.pydantic_ai import BroodWorkspace
from rig import FOREVER, Engine, leaving_no_process, sleepers, until, until_sleeping

pytestmark = pytest.mark.anyio


async def test_a_command_runs_once_through_a_crash_of_the_engine(engine, gate, tmp_path):
    async with BroodWorkspace(tmp_path) as workspace:
        command = f"echo >> runs; {gate.wait}; wc -l < runs"
        task = asyncio.create_task(workspace.run(command, shell=True))
        await asyncio.to_thread(until, (tmp_path / "runs").exists)

        engine.kill()
        engine.start()
        gate.open()

        assert (await task).stdout == "1\n"


async def test_a_closed_session_fails_its_command_and_the_next_one_runs(engine, tmp_path):
    async with BroodWorkspace(tmp_path) as workspace:
        task = asyncio.create_task(workspace.run(FOREVER.split()))
        await asyncio.to_thread(until_sleeping)

        engine.call("session.close", session=workspace.session)

        with pytest.raises(WorkspaceError, match="its session closed"):
            await task
        assert (await workspace.run(["echo", "again"])).stdout == "again\n"


def test_a_replaced_state_folder_fails_one_command_and_no_more(engine, tmp_path):
    with BroodBackend(tmp_path) as backend:
        backend.execute("true")
        engine.stop()
        shutil.rmtree(engine.home)
        engine.start()

        assert [backend.execute("true").exit_code for _ in range(2)] == [1, 0]


@pytest.fixture
def far(home, tmp_path):
    """The address of an engine with pids of its own, and other files than ours in `tmp_path`."""
    engine = Engine(home, "--listen", "127.0.0.1:0")
    apart = "unshare --map-root-user --mount-proc --pid --kill-child sh -c".split()
    engine.command = [*apart, 'mount -t tmpfs none "$0" && "$@"', tmp_path, *engine.command]
    with leaving_no_process():
        url = engine.start().call("engine.info")["url"]
        yield {"url": url, "token": (home / "token").read_text()}
        engine.call("engine.stop")
        engine.process.wait()
    engine.close()


async def test_files_are_those_of_the_engines_machine(far, tmp_path):
    (tmp_path / "only here").mkdir()
    async with BroodWorkspace(tmp_path, **far) as ours, BroodBackend(tmp_path, **far) as backend:
        await Workspace(ours).write_text("one", "1")
        await backend.awrite(f"{tmp_path}/two", "2")

        assert await Workspace(ours).read_text("two") == "2"
        assert (await backend.adownload_files([f"{tmp_path}/one"]))[0].content == b"1"
        with pytest.raises(WorkspaceUnavailableError):
            await BroodWorkspace(tmp_path / "only here", **far).working_dir()
    assert [path.name for path in tmp_path.iterdir()] == ["only here"]


def test_a_harness_exits_quietly_and_ends_its_work_on_another_machine(far):
    code = f"""
import asyncio
from brood.integrations.pydantic_ai import BroodWorkspace
loop = asyncio.new_event_loop()  # which stays open, as after `agent.run_sync`
loop.run_until_complete(BroodWorkspace("/", **{far}).run("{FOREVER} &", shell=True))
input()
"""
    pipes = dict.fromkeys(("stdin", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as harness:
        until_sleeping()
        _, complaints = harness.communicate(b"\n")

    assert (harness.returncode, complaints, sleepers()) == (0, b"", [])
