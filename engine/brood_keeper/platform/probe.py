"""Proving at start that this machine does what the guarantees rest on, by trying each thing.

Some sandboxes accept a call and ignore it, so neither a version nor a return value is evidence.
"""

import errno
import os
import select
import sys
from typing import NamedTuple

from brood_keeper.platform import linux, spawn, tree
from brood_keeper.platform.linux import signal
from brood_keeper.platform.process import Process

_PATIENCE_MS = 10_000
_SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
_ELSEWHERE = "run it on Linux 4.4 or later, or under a gVisor of July 2024 or later"

_NO_PROC = "/proc is missing or another pid namespace's; mount one for this namespace"
_OLD_LIBC = "the C library cannot start a command as Brood does; use glibc 2.27 or later"
_NO_ADOPTION = (
    "this kernel or sandbox does not hand orphaned processes to a subreaper, "
    f"so they could outlive their workers; {_ELSEWHERE}"
)
_NO_SIGNAL = f"this kernel or sandbox does not report a child's exit by signalfd; {_ELSEWHERE}"
_INVISIBLE = (
    "/proc hides some of this user's processes and does not list a process's children, "
    "so they could outlive their workers; mount it without hidepid"
)
_NO_MEMORY = f"/proc gives no process's memory, so `memory` could not be enforced; {_ELSEWHERE}"


class Findings(NamedTuple):
    facts: dict[str, str]
    """For a person to read."""
    problem: str | None
    """Why an engine must not start here, and the way out."""


def probe() -> Findings:
    """Takes a few milliseconds. It forks, so call it before starting any thread."""
    system = os.uname()
    facts = {
        "python": f"{sys.version.split()[0]} at {sys.executable}",
        "kernel": f"{system.sysname} {system.release} on {system.machine}",
    }
    try:
        if problem := _check_proc() or _in_a_fork():
            return Findings(facts, f"Brood cannot run here: {problem}")
        with Process(os.getpid()) as this:
            facts["exits"] = "found by polling" if this.pidfd is None else "told by pidfd"
        facts["children"] = "listed by /proc" if tree.LISTS_CHILDREN else "found by a scan of /proc"
        shares = tree.read_proc(os.getpid(), "smaps_rollup")
        facts["memory"] = "measured from " + ("smaps_rollup" if shares else "smaps")
    except OSError as error:
        # A shortage passes, and an engine that has workers to take back should start despite it.
        facts["checks"] = f"could not be run ({error.strerror})"
    return Findings(facts, None)


def _check_proc() -> str | None:
    needed = ("self/ns/pid", "self/fd", "self/environ", "self/stat", "sys/kernel/random/boot_id")
    if not os.path.exists("/proc/self") or os.readlink("/proc/self") != str(os.getpid()):
        return _NO_PROC
    if missing := [name for name in needed if not os.path.exists(f"/proc/{name}")]:
        return f"this kernel or sandbox has no /proc/{missing[0]}; {_ELSEWHERE}"
    this = tree.member(os.getpid())
    return None if this and this.rss else _NO_MEMORY


def _in_a_fork() -> str:
    """The trials change the process that makes them, and need one with no other children."""
    reader, writer = os.pipe()
    with open(reader, "rb") as answer:
        try:
            if not (pid := os.fork()):
                _report_trials(writer)
        finally:
            os.close(writer)
        problem = answer.read().decode()
    os.waitpid(pid, 0)
    if problem.isdecimal():
        raise OSError(int(problem), os.strerror(int(problem)))
    return problem


def _report_trials(writer: int) -> None:
    """Writes a problem, the errno of a shortage, or nothing. Never returns."""
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})
        problem = ""
        for trial, failure in ((_try_spawning, _OLD_LIBC), (_try_adopting, _NO_ADOPTION)):
            try:
                problem = problem or trial()
            except (OSError, AttributeError) as error:  # the second: libc lacks a function
                number = getattr(error, "errno", None)
                problem = str(number) if number in _SHORTAGES else f"{failure} ({error})"
        os.write(writer, problem.encode())
    finally:
        os._exit(0)


def _try_spawning() -> str:
    os.close(linux.memory_file())
    try:
        os.waitpid(spawn.spawn(b"/dev/null/missing", [b"missing"], {}, []), 0)
    except NotADirectoryError:
        pass
    return ""


def _try_adopting() -> str:
    """Leave an orphan that hides as a daemon can, then find it, and hear of its exit."""
    linux.become_subreaper()
    exits, (ready, tell_ready), (hold, release) = linux.child_signals(), os.pipe(), os.pipe()
    if not (parent := linux.fork()):
        try:
            if not linux.fork():
                os.close(release)
                os.setsid()
                linux.become_undumpable()
                os.write(tell_ready, b"%d" % os.getpid())
                os.read(hold, 1)
        finally:
            os._exit(0)
    os.close(tell_ready)
    os.waitpid(parent, 0)
    if not (orphan := int(os.read(ready, 16) or 0)):
        raise OSError(errno.EAGAIN, "the second fork failed")
    try:
        os.waitpid(orphan, os.WNOHANG)
    except ChildProcessError:
        return _NO_ADOPTION
    found = [(process.pid, process.group) for process in tree.descendants(os.getpid())]
    signal.sigtimedwait({signal.SIGCHLD}, 0)  # the parent's
    os.close(release)
    poller = select.poll()
    poller.register(exits, select.POLLIN)
    heard = poller.poll(_PATIENCE_MS)
    os.waitpid(orphan, 0)
    return _INVISIBLE if found != [(orphan, orphan)] else "" if heard else _NO_SIGNAL
