import asyncio
import contextlib
import ctypes
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest
from hypothesis import HealthCheck, settings

import brood
from python_rig import Driven
from rig import Engine, Gate, descendants, kill_descendants, leaving_no_process, named, until

PR_SET_CHILD_SUBREAPER = 36
assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
# A background job ignores SIGINT, and one under nohup SIGHUP. All that it starts would too.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(monkeypatch):
    """A state folder with no engine yet. This process's own clients are led to it."""
    folder = Path(tempfile.mkdtemp(prefix="brood-"))  # short enough for a socket address
    for name in [name for name in os.environ if name.startswith("BROOD_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("BROOD_HOME", str(folder / "home"))
    monkeypatch.setenv("BROOD_AUTOSTART", "0")
    yield folder / "home"
    shutil.rmtree(folder)


@pytest.fixture
def start_engine(home):
    """Starts engines with flags. The test fails if one leaks a process or a descriptor."""
    engines = []

    def start(*flags, home=home, env=None, **popen):
        engines.append(Engine(home, *flags, env=env))
        return engines[-1].start(**popen)

    try:
        yield start
        for engine in engines:
            engine.hang_up()
            if engine.process.poll() is None:
                engine.close_sessions()
                until(lambda e=engine: not _stray_descriptors(e), "descriptors to be closed")
                engine.stop()
            assert "Traceback" not in engine.log()
        until(lambda: not descendants(), "leaked processes to end")
    finally:
        for engine in engines:
            engine.process.kill()
            engine.process.wait()
        kill_descendants()
        for engine in engines:
            engine.close()


def _stray_descriptors(engine):
    """What an engine with no sessions holds, beyond its keepers and a few connections."""
    targets = []
    for link in Path(f"/proc/{engine.process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets.append(os.readlink(link))
    children = psutil.Process(engine.process.pid).children()
    sockets = [target for target in targets if target.startswith("socket:")]
    pidfds = [target for target in targets if "pidfd" in target]
    return [
        *(target for target in targets if "/output/" in target),
        *pidfds[len(children) :],
        *sockets[len(named("brood-keeper")) + 12 :],
    ]


@pytest.fixture
def engine(start_engine):
    return start_engine()


@pytest.fixture
def unstarted(home):
    """Leads to a state folder where no engine runs, and clients may start one."""
    engine = Engine(home, env={"BROOD_AUTOSTART": "1"})
    with contextlib.closing(engine), leaving_no_process():
        yield engine
        assert engine.cli("stop", "--force").returncode == 0


@pytest.fixture
def new_gate(tmp_path):
    numbers = itertools.count()
    return lambda: Gate(tmp_path / f"gate-{next(numbers)}")


@pytest.fixture
def gate(new_gate):
    return new_gate()


@pytest.fixture
def bystander():
    """A process that has nothing to do with any engine, such as one to tether things to."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as process:
        yield process


@pytest.fixture(params=["sync", pytest.param("aio", marks=pytest.mark.slow)])
def api(request):
    """`brood`, or `brood.aio` made to look like it."""
    if request.param == "sync":
        yield brood
    else:
        with asyncio.Runner() as runner:
            yield Driven(runner, brood.aio)


@pytest.fixture
def s(engine, api):
    """A session of each face. What still runs afterwards is cancelled."""
    yield from _session(api)


@pytest.fixture
def sync(engine):
    """A session, for what does not depend on the face."""
    yield from _session(brood)


def _session(api):
    session = api.session()
    yield session
    with contextlib.suppress(brood.UnknownSession):
        session.close()
