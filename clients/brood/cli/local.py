"""The command of `gather` or `session run`. It runs here, on our terminal and our streams."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import sys
import time
from _thread import start_new_thread

from brood.cli import console
from brood.cli.signals import Interrupted
from brood.cli.spawn import given_variables
from brood.status import CANNOT_START, NOT_FOUND

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from brood_keeper.platform.process import Process

_PASSED_ON = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_KEYS = (signal.SIGINT, signal.SIGQUIT)
_SI_KERNEL = 0x80


class CommandStopped(Exception):
    """The command was stopped before its end, as `run_here` was asked to."""


def run_here(
    words: list[str],
    variables: dict[str, str],
    deadline: float | None = None,
    watch: Callable[[], bool] | None = None,
    grace: float = 0,
) -> int:
    """The command's status. Raises Interrupted or CommandStopped, once it has ended.

    It is stopped at the `deadline`, or when `watch`, which blocks in a thread, returns True.
    """
    argv = ["bash" if shutil.which("bash") else "sh", "-c", *words] if len(words) == 1 else words
    handled = {n for n in _PASSED_ON if signal.getsignal(n) != signal.SIG_IGN}
    handled |= {signal.SIGCHLD, signal.SIGALRM}
    # Ignored, SIGCHLD would take the status with it; and macOS drops it unless it has a handler.
    signal.signal(signal.SIGCHLD, lambda *_: None)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, handled)
    try:
        try:
            pid = os.posix_spawnp(
                argv[0],
                argv,
                _environment(variables),
                setsigmask=mask,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # which Python ignores
            )
        except (OSError, ValueError) as error:
            console.tell(f"{argv[0]!r} could not start: {getattr(error, 'strerror', error)}")
            return NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_START
        if deadline is not None:
            signal.setitimer(signal.ITIMER_REAL, min(max(deadline, 1e-6), 1e8))
        if watch:  # its thread inherits the blocked signals
            start_new_thread(_alarm_if, (watch,))
        return _supervise(pid, handled, grace)
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)  # the timer or `watch` may yet send it
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _alarm_if(watch: Callable[[], bool]) -> None:
    if watch():
        os.kill(os.getpid(), signal.SIGALRM)


def _supervise(pid: int, handled: set[signal.Signals], grace: float) -> int:
    sent = typed = None
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        number, from_terminal = _next_signal(handled)
        if number == signal.SIGALRM:
            _stop(pid, grace)
            raise CommandStopped
        if number in _KEYS and from_terminal:  # the whole foreground group has had it already
            typed = number
        elif number != signal.SIGCHLD:
            sent = number
            _signal_tree(pid, number)
    code = os.waitstatus_to_exitcode(ended[1])
    # A program that handles Ctrl-C and goes on, such as a REPL, was not interrupted.
    if interrupt := sent or (typed if typed and code in (-typed, 128 + typed) else None):
        raise Interrupted(interrupt)
    return code if code >= 0 else 128 - code


def _next_signal(handled: set[signal.Signals]) -> tuple[int, bool]:
    """Its number, and whether it came from the terminal. Only Linux can say that it did not."""
    if sys.platform == "linux":
        info = signal.sigwaitinfo(handled)
        return info.si_signo, info.si_code == _SI_KERNEL
    return signal.sigwait(handled), True


def _stop(pid: int, grace: float) -> None:
    stopping, due = _signal_tree(pid, signal.SIGTERM), time.monotonic() + grace
    for process in stopping:
        process.wait(max(due - time.monotonic(), 0))
    if not stopping:  # no /proc, so its end cannot be watched
        time.sleep(grace)
    _signal_tree(pid, signal.SIGKILL)
    for process in stopping:  # those whose parents have died are no longer in the tree
        process.signal(signal.SIGKILL)
    os.waitpid(pid, 0)


def _signal_tree(pid: int, number: int) -> list[Process]:
    """Signal a process and its descendants, as a terminal would. Without /proc, only the process.

    A shell puts off a signal until its own child ends. The command shares our process group, so
    that it can read the terminal, and so the group cannot be signalled without our caller.
    """
    if not os.path.exists("/proc/self"):
        os.kill(pid, number)
        return []
    from brood_keeper.platform import process, tree

    found = []
    for member, started in [(pid, None), *((m.pid, m.started) for m in tree.descendants(pid))]:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            found.append(process.Process(member, started))
            found[-1].signal(number)
    return found


def _environment(variables: dict[str, str]) -> dict[str, str]:
    environment = given_variables() | variables
    if not shutil.which("brood"):  # we were run by our path, and the command will want us too
        folders = (environment.get("PATH", os.defpath), os.path.dirname(sys.executable))
        environment["PATH"] = os.pathsep.join(folders)
    return environment
