"""The engine's side of the zygote and the detacher: starting, asking and reaping them."""

import asyncio
import contextlib
import marshal
import os
import socket
import sys
from collections import deque
from typing import Any, Literal

import brood_keeper
from brood_common.home import LOG
from brood_common.text import printable
from brood_keeper.contract import CommandSpec
from brood_keeper.platform import tree
from brood_protocol.errors import Conflict


def _command(module: str, descriptor_limit: int, home: str) -> list[str]:
    root = os.path.dirname(brood_keeper.__path__[0])
    code = (
        f"import sys; sys.path.append(sys.argv[1]); from brood_keeper import {module}; "
        f"{module}.main({descriptor_limit}, sys.argv[2])"
    )
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", code, root, home]


def _loader_variables() -> dict[str, str]:
    """The interpreter may need these in order to start. Commands inherit nothing from here."""
    return {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}


async def detach(detacher: "Forks", command: CommandSpec) -> int:
    """Start a process that is under no keeper, and give its pid."""
    loop, (ours, theirs), answer = asyncio.get_running_loop(), socket.socketpair(), b""
    with ours, contextlib.suppress(ConnectionError):
        ours.setblocking(False)
        detacher.request("detach", theirs)
        await loop.sock_sendall(ours, marshal.dumps({**command}))
        ours.shutdown(socket.SHUT_WR)
        while more := await loop.sock_recv(ours, 65536):  # until the command's parent has gone
            answer += more
    if not answer:
        raise Conflict(
            "the process that was to start it died, or could not be made; "
            "see whether it runs, and if not call again"
        )
    if isinstance(pid := marshal.loads(answer), int):
        return pid
    raise Conflict(f"{printable(pid)}; nothing was started")


def reap_children() -> None:
    """Those started before the event loop ran: ahead, or by this process before a restart."""
    for pid in tree.children(os.getpid()):
        _reap_on_exit(pid)


def _reap_on_exit(pid: int) -> None:
    loop, pidfd = asyncio.get_running_loop(), os.pidfd_open(pid)

    def reap() -> None:
        loop.remove_reader(pidfd)
        os.close(pidfd)
        os.waitpid(pid, 0)

    loop.add_reader(pidfd, reap)


class Forks:
    """Starts its process when there is none, so the death of one costs nothing but a moment."""

    def __init__(
        self, module: Literal["zygote", "detacher"], home: str, descriptor_limit: int
    ) -> None:
        self._argv = _command(module, descriptor_limit, home)
        self._log = os.path.join(home, LOG)
        self._control: socket.socket | None = None
        self._queue: deque[tuple[str, socket.socket]] = deque()

    def start_ahead(self) -> None:
        """Before there is an event loop, so that it loads while the engine does."""
        with contextlib.suppress(OSError):
            self._start()

    def request(self, name: str, given: socket.socket) -> None:
        """Have a fork take over a socket. If none can, whoever is at its other end sees an end."""
        self._queue.append((name, given))
        if len(self._queue) == 1:
            self._send_requests()

    def close(self) -> None:
        if self._control:
            asyncio.get_running_loop().remove_writer(self._control.fileno())
            self._control.close()
            self._control = None

    def _send_requests(self) -> None:
        while self._queue:
            name, given = self._queue[0]
            is_new = self._control is None
            try:
                if is_new:
                    _reap_on_exit(self._start())
                assert self._control
                socket.send_fds(self._control, [os.fsencode(name)], [given.fileno()])
            except BlockingIOError:
                if self._control:
                    asyncio.get_running_loop().add_writer(self._control.fileno(), self._send_more)
                    return
            except ConnectionError:
                self.close()
                if not is_new:
                    continue
            except OSError:
                pass  # out of descriptors or memory
            self._queue.popleft()
            given.close()

    def _send_more(self) -> None:
        if self._control:
            asyncio.get_running_loop().remove_writer(self._control.fileno())
        self._send_requests()

    def _start(self) -> int:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with contextlib.ExitStack() as undo, theirs:
            undo.enter_context(ours)
            actions: list[tuple[Any, ...]] = [
                (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0),
                (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                (os.POSIX_SPAWN_OPEN, 2, self._log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600),
            ]
            argv, env = self._argv, _loader_variables()
            pid = os.posix_spawn(argv[0], argv, env, file_actions=actions, setsid=True)
            undo.pop_all()
        ours.setblocking(False)
        self._control = ours
        return pid
