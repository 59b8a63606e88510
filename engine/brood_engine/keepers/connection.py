"""A link to a keeper on this machine: a unix socket, and the keeper's files."""

import asyncio
import contextlib
import os
import re
import signal
import socket
import string
import urllib.parse
from collections.abc import Callable

from brood_engine.keepers.interpreters import Interpreter
from brood_engine.keepers.launch import Launch, worker_spec
from brood_engine.keepers.link import Link
from brood_engine.keepers.measuring import Meter
from brood_engine.log import log
from brood_keeper import contract
from brood_keeper.contract import Message
from brood_keeper.platform import ports
from brood_keeper.platform.usage import Measurement

_SUFFIXES = (contract.UNBORN, contract.LISTENING, contract.ENDED, contract.DRAFT)
_STOP_WAIT = 2.0
_HTTP_WAIT, _DRAIN_WAIT = 5.0, 0.1
_INBOX = memoryview(bytearray(65536))
_METER = Meter()


class KeeperConnection(Link):
    def __init__(
        self, home: str, name: str, fresh: bool, ended: Callable[["KeeperConnection"], None]
    ) -> None:
        super().__init__(name, fresh)
        self._home, self.path = home, os.path.join(contract.KEEPERS, name)
        self.fresh = fresh
        self.pid: int | None = None
        """Known once it has greeted us."""
        self.interpreter: Interpreter | None = None
        """The warm interpreter that it is a fork of, or is to be."""
        self._ended = ended
        self._loop = asyncio.get_running_loop()
        self._socket: socket.socket | None = None
        self._stop_timer: asyncio.TimerHandle | None = None
        self._received, self._unsent = bytearray(), bytearray()

    def connect(self, suffix: str) -> bool:
        """False if nothing listens there."""
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        try:
            connection.connect(self.path + suffix)
        except (FileNotFoundError, ConnectionRefusedError):
            connection.close()
            return False
        self._socket = connection
        self._loop.add_reader(connection.fileno(), self._read)
        return True

    def read_record(self) -> None:
        """Learn what a keeper that is gone has left on disk."""
        if os.path.exists(self.path + contract.UNBORN):
            self.known, self.began = True, None
        # A power cut can leave the record empty or torn, and then it says nothing.
        with contextlib.suppress(FileNotFoundError, EOFError, ValueError, TypeError):
            with open(self.path + contract.ENDED, "rb") as file:
                hello = contract.unpack(bytearray(file.read()))
            for message in hello:
                self.receive(message)

    def send(self, message: Message) -> None:
        if self._socket is not None:
            is_urgent = self.pid is None and message[0] not in ("start", "notify", "look")
            if is_urgent and self.interpreter and self.interpreter.withdraw(self.path):
                self.interpreter = None
            if message[0] == "stop" and self._stop_timer is None:
                grace = 0 if self.known else message[1]  # an earlier engine's may be running
                self._stop_timer = self._loop.call_later(grace + _STOP_WAIT, self._check_stop)
            waiting = bool(self._unsent)
            self._unsent += contract.pack(message)
            if not waiting and not self._write():
                self._loop.add_writer(self._socket.fileno(), self._write_more)

    def receive(self, message: Message) -> None:
        if message[0] == "hello":
            if message[1] > contract.VERSION:
                log.error("keeper %s is from a newer Brood; upgrade to hear from it", self.name)
                self.disconnect()
                return
            self.pid = message[2]
        elif message[0] == "outdated":
            if self.interpreter:
                self.interpreter.close()
            return
        super().receive(message)

    async def listeners(self) -> list[tuple[str, int]]:
        if self._socket is None or self.pid is None:
            return []
        return await asyncio.to_thread(ports.listeners, self.pid)

    async def measure(self) -> Measurement | None:
        return await _METER.measure(self.pid) if self.pid and self.connected else None

    async def answers_http(self, address: str, port: int, path: str) -> bool:
        target = urllib.parse.quote(path, safe=string.punctuation)
        request = f"GET {target} HTTP/1.1\r\nHost: localhost:{port}\r\nConnection: close\r\n\r\n"
        with contextlib.suppress(OSError, ValueError):  # a timeout, and a line without end
            async with asyncio.timeout(_HTTP_WAIT):
                reader, writer = await asyncio.open_connection(address, port)
                with contextlib.closing(writer):
                    writer.write(request.encode())
                    is_good = re.match(rb"HTTP/\S+ [23]", await reader.readline()) is not None
                    with contextlib.suppress(OSError):  # hanging up early would disturb its log
                        await asyncio.wait_for(_drain(reader), _DRAIN_WAIT)
                    return is_good
        return False

    def disconnect(self) -> None:
        self.cancel_stop_timer()
        if self._socket is not None:
            self._loop.remove_reader(self._socket.fileno())
            self._loop.remove_writer(self._socket.fileno())
            self._socket.close()
            self._socket = None

    def retire(self) -> None:
        self.send(("retire",))
        self.disconnect()
        for suffix in _SUFFIXES:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self.path + suffix)

    @property
    def connected(self) -> bool:
        return self._socket is not None

    @property
    def awaits_imports(self) -> bool:
        return self.interpreter is not None and self.interpreter.is_preloading

    def _send_start(self, launch: Launch) -> None:
        self.cancel_stop_timer()
        self.send(("start", worker_spec(self._home, self.name, launch)))

    def cancel_stop_timer(self) -> None:
        if self._stop_timer:
            self._stop_timer.cancel()
            self._stop_timer = None

    def _check_stop(self) -> None:
        """A keeper reports within moments of a start, unless the command's paths hang it."""
        self._read()  # the delay may have been the engine's own
        has_started = self.report is not None and self.report.worker == self.began
        if has_started or not self.connected or (self.known and self.began is None):
            self._nudge()
            return
        log.warning("keeper %s does not answer; a mount that its command uses may hang", self.name)
        self._signal(signal.SIGKILL)
        self.disconnect()  # even a killed process can stay in the kernel, and keep its socket
        self._ended(self)

    def _nudge(self) -> None:
        self._signal(signal.SIGCONT)  # its zygote would, but may be dead

    def _signal(self, number: int) -> None:
        # While it holds the other end of the socket, the pid is still its own.
        if self.pid and self.connected:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, number)

    def _read(self) -> None:
        try:
            size = self._socket.recv_into(_INBOX) if self._socket else 0
        except BlockingIOError:
            return
        except ConnectionError:
            size = 0
        self._received += _INBOX[:size]
        for message in contract.unpack(self._received):
            self.receive(message)
        if not size:
            self.disconnect()
            self._ended(self)

    def _write(self) -> bool:
        try:
            del self._unsent[: self._socket.send(self._unsent) if self._socket else None]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._unsent.clear()  # `_read` is about to find the end
        return not self._unsent

    def _write_more(self) -> None:
        if self._write() and self._socket:
            self._loop.remove_writer(self._socket.fileno())


async def _drain(reader: asyncio.StreamReader) -> None:
    while await reader.read(65536):
        pass
