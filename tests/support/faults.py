"""Ways to break an engine of the test's own, and to see what it has left on disk."""

import contextlib
import ctypes
import os
import sqlite3
import subprocess
import time

import psutil

from brood.autostart import ENGINE_COMMAND
from rig import PATIENCE, RpcError, descendants, named, until

_SHIFTED_CLOCK = """\
import os, time

true_time, path = time.time, os.path.join(os.path.dirname(__file__), "shift")
time.time = lambda: true_time() + float(os.readlink(path))
"""


def shifted_clock(folder, to):
    """The environment for an engine whose wall clock reads `to`. Call it again for a jump."""
    (folder / "sitecustomize.py").write_text(_SHIFTED_CLOCK)
    (folder / "next").symlink_to(str(to - time.time()))
    (folder / "next").replace(folder / "shift")
    return {"PYTHONPATH": str(folder)}


def pid_of(engine, worker):
    return until(lambda: engine.call("worker", id=worker).get("pid"), "its process")


def keeper_of(engine, worker):
    return psutil.Process(pid_of(engine, worker)).parent()


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def until_gone(*pids):
    until(lambda: all(map(is_gone, pids)), f"processes {pids} to end")


def kill_at_once(processes):
    """None of them gets to see another die."""
    for act in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                act(process)
    until_gone(*(process.pid for process in processes))


@contextlib.contextmanager
def frozen(pid):
    """Holds a process as a debugger would. A mere SIGSTOP is undone by its parent."""
    attach, detach, any_child = 16, 17, 0x40000000
    ptrace = ctypes.CDLL(None).ptrace
    assert ptrace(attach, pid, None, None) == 0
    os.waitpid(pid, any_child)
    try:
        yield
    finally:
        ptrace(detach, pid, None, None)


def cut_the_power(engine, sparing=()):
    """End the engine and all that it started, and make its journal one of an earlier boot."""
    own = named("brood-zygote") + named("brood-keeper")
    engine.kill()
    kill_at_once(own)
    kill_at_once(named("brood-zygote") + named("brood-keeper"))
    while rest := [process for process in descendants() if process.pid not in sparing]:
        kill_at_once(rest)
    with journal(engine.home) as database:
        changed = database.execute("UPDATE meta SET value = 'earlier' WHERE name = 'boot'")
        assert changed.rowcount == 1


def journal(home):
    return contextlib.closing(sqlite3.connect(home / "journal.db", isolation_level=None))


def refusal_to_start(engine):
    """What another engine in this one's home says as it gives up."""
    done = subprocess.run(
        ENGINE_COMMAND, env=engine.env, capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 125 and "Traceback" not in done.stderr
    return done.stderr


def output_on_disk(home):
    """Bytes, with a file that has several names counted once."""
    sizes = {}
    for folder, _, names in os.walk(home / "output"):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                status = os.stat(os.path.join(folder, name))
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def answer(engine, method, **params):
    """The result of a call, or the data of its error if that is a worker's failure."""
    try:
        return engine.call(method, **params)
    except RpcError as error:
        assert error.kind == "failed", error
        return error.data


def result_of(engine, worker):
    """Claim a result, be it a success or a failure."""
    given = answer(engine, "await", id=worker)
    return given.get("result", given)


def gist(outcome):
    """`ok`, `panic`, `stopped`, an exit status, or the reason of another error."""
    error = outcome.get("error", {"reason": outcome["kind"]})
    return error["status"] if error["reason"] == "status" else error["reason"]


def gist_of(engine, worker):
    return gist(result_of(engine, worker)["outcome"])
