"""Starting a command as a shell would: in its directory, found on its own PATH."""

from __future__ import annotations

import errno
import os

from brood_keeper.platform import linux
from brood_keeper.platform.spawn import spawn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from brood_keeper.contract import CommandSpec
    from brood_keeper.platform.spawn import Redirect

DEFAULT_PATH = b"/usr/local/bin:/usr/bin:/bin"
PAYLOAD = 3

last_environment: dict[object, dict[bytes, bytes]] = {}


class CannotStart(Exception):
    """Its arguments are the status and the message."""


def start(spec: CommandSpec, redirects: list[Redirect]) -> int:
    """The pid of the command, which leads a new session. Raises CannotStart.

    This process is left with the command's directory and umask. If one of the command's paths is
    on a mount that hangs, so does this, and the engine kills the keeper to cancel the worker.
    """
    argv = spec["argv"]
    enter(spec)
    environ = environment(spec)
    program = spec["program"] or _find(argv[0], environ.get(b"PATH", DEFAULT_PATH))
    try:
        try:
            return spawn(program, argv, environ, redirects, spec["limits"])
        except OSError as error:
            if error.errno != errno.ENOEXEC or not _is_text(program):
                raise
            argv_of_sh = [b"sh", program, *argv[1:]]
            return spawn(b"/bin/sh", argv_of_sh, environ, redirects, spec["limits"])
    except OSError as error:
        status = 127 if error.errno == errno.ENOENT else 126
        raise CannotStart(status, f"{_shown(argv[0])}: {error.strerror}") from None


def enter(spec: CommandSpec) -> None:
    """Take on the command's directory and umask. Raises CannotStart."""
    try:
        os.chdir(spec["cwd"])
    except OSError as error:
        message = f"cannot enter the directory {_shown(spec['cwd'])}: {error.strerror}"
        raise CannotStart(126, message) from None
    os.umask(spec["umask"])


def attach_payload(payload: bytes, redirects: list[Redirect]) -> int:
    """A file in memory that holds `payload`, and that the command gets as descriptor 3."""
    file = linux.memory_file()
    os.pwrite(file, payload, 0)
    # Before glibc 2.29, copying a descriptor onto itself leaves it to be closed at exec.
    os.set_inheritable(file, file == PAYLOAD)
    redirects.append((PAYLOAD, file))
    return file


def attach_script(spec: CommandSpec) -> tuple[int, int]:
    """A file in memory for bash to read at its start, and its size. No descriptor is inherited."""
    file = linux.memory_file()
    path = spec["variables"][b"BASH_ENV"] = b"/proc/%d/fd/%d" % (os.getpid(), file)
    return file, os.pwrite(file, (spec["payload"] or b"").replace(b"\0", path), 0)


def nearest_directory(path: bytes) -> bytes | None:
    """The nearest parent that can be entered, or None if `path` itself can."""
    found = path
    while found != b"/" and not os.access(found + b"/.", os.X_OK):
        found = os.path.dirname(found.rstrip(b"/")) or b"/"
    return None if found == path else found


def environment(spec: CommandSpec) -> dict[bytes, bytes]:
    """The command's, good until the next call. Call it in the command's directory.

    PWD is made true, and `brood` is made to be found on PATH.
    """
    key = spec["environ"], spec["cwd"], *spec["variables"]
    if (env := last_environment.get(key)) is None:
        env = linux.parse_environ(spec["environ"])
        if env.get(b"PWD", spec["cwd"]) != spec["cwd"] and not _is_here(env[b"PWD"]):
            env[b"PWD"] = os.path.normpath(spec["cwd"])
        path = env.get(b"PATH", DEFAULT_PATH)
        for folder in path.split(b":"):
            if folder[:1] == b"/" and os.access(folder + b"/brood", os.X_OK):
                break
        else:
            env[b"PATH"] = path + b":" + spec["bin"]
        last_environment.clear()
        last_environment[key] = env
    env |= spec["variables"]
    return env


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
