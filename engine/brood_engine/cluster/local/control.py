"""Starting and stopping the local cluster. It outlives a crash or a restart of the engine.

Its process (`head`) listens on a socket in the state folder. It tells each caller its address and
pid, and ends if the caller then says `stop`. So no pid is recorded, and none can go stale.
"""

import contextlib
import os
import secrets
import socket
import subprocess
import sys

from brood_common.home import SocketAddress
from brood_keeper.platform.process import Process

LOCAL = "local"
LOG = "ray.log"
STOP = b"stop"

_SOCKET, _TOKEN = "head.sock", "token"
_STOP_WAIT = 30.0


def environment(folder: str, address: str) -> dict[str, str]:
    """For a process that imports Ray."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("BROOD_")}
    # Otherwise Ray replaces 127.0.0.1 with the address that routes to a public name server.
    env.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    if address == LOCAL:
        env.pop("RAY_AUTH_TOKEN", None)
        env.update(
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN_PATH=os.path.join(folder, _TOKEN),
            RAY_memory_monitor_refresh_ms="0",  # it would kill the relay
            RAY_worker_niceness="0",
        )
    return env


def ensure(folder: str) -> tuple[str, Process]:
    """Start the cluster unless it runs. Gives its address, and its process. Blocks."""
    path = os.path.join(folder, _SOCKET)
    try:
        connection = _connect(path)
    except (FileNotFoundError, ConnectionRefusedError):
        _start(folder, path)
        connection = _connect(path)
    with connection, contextlib.suppress(ConnectionResetError):
        if greeting := connection.recv(256).decode().split():
            return greeting[0], Process(int(greeting[1]))
    raise ConnectionError(f"it did not start; see {folder}/{LOG}")


def stop(folder: str) -> None:
    """Returns once it has ended, if there was one."""
    with contextlib.suppress(OSError), _connect(os.path.join(folder, _SOCKET)) as connection:
        connection.settimeout(_STOP_WAIT)
        connection.sendall(STOP)
        while connection.recv(256):
            pass


def _connect(path: str) -> socket.socket:
    with contextlib.ExitStack() as undo, SocketAddress(path) as address:
        connection = undo.enter_context(socket.socket(socket.AF_UNIX))
        connection.connect(address)
        undo.pop_all()
    return connection


def _start(folder: str, path: str) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    with open(os.open(os.path.join(folder, _TOKEN), flags, 0o600), "w") as file:
        file.write(secrets.token_hex(32))
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    with socket.socket(socket.AF_UNIX) as listener, SocketAddress(path) as address:
        listener.bind(address)
        listener.listen()
        command = [sys.executable, "-P", "-m", "brood_engine.cluster.local.head", path]
        subprocess.Popen(command, stdin=listener.fileno(), cwd="/", start_new_session=True)
