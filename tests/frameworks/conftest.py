"""These tests need the `test-frameworks` extra. Those of a module share an engine."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

import scripted_agents  # noqa: F401 (importing it turns tracing off)
from rig import Engine, leaving_no_process, sleepers, until

# deepagents' file tools run `python3`, and LangChain's suite runs `python`.
os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def served():
    """An engine on a socket and on TCP, for a whole module."""
    folder = Path(tempfile.mkdtemp(prefix="brood-"))
    engine = Engine(folder / "home", "--listen", "127.0.0.1:0")
    if os.geteuid() == 0:  # no file is forbidden to root, so the suites would skip those rules
        engine.command = ["unshare", "--map-user=1000", "--map-group=1000", *engine.command]
    with leaving_no_process():
        yield engine.start()
        engine.stop()
    assert "Traceback" not in engine.log()
    engine.close()
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def local(served):
    return {"home": served.home}


@pytest.fixture(scope="module")
def remote(served):
    return {"url": served.call("engine.info")["url"], "token": (served.home / "token").read_text()}


@pytest.fixture(scope="module", params=["local", "remote"])
def address(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(autouse=True)
def no_sleeper_is_left():
    yield
    until(lambda: not sleepers(), "the test's sleepers to end")
