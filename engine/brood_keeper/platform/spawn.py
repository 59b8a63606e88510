"""Starting a program in a session of its own, with no signal blocked or ignored."""

from __future__ import annotations

import ctypes
import fcntl
import os

from brood_keeper.platform import limits
from brood_keeper.platform.linux import fork, libc, signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Redirect = tuple[int, int | tuple[str, int]]
    """A descriptor of the program's, and one of ours to copy there, or a path and flags to open."""

_SETSIGDEF, _SETSIGMASK, _SETSID = 0x04, 0x08, 0x80
_SIGNALS = (*signal.valid_signals(),)
_FILE_MODE = 0o600
_FIRST_FREE = 10  # above any descriptor that is redirected

_Opaque = ctypes.c_long * 128  # larger than any libc's attributes, file actions or signal set

_os_has_setsid = True


def spawn(
    program: bytes,
    argv: list[bytes],
    environ: dict[bytes, bytes],
    redirects: list[Redirect],
    own_limits: dict[str, Any] | None = None,
) -> int:
    """The new pid. Raises OSError. `own_limits` is a `ProcessLimits`, and needs a single thread."""
    global _os_has_setsid
    if own_limits is not None:
        with limits.ForChild(own_limits) as before_exec:
            if before_exec:
                return _fork_and_exec(program, argv, environ, redirects, before_exec)
            return spawn(program, argv, environ, redirects)
    if _os_has_setsid:
        actions: list[tuple[Any, ...]] = []
        for target, source in redirects:
            if isinstance(source, int):
                actions.append((os.POSIX_SPAWN_DUP2, source, target))
            else:
                actions.append((os.POSIX_SPAWN_OPEN, target, *source, _FILE_MODE))
        try:
            return os.posix_spawn(
                program,
                argv,
                environ,
                file_actions=actions,
                setsid=True,
                setsigmask=(),
                setsigdef=_SIGNALS,
            )
        except NotImplementedError:
            _os_has_setsid = False
    return _spawn_by_libc(program, argv, environ, redirects)


def _spawn_by_libc(
    program: bytes, argv: list[bytes], environ: dict[bytes, bytes], redirects: list[Redirect]
) -> int:
    """This works in every Python, but ctypes makes a keeper a quarter larger."""
    tables = _c_strings(argv), _c_strings([b"%b=%b" % entry for entry in environ.items()])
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


def _c_strings(strings: list[bytes]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * (len(strings) + 1))(*strings)


def redirect(redirects: list[Redirect]) -> None:
    """Give this process the program's descriptors."""
    for target, source in redirects:
        os.dup2(source if isinstance(source, int) else os.open(*source, _FILE_MODE), target)
        os.set_inheritable(target, True)


def _check(error: int) -> None:
    if error:
        raise OSError(error, os.strerror(error))


def _fork_and_exec(
    program: bytes,
    argv: list[bytes],
    environ: dict[bytes, bytes],
    redirects: list[Redirect],
    before_exec: Callable[[], None],
) -> int:
    """The pipe closes at a successful exec, and otherwise carries the errno."""
    reader, writer = os.pipe()
    try:
        try:
            if not (pid := fork()):
                _exec(program, argv, environ, redirects, before_exec, writer)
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
    argv: list[bytes],
    environ: dict[bytes, bytes],
    redirects: list[Redirect],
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
        os.execve(program, argv, environ)
    except OSError as error:
        os.write(errors, bytes([error.errno or 0]))
    finally:
        os._exit(126)
