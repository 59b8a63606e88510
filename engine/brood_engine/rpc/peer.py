"""A connection, as the calls that came by it see it."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from brood_protocol.errors import Timeout

if TYPE_CHECKING:
    from brood_engine.rpc.call import Call


class Peer(ABC):
    """When it goes, its calls stop waiting."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.calls: dict[Call, None] = {}
        self.gone = False
        self.promised = 0
        """Bytes on their way to it that the transport does not have yet."""

    @abstractmethod
    def reply(self, answer: bytes | None) -> None:
        """Answer one request or batch; None if it held only notifications. Never blocks."""

    def unsent(self) -> int:
        return self.promised + self.transport.get_write_buffer_size()

    def close(self) -> None:
        """A transport tells of its end only once it has written all that it holds."""
        self.hang_up()
        self.transport.close()

    def hang_up(self) -> None:
        self.gone = True
        for call in list(self.calls):
            call.interrupt(Timeout("the connection was lost"))
