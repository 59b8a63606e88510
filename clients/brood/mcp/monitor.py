"""`brood notices`: prints the notices of the MCP server that belongs to the same agent.

An agent such as Claude Code starts both, and wakes its model with each line. The notices come from
the server, over a socket, because only the server knows which endings the model has been told.
"""

import os
import socket
import time
import zlib
from collections.abc import Callable

from brood_common.home import SocketAddress, pid_namespace

_SHELLS = ("sh", "dash", "bash", "zsh", "fish", "ksh", "busybox")
_PAUSE = 0.5  # seconds between tries while there is no server


def agent_pid() -> int:
    """The nearest ancestor that is not a shell.

    Claude Code's session id would not do: it changes on /clear, and a server keeps the old one.
    """
    pid = os.getppid()
    try:
        while pid > 1 and os.path.basename(os.readlink(f"/proc/{pid}/exe")) in _SHELLS:
            with open(f"/proc/{pid}/stat", "rb") as stat:
                pid = int(stat.read().rpartition(b")")[2].split()[1])
    except OSError:  # macOS, or an agent that hides its executable
        pass
    return pid


def socket_path(folder: str, agent: int) -> str:
    """Containers can share the folder, and have the same pids."""
    machine = pid_namespace() if os.path.exists("/proc/self/ns/pid") else ""
    return os.path.join(folder, f"{zlib.crc32(machine.encode()):08x}-{agent}.sock")


def follow(folder: str, write: Callable[[bytes], None]) -> None:
    """Until the agent ends. Its server may start later than this, and may be restarted."""
    agent = agent_pid()
    path = socket_path(folder, agent)
    while _exists(agent):
        try:
            with socket.socket(socket.AF_UNIX) as server, SocketAddress(path) as address:
                server.connect(address)
                for line in server.makefile("rb"):
                    write(line)
        except (FileNotFoundError, ConnectionRefusedError, ConnectionResetError):
            pass
        time.sleep(_PAUSE)


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
