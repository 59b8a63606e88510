"""uvicorn's HTTP/1.1 protocol, given one request at a time.

Left to itself, uvicorn stops reading when a client pipelines a request, and so does not notice if a
waiting client disconnects. It also queues such requests without bound, and loses the body of a
request that offers HTTP/2. Only callbacks that asyncio and httptools document are overridden here.
"""

import asyncio
import re
from typing import Any, cast

from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from brood_engine.rpc.peer import Peer

_BLANK_LINE = b"\r\n\r\n"  # ends a request's head, and also a chunked body
_CONTENT_LENGTH = re.compile(rb"\r\ncontent-length:[ \t]*0*(\d{1,19})", re.IGNORECASE)
_UPGRADE_OFFER = re.compile(rb"\r\nupgrade:(?![ \t]*websocket)[^\r]*", re.IGNORECASE)
_MOST_HELD = 1 << 16


class _JoiningTransport:
    """uvicorn writes a response's head and body apart, which would wake the client twice."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self.is_closing = transport.is_closing
        self.parts: list[bytes] | None = None
        """While this is a list, it takes the next two writes, and they are sent as one."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self.parts is None:
            self._transport.write(data)
        elif not self.parts:
            self.parts.append(data)
        else:
            self._transport.write(self.parts[0] + data)
            self.parts = None


class HttpProtocol(HttpToolsProtocol):
    """The app finds this at `scope["state"]["http"]`, and calls `next_request` when done."""

    def __init__(self, config: Config, server_state: ServerState, app_state: dict[str, Any]):
        self._state = {**app_state, "http": self}
        super().__init__(config, server_state, self._state)
        self._peers: set[Peer] = app_state["access"].service.peers
        self._held = bytearray()
        self._body_left = 0
        self._in_body = self._is_answering = self._is_paused = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._joining = _JoiningTransport(transport)
        super().connection_made(cast(asyncio.Transport, self._joining))
        self.peer = Peer(transport)
        self._peers.add(self.peer)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._peers.discard(self.peer)
        self.peer.hang_up()
        self._state.clear()  # it refers back to this object

    def eof_received(self) -> None:
        self.peer.hang_up()

    def data_received(self, data: bytes | memoryview) -> None:
        self._held += data
        self._pass_on()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._in_body = False

    def join_head_and_body(self) -> None:
        """Call this just before sending a response whose body is one piece."""
        self._joining.parts = []

    def next_request(self) -> None:
        self._is_answering = False
        if self._is_paused and not self.peer.transport.is_closing():
            self._is_paused = False
            self.peer.transport.resume_reading()
        if self._held:
            self._pass_on()

    def _pass_on(self) -> None:
        transport = self.peer.transport
        while self._held and not transport.is_closing():
            if not (piece := self._take_body() if self._in_body else self._take_head()):
                break
            super().data_received(piece)
        if len(self._held) > _MOST_HELD and not transport.is_closing():
            if self._is_answering:
                self._is_paused = True
                transport.pause_reading()
            else:  # no client sends a head this large
                transport.close()

    def _take_head(self) -> bytes:
        """With as much of the body as has come, if its length is known."""
        if self._is_answering or (end := self._held.find(_BLANK_LINE)) < 0:
            return b""
        head = _UPGRADE_OFFER.sub(b"", self._take(end + 4))
        if head.isspace():  # blank lines may come between requests
            return head
        length = _CONTENT_LENGTH.search(head)
        self._body_left = int(length[1]) if length else 0
        self._in_body = self._is_answering = True
        return head + self._take_body() if self._body_left else head

    def _take_body(self) -> bytes:
        if self._body_left:
            piece = self._take(self._body_left)
            self._body_left -= len(piece)
            return piece
        end = self._held.find(_BLANK_LINE)
        return self._take(end + 4 if end >= 0 else max(len(self._held) - 3, 0))

    def _take(self, size: int) -> bytes:
        piece = bytes(self._held[:size])
        del self._held[:size]
        return piece
