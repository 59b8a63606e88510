"""Starting a command as a shell would: in its directory, found on its own PATH."""

from __future__ import annotations

import errno
import os

from brood_keeper.platform.linux import parse_environ, signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from brood_keeper.contract import CommandSpec

DEFAULT_PATH = b"/usr/local/bin:/usr/bin:/bin"
# They are at their defaults already, but libc asks about each one that it is not told to reset.
_SIGNALS = tuple(signal.valid_signals())

_last_environ: tuple[tuple[bytes, ...], dict[bytes, bytes]] = ((), {})


class CannotStart(Exception):
    """Its arguments are the status and the message."""


class Command:
    """From its making until `leave`, this process has the command's directory and umask."""

    __slots__ = ("_actions", "_argv", "_env", "_program")

    def __init__(self, spec: CommandSpec, file_actions: list[tuple[Any, ...]]) -> None:
        """Raises CannotStart."""
        self._argv, self._actions, cwd = spec["argv"], file_actions, spec["cwd"]
        try:
            os.chdir(cwd)
        except OSError as error:
            message = f"cannot enter the directory {_shown(cwd)}: {error.strerror}"
            raise CannotStart(126, message) from None
        self._env = env = {**_environment(spec), **spec["variables"]}
        os.umask(spec["umask"])
        self._program = spec["program"] or _find(self._argv[0], env.get(b"PATH", DEFAULT_PATH))

    def start(self) -> int:
        """The pid of the command, which leads a new session. Raises CannotStart."""
        program, argv = self._program, self._argv
        try:
            try:
                return _spawn(program, argv, self._env, self._actions)
            except OSError as error:
                if error.errno != errno.ENOEXEC or not _is_text(program):
                    raise
                return _spawn(b"/bin/sh", [b"sh", program, *argv[1:]], self._env, self._actions)
        except OSError as error:
            status = 127 if error.errno == errno.ENOENT else 126
            raise CannotStart(status, f"{_shown(argv[0])}: {error.strerror}") from None


def leave() -> None:
    os.umask(0o077)
    os.chdir("/")  # so that a keeper holds no mount busy


def hand_over(payload: bytes, file_actions: list[tuple[Any, ...]]) -> int:
    """A file in memory that holds `payload`, and that the command gets as descriptor 3."""
    file = os.memfd_create("payload")
    os.pwrite(file, payload, 0)
    file_actions.append((os.POSIX_SPAWN_DUP2, file, 3))
    return file


def _spawn(
    program: bytes, argv: list[bytes], env: dict[bytes, bytes], actions: list[tuple[Any, ...]]
) -> int:
    return os.posix_spawn(
        program, argv, env, file_actions=actions, setsid=True, setsigmask=(), setsigdef=_SIGNALS
    )


def _environment(spec: CommandSpec) -> dict[bytes, bytes]:
    """With a true PWD, and a PATH on which `brood` is found. Call it in the command's directory."""
    global _last_environ
    key = spec["environ"], spec["cwd"]
    if key != _last_environ[0]:
        env = parse_environ(spec["environ"])
        if env.get(b"PWD", spec["cwd"]) != spec["cwd"] and not _is_here(env[b"PWD"]):
            env[b"PWD"] = os.path.normpath(spec["cwd"])
        path = env.get(b"PATH", DEFAULT_PATH)
        if not any(f[:1] == b"/" and os.access(f + b"/brood", os.X_OK) for f in path.split(b":")):
            env[b"PATH"] = path + b":" + spec["bin"]
        _last_environ = key, env
    return _last_environ[1]


def _is_here(path: bytes) -> bool:
    try:
        return path[:1] == b"/" and os.path.samefile(path, b".")
    except OSError:
        return False


def _find(name: bytes, path: bytes) -> bytes:
    if b"/" in name:
        return name
    unusable = None
    for folder in path.split(b":"):
        candidate = (folder or b".") + b"/" + name
        if os.access(candidate, os.F_OK) and not os.access(candidate + b"/", os.F_OK):
            if os.access(candidate, os.X_OK):
                return candidate
            unusable = unusable or candidate
    if unusable is None:
        raise CannotStart(127, f"{_shown(name)}: command not found")
    return unusable


def _is_text(program: bytes) -> bool:
    with open(program, "rb") as file:
        return b"\0" not in file.readline(256)


def _shown(name: bytes) -> str:
    return name[:1024].decode(errors="backslashreplace")
