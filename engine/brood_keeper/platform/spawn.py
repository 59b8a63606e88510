"""Starting a program in a session of its own, with no signal blocked or ignored."""

from __future__ import annotations

import ctypes
import fcntl
import os
import sys

from brood_keeper.platform.linux import fork, libc, signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    Redirect = tuple[int, int | tuple[str, int]]
    """A descriptor of the program's, and one of ours to copy there, or a path and flags to open."""

_SETSIGDEF, _SETSIGMASK, _SETSID = 0x04, 0x08, 0x80
_POINTER = ctypes.sizeof(ctypes.c_void_p)
_FILE_MODE = 0o600
_FIRST_FREE = 10  # above any descriptor that is redirected

_Opaque = ctypes.c_long * 128  # larger than any libc's attributes, file actions or signal set


class Strings:
    """C strings and their addresses. Making an environment's once saves much of a spawn's cost."""

    __slots__ = ("_text", "pointers")

    def __init__(self, strings: Iterable[bytes]) -> None:
        strings = [*strings]
        self._text = b"\0".join(strings)
        address = ctypes.c_void_p.from_buffer_copy(ctypes.c_char_p(self._text)).value or 0
        pointers = []
        for string in strings:
            pointers.append(address.to_bytes(_POINTER, sys.byteorder))
            address += len(string) + 1
        self.pointers = b"".join(pointers)


def spawn(
    program: bytes,
    argv: Iterable[bytes],
    environ: Iterable[Strings],
    redirects: Iterable[Redirect],
    before_exec: Callable[[], None] | None = None,
) -> int:
    """The new pid. Raises OSError. `before_exec` costs a fork, and needs a single thread."""
    arguments, end = Strings(argv), bytes(_POINTER)
    parts = [*environ]  # held, since the pointers lead into them
    tables = arguments.pointers + end, b"".join([part.pointers for part in parts]) + end
    if before_exec:
        return _fork_and_exec(program, tables, redirects, before_exec)
    pid, actions, attributes, signals = ctypes.c_int(), _Opaque(), _Opaque(), _Opaque()
    libc.posix_spawnattr_init(attributes)
    libc.posix_spawnattr_setsigmask(attributes, signals)
    libc.sigfillset(signals)
    libc.posix_spawnattr_setsigdefault(attributes, signals)
    _check(libc.posix_spawnattr_setflags(attributes, _SETSIGDEF | _SETSIGMASK | _SETSID))
    libc.posix_spawn_file_actions_init(actions)
    try:
        for target, source in redirects:
            if isinstance(source, int):
                _check(libc.posix_spawn_file_actions_adddup2(actions, source, target))
            else:
                opening = os.fsencode(source[0]), source[1], _FILE_MODE
                _check(libc.posix_spawn_file_actions_addopen(actions, target, *opening))
        _check(libc.posix_spawn(ctypes.byref(pid), program, actions, attributes, *tables))
    finally:
        libc.posix_spawn_file_actions_destroy(actions)
    return pid.value


def redirect(redirects: Iterable[Redirect]) -> None:
    """Give this process the program's descriptors."""
    for target, source in redirects:
        os.dup2(source if isinstance(source, int) else os.open(*source, _FILE_MODE), target)
        os.set_inheritable(target, True)


def _check(error: int) -> None:
    if error:
        raise OSError(error, os.strerror(error))


def _fork_and_exec(
    program: bytes,
    tables: tuple[bytes, bytes],
    redirects: Iterable[Redirect],
    before_exec: Callable[[], None],
) -> int:
    """The pipe closes at a successful exec, and otherwise carries the errno."""
    reader, writer = os.pipe()
    try:
        try:
            if not (pid := fork()):
                _exec(program, tables, redirects, before_exec, writer)
        finally:
            os.close(writer)
        error = os.read(reader, 1)
    finally:
        os.close(reader)
    if error:
        libc.waitpid(pid, None, 0)  # not os.waitpid, which raises if SIGCHLD is ignored
        _check(error[0])
    return pid


def _exec(
    program: bytes,
    tables: tuple[bytes, bytes],
    redirects: Iterable[Redirect],
    before_exec: Callable[[], None],
    errors: int,
) -> None:
    try:
        errors = fcntl.fcntl(errors, fcntl.F_DUPFD_CLOEXEC, _FIRST_FREE)
        os.setsid()
        redirect(redirects)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # the only one that a caller ignores
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        before_exec()
        libc.execve(program, *tables)
        _check(ctypes.get_errno())
    except OSError as error:
        os.write(errors, bytes([error.errno or 0]))
    finally:
        os._exit(126)
