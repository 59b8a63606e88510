"""Connections to the `engine.sock` on a node, carried to the engine's own.

So a remote worker's `brood` needs no TCP listener and no token. Both ends send the same messages:

    (number, ("open",))          from the node only
    (number, ("data", bytes))
    (number, ("taken", count))   these bytes were passed on, so as many more may be sent
    (number, ("close",))
"""

import asyncio
import itertools
from collections.abc import Callable

from brood_common.home import SocketAddress
from brood_keeper.contract import Message

_WINDOW = 2 << 20


class Tunnels:
    def __init__(self, send: Callable[[int, Message], None]) -> None:
        self.send = send
        self.ends: dict[int, _End] = {}
        self._numbers = itertools.count()
        self._dialling: set[asyncio.Task[None]] = set()

    def accept(self) -> asyncio.Protocol:
        """The protocol factory of the node's listener."""
        end = _End(self, next(self._numbers))
        self.send(end.number, ("open",))
        return end

    def dial(self, number: int, path: str) -> None:
        task = asyncio.create_task(self._dial(_End(self, number), path))
        self._dialling.add(task)
        task.add_done_callback(self._dialling.discard)

    def receive(self, number: int, message: Message) -> None:
        if end := self.ends.get(number):
            end.receive(message)

    def close(self) -> None:
        for end in list(self.ends.values()):
            end.receive(("close",))

    async def _dial(self, end: "_End", path: str) -> None:
        try:
            with SocketAddress(path) as address:
                await asyncio.get_running_loop().create_unix_connection(lambda: end, address)
        except OSError as error:
            end.connection_lost(error)


class _End(asyncio.Protocol):
    def __init__(self, tunnels: Tunnels, number: int) -> None:
        self.number, self._tunnels = number, tunnels
        self._transport: asyncio.Transport | None = None
        self._early: list[Message] = []
        self._in_flight = self._unacknowledged = 0
        self._congested = False
        tunnels.ends[number] = self

    def receive(self, message: Message) -> None:
        if self._transport is None:
            self._early.append(message)
        elif self._transport.is_closing():
            return
        elif message[0] == "data":
            self._transport.write(message[1])
            self._unacknowledged += len(message[1])
            self._acknowledge()
        elif message[0] == "taken":
            self._in_flight -= message[1]
            if self._in_flight < _WINDOW:
                self._transport.resume_reading()
        else:
            del self._tunnels.ends[self.number]
            self._transport.close()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport = transport
        while self._early:
            self.receive(self._early.pop(0))

    def data_received(self, data: bytes) -> None:
        self._tunnels.send(self.number, ("data", data))
        self._in_flight += len(data)
        if self._in_flight >= _WINDOW and self._transport:
            self._transport.pause_reading()

    def pause_writing(self) -> None:
        self._congested = True

    def resume_writing(self) -> None:
        self._congested = False
        self._acknowledge()

    def connection_lost(self, error: Exception | None) -> None:
        if self._tunnels.ends.pop(self.number, None):
            self._tunnels.send(self.number, ("close",))

    def _acknowledge(self) -> None:
        if self._unacknowledged >= _WINDOW // 4 and not self._congested:
            self._tunnels.send(self.number, ("taken", self._unacknowledged))
            self._unacknowledged = 0
