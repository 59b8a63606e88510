"""The engine's side of the zygote and the detacher: starting, asking and reaping them."""

import asyncio
import contextlib
import marshal
import os
import socket
import sys
from collections import deque
from typing import Literal

import brood_keeper
from brood_common.home import LOG
from brood_common.text import printable
from brood_engine.keepers.exits import tend_child
from brood_keeper.contract import CommandSpec
from brood_keeper.platform import tree
from brood_keeper.platform.spawn import spawn
from brood_protocol.errors import Conflict

KEEPER_ROOT = os.path.dirname(os.path.abspath(brood_keeper.__path__[0]))


def _command(module: str, descriptor_limit: int) -> list[bytes]:
    code = (
        "import _socket, ctypes, fcntl, resource, select, sys, termios; "
        "sys.path.append(sys.argv[1]); from brood_keeper import allocator; allocator.fill_gaps(); "
        f"from brood_keeper import {module}; {module}.main({descriptor_limit})"
    )
    # As -I, but for its -E: the environment is ours, and PYTHONHOME may be needed.
    # Without columns for tracebacks, the code that a keeper uses lies in fewer pages.
    flags = "-P", "-S", "-X", "utf8", "-X", "no_debug_ranges"
    return [*map(os.fsencode, [sys.executable, *flags, "-c", code, KEEPER_ROOT])]


def _loader_variables() -> dict[bytes, bytes]:
    """The interpreter may need these in order to start. Commands inherit nothing from here."""
    names = (b"LD_LIBRARY_PATH", b"PYTHONHOME")
    return {name: value for name, value in os.environb.items() if name in names}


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
        tend_child(pid)


class Requests:
    """The socket on which a process is asked for forks, and the requests that wait for room."""

    def __init__(self) -> None:
        self._control: socket.socket | None = None
        self._queue: deque[tuple[str, socket.socket]] = deque()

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
                    self._connect()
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

    def _connect(self) -> None:
        """Start the process, if that is possible, and set `_control`."""
        raise ConnectionError


class Forks(Requests):
    """Starts its process when there is none, so the death of one costs nothing but a moment.

    The working directory must be the state folder.
    """

    def __init__(self, module: Literal["zygote", "detacher"], descriptor_limit: int) -> None:
        super().__init__()
        self._argv = _command(module, descriptor_limit)

    def start_ahead(self) -> None:
        """Before there is an event loop, so that it loads while the engine does."""
        with contextlib.suppress(OSError):
            self._start()

    def _connect(self) -> None:
        tend_child(self._start())

    def _start(self) -> int:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with contextlib.ExitStack() as undo, theirs:
            undo.enter_context(ours)
            log = LOG, os.O_WRONLY | os.O_APPEND | os.O_CREAT
            nowhere = os.devnull, os.O_WRONLY
            pid = spawn(
                self._argv[0],
                self._argv,
                _loader_variables(),
                [(0, theirs.fileno()), (1, nowhere), (2, log)],
            )
            undo.pop_all()
        ours.setblocking(False)
        self._control = ours
        return pid
