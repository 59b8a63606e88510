"""System calls that `os` lacks, in every Python or in some builds.

conda-forge and uv build Python against an old libc, which leaves out `memfd_create`, the pidfd
calls and `posix_spawn(setsid=)`. Calling the machine's own libc works in all of them.
"""

from __future__ import annotations

import ctypes
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal as signal
else:
    import _signal as signal  # `signal` only adds enums, at a megabyte a zygote

_PR_SET_DUMPABLE, _PR_SET_NAME, _PR_GET_NAME, _PR_SET_CHILD_SUBREAPER = 4, 15, 16, 36
_SYS_PIDFD_SEND_SIGNAL, _SYS_PIDFD_OPEN = 424, 434  # libc has had wrappers only since 2022
_MFD_CLOEXEC = 1
_OOM_SCORE = b"/proc/self/oom_score_adj"
_WORKER_OOM_PENALTY = 500

libc = ctypes.CDLL(None, use_errno=True)
_libc_holding_gil = ctypes.PyDLL(None, use_errno=True)
# Looked up once, since each page that a keeper touches becomes its own.
_fork, _prctl, _signalfd = _libc_holding_gil.fork, libc.prctl, libc.signalfd
_CHILD_MASK = bytes((ctypes.c_ulong * 32)(1 << (signal.SIGCHLD - 1)))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def given_environment() -> dict[bytes, bytes]:
    """As this process got it. In the C locale, Python adds LC_CTYPE to `os.environ`."""
    with open("/proc/self/environ", "rb") as file:
        return parse_environ(file.read())


def parse_environ(environ: bytes) -> dict[bytes, bytes]:
    """From `NAME=value` entries with NUL between them."""
    env = {}
    for entry in environ.split(b"\0"):
        name, _, value = entry.partition(b"=")
        if name:
            env[name] = value
    return env


def open_descriptors() -> list[int]:
    """Includes the one that was used for the listing, and is closed by now."""
    return [int(name) for name in os.listdir("/proc/self/fd")]


def fork() -> int:
    """For a process with one thread: `os.fork` would write to many pages to repair the others."""
    return _checked(_fork())


def become_subreaper() -> None:
    """Orphans below this process become its children. A fork does not inherit this."""
    _checked(_prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))


def become_undumpable() -> None:
    """As ssh-agent does. Much of this process's folder in /proc is then closed to its own user."""
    _prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


def child_signals() -> int:
    """A descriptor that is readable while this process has a blocked SIGCHLD pending.

    A fork must make its own: under gVisor, an inherited one goes on watching the parent.
    """
    return _checked(_signalfd(-1, _CHILD_MASK, os.O_CLOEXEC | os.O_NONBLOCK))


def memory_file() -> int:
    return _checked(libc.memfd_create(b"payload", _MFD_CLOEXEC))


def pidfd_open(pid: int) -> int:
    return _checked(libc.syscall(_SYS_PIDFD_OPEN, pid, 0))


def pidfd_send_signal(pidfd: int, number: int) -> None:
    _checked(libc.syscall(_SYS_PIDFD_SEND_SIGNAL, pidfd, int(number), None, 0))


class OomScore:
    """How readily the kernel kills this process when memory runs out. Its children inherit that.

    Some sandboxes forbid changing it, and then this does nothing.
    """

    def __init__(self) -> None:
        self._file, usual = -1, 0
        try:
            with open(_OOM_SCORE, "rb") as file:
                usual = int(file.read())
        except OSError:
            pass
        self.usual = b"%d" % usual
        self.for_workers = b"%d" % min(1000, max(usual, 0) + _WORKER_OOM_PENALTY)

    def set(self, score: bytes) -> None:
        """The first call binds this object to the calling process."""
        try:
            if self._file < 0:
                self._file = os.open(_OOM_SCORE, os.O_WRONLY)
            os.write(self._file, score)
        except OSError:
            pass

    def close(self) -> None:
        if self._file >= 0:
            os.close(self._file)


class ProcessTitle:
    """A name and command line that this process, or its fork, can take.

    The setproctitle package imports `logging`, whose fork hooks would run in every keeper.
    """

    def __init__(self, name: bytes | None) -> None:
        """None stands for those that it has now."""
        # libc knows where argv is. /proc/self/stat says so too, but not under gVisor.
        start = ctypes.c_void_p.in_dll(libc, "program_invocation_name").value or 0
        given = b"".join(os.fsencode(argument) + b"\0" for argument in sys.orig_argv)
        # Other bytes there mean that a loader has moved argv, or that a title was already taken.
        size = len(given) if start and ctypes.string_at(start, len(given)) == given else 0
        if name is None:
            _prctl(_PR_GET_NAME, current := ctypes.create_string_buffer(16), 0, 0, 0)
            self._name, self._line = current.value, given[:size]
        else:
            self._name, self._line = name, name[: max(size - 1, 0)].ljust(size, b"\0")
        self._arguments = memoryview((ctypes.c_char * size).from_address(start)).cast("B")

    def take(self) -> None:
        _prctl(_PR_SET_NAME, self._name, 0, 0, 0)
        self._arguments[:] = self._line


class GivenVariable:
    """One that this process was started with, as others see it in /proc. `setenv` misses that."""

    def __init__(self, name: bytes) -> None:
        getenv = libc["getenv"]
        getenv.restype = ctypes.c_void_p
        self._value = (ctypes.c_char * len(os.environb[name])).from_address(getenv(name))

    def overwrite(self, value: bytes) -> None:
        """It must be no longer than the first value."""
        self._value.raw = value.ljust(len(self._value), b"\0")
