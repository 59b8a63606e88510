"""What an engine holds before it does anything else: its home, the lock, and its listeners.

They pass through a restart as open descriptors, so no rival can take the lock and no client is
turned away meanwhile.
"""

import contextlib
import fcntl
import os
import resource
import secrets
import signal
import socket
import stat
import sys
from typing import NoReturn

from brood_common.home import AUTOSTARTED, SOCKET, TOKEN, SocketAddress
from brood_engine.settings import CannotServe, Settings
from brood_keeper.platform.linux import given_environment

_HANDOVER = "BROOD_HANDOVER"
BACKLOG = 4096
HANDLED_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


class AlreadyRunning(CannotServe):
    pass


class StateDir:
    def __init__(self, settings: Settings) -> None:
        self.home = settings.home
        self.descriptor_limit, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        """The limit that the engine was given, and that workers get."""
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        handover = [int(number) for number in os.environ.pop(_HANDOVER, "").split()]
        self.restarted = bool(handover)
        try:
            if handover:
                self._lock, self.listeners = handover[0], [*map(_reopen, handover[1:])]
                os.set_inheritable(self._lock, False)
            else:
                self._make_home()
                self._lock = self._take_lock()
                tcp = [_listen_on_tcp(*settings.listen)] if settings.listen else []
                self.listeners = [self._listen_on_socket(), *tcp]
                self._mark_autostarted(settings.background)
            self.token = self._load_token()
        except OSError as error:
            raise CannotServe(
                f"cannot use {self.home} ({error}); set BROOD_HOME to a folder that you can write"
            ) from None

    @property
    def url(self) -> str | None:
        if len(self.listeners) < 2:
            return None
        host, port = self.listeners[1].getsockname()[:2]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def path(self, name: str) -> str:
        return os.path.join(self.home, name)

    def sign_lock(self) -> None:
        with contextlib.suppress(OSError):  # only a courtesy, and the disk may be full
            os.pwrite(self._lock, b"%-10d\n" % os.getpid(), 0)

    def vacate(self) -> None:
        """From here on clients find no engine, and none of them starts one in this one's place."""
        self._mark_autostarted(False)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path(SOCKET))
        for listener in self.listeners:
            listener.close()

    def restart(self) -> NoReturn:
        held = [self._lock, *(listener.fileno() for listener in self.listeners)]
        for descriptor in held:
            os.set_inheritable(descriptor, True)
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(self.descriptor_limit, hard), hard))
        env = given_environment()
        env[b"BROOD_HOME"] = os.fsencode(self.home)
        env[_HANDOVER.encode()] = " ".join(map(str, held)).encode()
        os.execve(sys.executable, [sys.executable, "-P", "-m", "brood_engine", *sys.argv[1:]], env)

    def _make_home(self) -> None:
        os.makedirs(self.home, 0o700, exist_ok=True)
        status = os.stat(self.home)
        if status.st_uid != os.geteuid() or status.st_mode & stat.S_ISVTX:
            raise CannotServe(
                f"{self.home} is shared or belongs to another user; "
                "set BROOD_HOME to a folder of your own, such as one inside it"
            )
        os.chmod(self.home, 0o700)

    def _take_lock(self) -> int:
        lock = os.open(self.path("engine.lock"), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            pid = os.read(lock, 16).decode(errors="replace").strip()
            raise AlreadyRunning(
                f"an engine is already running in {self.home} (pid {pid}); "
                "use it, stop it with: brood stop, or set another BROOD_HOME"
            ) from None
        return lock

    def _listen_on_socket(self) -> socket.socket:
        path = self.path(SOCKET)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        listener = socket.socket(socket.AF_UNIX)
        with SocketAddress(path) as address:
            listener.bind(address)
        os.chmod(path, 0o600)
        listener.listen(BACKLOG)
        return listener

    def _mark_autostarted(self, autostarted: bool) -> None:
        if autostarted:
            os.close(os.open(self.path(AUTOSTARTED), os.O_WRONLY | os.O_CREAT, 0o600))
        else:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self.path(AUTOSTARTED))

    def _load_token(self) -> str:
        with open(os.open(self.path(TOKEN), os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
            os.fchmod(file.fileno(), 0o600)
            stored = file.read().strip()
            token = os.environ.get("BROOD_TOKEN", "").strip() or stored or secrets.token_hex(32)
            if token != stored:
                file.seek(0)
                file.truncate()
                file.write(token)
        return token


def _reopen(descriptor: int) -> socket.socket:
    os.set_inheritable(descriptor, False)
    return socket.socket(fileno=descriptor)


def _listen_on_tcp(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise CannotServe(
            f"cannot listen on {host}:{port} ({error.strerror}); give --listen another address"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
