"""The socket between the engine and its driver.

To the driver, besides a keeper's messages:

    ("", ("recover", names))     first of all: every remote worker that the engine has
    (name, ("start", launch))    a `Launch`, from which the relay builds its keeper's spec
    (name, ("listeners", ticket))
    (name, ("measure", ticket))
    (name, ("answers_http", ticket, address, port, path))
    (name, ("release",))
    ("", ("suspend",))           place none of the workers that wait now; it is answered in kind
    ("", ("shut_down",))         remove all that this engine has on the cluster, and exit

To the engine:

    ("", ("nodes", nodes))       on joining, and whenever they change
    ("", ("failed", reason))     it cannot join
    (name, ("unsent",))          an earlier driver never got its command to a relay
    (name, ("unborn",))          the node could not start a keeper for it
    (name, ("lost", reason))
"""

import asyncio
import socket
from collections.abc import Callable
from typing import Any

import msgspec

from brood_keeper import contract
from brood_keeper.contract import Message

LULL = 0.02
"""How long a message that is not urgent waits for another to travel with."""


def plain(struct: msgspec.Struct) -> Any:
    """A struct in the types that a message can carry. `msgspec.convert` undoes this."""
    return msgspec.to_builtins(struct, builtin_types=[bytes])


class Connection(asyncio.Protocol):
    def __init__(self, receive: Callable[[str, Message], None]) -> None:
        self._receive = receive
        self._transport: asyncio.WriteTransport | None = None
        self._received, self._unsent = bytearray(), bytearray()
        self._ended = asyncio.Event()
        self._is_due = False
        self._later: asyncio.TimerHandle | None = None

    async def run(self, connection: socket.socket) -> None:
        """Returns once the other side has gone."""
        loop = asyncio.get_running_loop()
        transport, _ = await loop.create_unix_connection(lambda: self, sock=connection)
        try:
            await self._ended.wait()
        finally:
            transport.close()

    def send(self, name: str, message: Message, can_wait: bool = False) -> None:
        """What is sent in one turn of the loop arrives together, and so takes one commit.

        A message that `can_wait` goes with the next one, or after LULL.
        """
        self._unsent += contract.pack((name, message))
        if can_wait:
            self._later = self._later or asyncio.get_running_loop().call_later(LULL, self._flush)
        elif not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        if self._later:
            self._later.cancel()
        self._later, self._is_due = None, False
        if self._transport:
            if not self._transport.is_closing():
                self._transport.write(bytes(self._unsent))
            self._unsent.clear()

    def connection_made(self, transport: asyncio.WriteTransport) -> None:  # type: ignore[override]
        self._transport = transport
        self._flush()

    def data_received(self, data: bytes) -> None:
        self._received += data
        for name, message in contract.unpack(self._received):
            self._receive(name, message)

    def connection_lost(self, error: Exception | None) -> None:
        self._ended.set()
