"""The system calls that `os` lacks."""

import ctypes
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal as signal
else:
    import _signal as signal  # `signal` only adds enums, at a megabyte a zygote

_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36

_libc = ctypes.CDLL(None, use_errno=True)
_prctl = _libc.prctl
_fork = ctypes.PyDLL(None, use_errno=True).fork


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


def fork() -> int:
    """For a process with one thread: `os.fork` would write to many pages to repair the others."""
    return _checked(_fork())


def become_subreaper() -> None:
    """Orphans below this process become its children. A fork does not inherit this."""
    _checked(_prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))


def child_signals() -> int:
    """A descriptor that is readable while the process that polls it has a SIGCHLD pending."""
    mask = (ctypes.c_ulong * 16)(1 << (signal.SIGCHLD - 1))
    return _checked(_libc.signalfd(-1, mask, os.O_CLOEXEC | os.O_NONBLOCK))


class ProcessTitle:
    """A name and command line that this process, or its fork, can take.

    The setproctitle package imports `logging`, whose fork hooks would run in every keeper.
    """

    def __init__(self, name: bytes) -> None:
        with open("/proc/self/stat", "rb") as file:
            start, end = map(int, file.read().rpartition(b")")[2].split()[45:47])
        self._name, self._line = name, name[: end - start - 1].ljust(end - start, b"\0")
        self._arguments = memoryview((ctypes.c_char * (end - start)).from_address(start)).cast("B")

    def take(self) -> None:
        _checked(_prctl(_PR_SET_NAME, self._name, 0, 0, 0))
        self._arguments[:] = self._line
