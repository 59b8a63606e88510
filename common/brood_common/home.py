"""The state folder, and the environment variables that lead a process to its engine."""

import os

SOCKET = "engine.sock"
TOKEN = "token"
LOG = "engine.log"
AUTOSTARTED = "autostarted"
"""Exists while a client-started engine runs, and after it crashes."""

SCOPE = "BROOD_SCOPE"
"""`session:owner:home`: which engine and session an inherited BROOD_OWNER counts for."""

KEEPER = "BROOD_KEEPER"
"""`name:home`: marks every process of a worker."""

_LONGEST_ADDRESS = 107


def find_home() -> str:
    """The absolute path of the state folder, which need not exist."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.abspath(os.environ.get("BROOD_HOME") or os.path.join(state, "brood"))


def scope_variables(home: str, session: str, owner: int | None) -> dict[str, str]:
    """What to put in a process's environment so that what it spawns belongs to `owner`."""
    owner_text = "" if owner is None else str(owner)
    return {
        "BROOD_SESSION": session,
        "BROOD_OWNER": owner_text,
        SCOPE: f"{session}:{owner_text}:{home}",
    }


def pid_namespace() -> str:
    """Equal in two processes exactly when a pid means the same to both."""
    # From the link's text, `pid:[N]`. Under gVisor its inode differs in every process.
    return f"{boot_id()}:{os.readlink('/proc/self/ns/pid')[5:-1]}"


def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


class SocketAddress:
    """A context manager that gives an address for a socket path of any length."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._folder: int | None = None

    def __enter__(self) -> str:
        if len(os.fsencode(self._path)) <= _LONGEST_ADDRESS:
            return self._path
        folder, name = os.path.split(self._path)
        self._folder = os.open(folder, os.O_RDONLY)
        return f"/proc/self/fd/{self._folder}/{name}"

    def __exit__(self, *_: object) -> None:
        if self._folder is not None:
            os.close(self._folder)
