"""What importing modules did to this process, and whether each of its forks can have that too."""

from __future__ import annotations

import fcntl
import gc
import os
import sys
import time

from brood_keeper.platform import linux, tree
from brood_keeper.platform.linux import signal

_MOST_PRINTED = 1 << 20


class CannotShare(Exception):
    """Says why bodies must start in fresh interpreters."""


class Imports:
    """A block around the imports. It keeps what they print, and raises CannotShare at its end."""

    def __init__(self, printed: int) -> None:
        """`printed` is the far end of the pipe that is this process's stdout and stderr."""
        self.began = time.time_ns()
        sys.stdout.flush()
        try:
            if os.read(printed, 1):
                raise CannotShare("the interpreter prints as it starts")
        except BlockingIOError:
            os.close(printed)

    def __enter__(self) -> Imports:
        for stream in (1, 2):
            os.dup2(file := linux.memory_file(), stream)
            os.close(file)
        linux.become_subreaper()
        self._before = _state()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is not None:
            return
        gc.collect()
        for what, now in _state().items():
            if now != self._before[what]:
                raise CannotShare(f"an import {what}")
        sys.stdout.flush()
        sys.stderr.flush()
        linux.libc.fflush(None)
        self._output = [(stream, os.pread(stream, _MOST_PRINTED, 0)) for stream in (1, 2)]
        if any(len(text) == _MOST_PRINTED for _, text in self._output):
            raise CannotShare("the imports print more than 1 MiB")
        self.blocked_signals = signal.pthread_sigmask(signal.SIG_BLOCK, ()) - {signal.SIGCHLD}

    def replay_output(self) -> None:
        for stream, text in self._output:
            while text:
                text = text[os.write(stream, text) :]


def _state() -> dict[str, object]:
    """What a fork would lose or share with others, and what keepers rely on.

    Threads that run no Python are left out: OpenBLAS and jemalloc start theirs again in a fork.
    """
    os.umask(umask := os.umask(0o077))
    temporary = getattr(sys.modules.get("tempfile"), "TemporaryDirectory", None)
    return {
        "starts a thread": len(sys._current_frames()),
        "starts a process": tree.children(os.getpid()),
        "leaves a file or a socket open": _open_files(),
        "makes shared memory or a semaphore": _shared_memory(),
        "makes a temporary folder": sum(type(each) is temporary for each in gc.get_objects()),
        "sets an alarm": signal.getitimer(signal.ITIMER_REAL)[0] > 0,
        "ignores SIGCHLD": signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN,
        "changes the directory or the umask": (os.getcwd(), umask),
        "replaces functions of `os` or `time`": [os.fork, os.close, os.waitpid, time.monotonic],
    }


def _shared_memory() -> list[bytes]:
    return [line for line in tree.read_proc(os.getpid(), "maps").splitlines() if b" rw-s " in line]


def _open_files() -> dict[int, tuple[int, int]]:
    files = {}
    for descriptor in linux.open_descriptors():
        try:
            files[descriptor] = os.fstat(descriptor).st_ino, fcntl.fcntl(descriptor, fcntl.F_GETFL)
        except OSError:
            pass  # the one that listed them
    return files
