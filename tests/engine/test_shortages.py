"""Out of disk, descriptors or processes: a clear refusal or a counted gap, and then recovery."""

import contextlib
import ctypes
import errno
import os
import resource
import subprocess
from pathlib import Path

import psutil
import pytest

from faults import gist, pid_of, until_gone
from rig import FOREVER, PATIENCE, RpcError, descendants, sleepers, until

pytestmark = pytest.mark.slow

NOBODY = 65534
CLONE_NEWUSER = 0x10000000
LIBC = ctypes.CDLL(None)
UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]

needs_namespaces = pytest.mark.skipif(
    subprocess.run([*UNSHARE, "true"], capture_output=True).returncode != 0,
    reason="this machine allows no user namespace",
)


@contextlib.contextmanager
def limited(engine, kind, most):
    before = resource.prlimit(engine.process.pid, kind)
    resource.prlimit(engine.process.pid, kind, (most, before[1]))
    try:
        yield
    finally:
        resource.prlimit(engine.process.pid, kind, before)


def eventually(engine, method, **params):
    """The result of a call, once the engine has stopped being unavailable."""

    def attempt():
        try:
            return [engine.call(method, **params)]
        except RpcError as error:
            assert error.kind == "unavailable", error

    return until(attempt, f"{method} to be accepted")[0]


@pytest.fixture
def small_disk(start_engine, home):
    """An engine whose home is a 16 MiB tmpfs in a mount namespace of its own."""
    home.mkdir()
    script = 'mount -t tmpfs -o size=16m,mode=700 tmpfs "$0" && echo mounted && exec cat'
    command = [*UNSHARE, "sh", "-c", script, home]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()

        def enter():
            for kind in ("user", "mnt"):
                assert LIBC.setns(os.open(f"/proc/{holder.pid}/ns/{kind}", os.O_RDONLY), 0) == 0

        seen_from_here = Path(f"/proc/{holder.pid}/root{home}")
        engine = start_engine(home=seen_from_here, env={"BROOD_HOME": str(home)}, preexec_fn=enter)
        engine.in_its_namespace = {"preexec_fn": enter}
        yield engine
        engine.stop()
        assert "Traceback" not in engine.log()


@contextlib.contextmanager
def full(engine):
    path = engine.home / "filler"
    with open(path, "wb", buffering=0) as file, pytest.raises(OSError) as error:
        for _ in range(5000):
            file.write(bytes(4096))
    assert error.value.errno == errno.ENOSPC
    try:
        yield
    finally:
        path.unlink()


@needs_namespaces
def test_output_that_would_fill_the_disk_is_a_counted_gap(small_disk):
    engine = small_disk

    result = engine.call("run", body="head -c 40M /dev/zero", limit=0)

    assert result["outcome"] == {"kind": "ok"} and result["stdout"]["size"] == 40 << 20
    stored = sum(path.stat().st_size for path in engine.home.glob("output/*/*"))
    assert 0 < stored == (40 << 20) - result["stdout"]["dropped"]
    assert engine.call("run", body="echo next")["stdout"]["data"] == "next\n"


@needs_namespaces
def test_a_full_disk_refuses_births_and_lets_running_work_end(small_disk, gate):
    engine = small_disk
    worker, sleeper = engine.spawn(f"{gate.wait}; echo kept; exit 3"), engine.spawn(FOREVER)

    with full(engine):
        engine.call("session.open")
        error = engine.refusal("spawn", body="true")
        gate.open()

        assert (error.kind, error.data["retry"]) == ("unavailable", False)
        assert "disk" in error.message and "free" in error.message
        assert engine.refusal("await", id=worker).data["result"]["stdout"]["data"] == "kept\n"
        assert gist(engine.call("cancel", id=sleeper)["state"]["outcome"]) == "cancelled"

    assert eventually(engine, "run", body="seq 9999")["stdout"]["data"].endswith("\n9999\n")


@needs_namespaces
def test_an_ending_outlasts_a_crash_on_a_full_disk(small_disk, gate):
    engine = small_disk
    worker = engine.spawn(f"{gate.wait}; echo kept; exit 3")
    pid = pid_of(engine, worker)
    engine.kill()

    with full(engine):
        gate.open()
        until_gone(pid)
        engine.start(**engine.in_its_namespace)
        assert engine.call("workers")[0]["id"] == worker

    engine.until_done(worker)
    result = engine.refusal("await", id=worker).data["result"]
    assert (gist(result["outcome"]), result["stdout"]["data"]) == (3, "kept\n")


def test_nothing_is_done_while_the_journal_cannot_be_written(engine, gate, tmp_path):
    settled = engine.spawn("echo settled")
    engine.until_done(settled)
    sleeper = engine.spawn(FOREVER)
    par = engine.spawn({"kind": "par", "bodies": [f"{gate.wait}; echo a", "echo b"], "jobs": 1})
    pid = pid_of(engine, par + 1)
    birth = {"body": f"echo once >> {tmp_path}/runs; cat {tmp_path}/runs", "key": "k"}

    with limited(engine, resource.RLIMIT_FSIZE, 0):
        for method, params in [
            ("run", birth),
            ("await", {"id": settled}),
            ("cancel", {"id": sleeper}),
            ("signal", {"id": sleeper, "signal": "SIGKILL", "key": "signal"}),
            ("session.close", {}),
        ]:
            error = engine.refusal(method, **params)
            assert error.kind == "unavailable" and "journal" in error.message, method
        gate.open()
        until_gone(pid)
        assert [row["id"] for row in engine.call("workers")] == [settled, sleeper, par, par + 1]

    assert eventually(engine, "run", **birth)["stdout"]["data"] == "once\n"
    assert engine.call("await", id=settled)["stdout"]["data"] == "settled\n"
    assert engine.call("await", id=par)["stdout"]["data"] == "a\nb\n"
    assert engine.call("is_done", id=sleeper) is False
    assert len({event["id"] for event in engine.events("done")}) == len(engine.events("done")) == 3


def test_an_engine_that_cannot_write_still_stops_its_workers(engine):
    engine.spawn(FOREVER)
    resource.prlimit(engine.process.pid, resource.RLIMIT_FSIZE, (0, 0))

    engine.process.terminate()

    engine.process.wait(PATIENCE)
    until(lambda: not descendants(), "the worker to be stopped")


def test_without_descriptors_a_birth_fails_clearly_and_running_work_goes_on(engine, gate):
    connection = engine.websocket()
    running = engine.spawn(f"{gate.wait}; echo kept")

    with limited(engine, resource.RLIMIT_NOFILE, 3), pytest.raises(RpcError) as error:
        connection.call("run", body="true")

    assert "open files" in error.value.message
    gate.open()
    assert engine.call("await", id=running)["stdout"]["data"] == "kept\n"
    assert engine.call("run", body="true")["outcome"] == {"kind": "ok"}


def test_a_result_that_could_not_be_read_is_not_lost(engine):
    connection = engine.websocket()
    engine.until_done(worker := engine.spawn("seq 9999"))

    with limited(engine, resource.RLIMIT_NOFILE, 3), pytest.raises(RpcError) as error:
        connection.call("await", id=worker, key="k")

    assert error.value.kind == "unavailable"
    assert engine.call("await", id=worker, key="k")["stdout"]["data"].endswith("\n9999\n")


def test_a_join_without_descriptors_is_whole_or_counts_its_gap(engine, gate):
    connection = engine.websocket()
    parent = engine.spawn(gate.wait)
    engine.until_done(child := engine.spawn("seq 9999", owner=parent))
    size = engine.call("read", id=child)["size"]

    with limited(engine, resource.RLIMIT_NOFILE, 3):
        gate.open()
        connection.call("first_settled", ids=[parent])

    stdout = engine.call("await", id=parent)["stdout"]
    assert stdout["size"] == size == len(stdout["data"] + stdout["tail"]) + stdout.get("dropped", 0)


def test_more_connections_than_descriptors_do_no_lasting_harm(engine, gate):
    connection = engine.websocket()
    worker = engine.spawn(f"{gate.wait}; echo kept")

    with limited(engine, resource.RLIMIT_NOFILE, 64):
        for _ in range(200):
            engine.connect()
        gate.open()
        connection.call("first_settled", ids=[worker])
        engine.hang_up()
        until(lambda: engine.cli("status").returncode == 0, "the engine to accept again")

        assert engine.call("await", id=worker)["stdout"]["data"] == "kept\n"


def test_a_low_limit_on_descriptors_lowers_the_limit_on_workers(start_engine):
    engine = start_engine(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (90, 90)))
    for _ in range(int(engine.call("engine.info")["limits"]["max_workers"])):
        engine.spawn(FOREVER)

    error = engine.refusal("spawn", body="true")

    assert error.kind == "cap" and "open files" in error.message
    until(lambda: len(sleepers()) == len(engine.call("workers")) > 0)


def allow_few_processes():
    """In a user namespace, only the engine's own count against the limit. Root's never do."""
    user, group = os.geteuid(), os.getegid()
    if user == 0:
        os.setresuid(NOBODY, user, user)
    assert LIBC.unshare(CLONE_NEWUSER) == 0
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    resource.setrlimit(resource.RLIMIT_NPROC, (20, 20))


@needs_namespaces
def test_without_processes_a_birth_fails_clearly_and_the_engine_recovers(start_engine):
    engine = start_engine(preexec_fn=allow_few_processes)
    running = engine.spawn(["cat"], stdin=True)

    ids = [engine.spawn(FOREVER.split()) for _ in range(12)]

    error = engine.failure("await", id=ids.pop())["outcome"]["error"]
    assert (error["reason"], error["status"]) == ("spawn", 126)
    assert engine.refusal("detach", body=["true"], title="t").kind in ("conflict", "unavailable")
    engine.call("write", id=running, data="kept", close=True)
    assert engine.call("await", id=running)["stdout"]["data"] == "kept"
    for worker in ids:
        engine.call("cancel", id=worker)
    assert engine.stdout(["echo", "recovered"]) == "recovered\n"


def test_the_late_imports_outlast_a_shortage_of_descriptors(engine):
    connection = engine.websocket()

    with limited(engine, resource.RLIMIT_NOFILE, 3):
        connection.call("events", after=0, timeout=1)  # they are due within this time

    until(lambda: "/regex/" in Path(f"/proc/{engine.process.pid}/maps").read_text())


def test_a_result_is_read_even_when_every_descriptor_is_taken(engine):
    connection = engine.websocket()
    engine.until_done(worker := engine.spawn("seq 9999"))

    with limited(engine, resource.RLIMIT_NOFILE, 64):
        for _ in range(200):
            engine.connect()
        until(lambda: psutil.Process(engine.process.pid).num_fds() == 64, "descriptors to run out")

        assert connection.call("await", id=worker)["stdout"]["data"].endswith("\n9999\n")
        engine.hang_up()
