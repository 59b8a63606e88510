"""How the `websockets` library reaches an engine, and the blocking WebSocket."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any, Self

from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.sync.client import connect

from brood._core.client import Request
from brood._core.transport import Transport
from brood.endpoint import Endpoint
from brood_common.home import SocketAddress

HANDSHAKE_ERRORS = (WebSocketException, ValueError, EOFError, TimeoutError)
"""A bad URL or certificate is a ValueError."""


@contextlib.contextmanager
def arguments(endpoint: Endpoint) -> Iterator[dict[str, Any]]:
    """Those of `connect`, valid inside the block."""
    common: dict[str, Any] = {"proxy": None, "compression": None, "max_size": None}
    common |= {"close_timeout": 1, "additional_headers": endpoint.headers()}
    if endpoint.url:
        uri = f"ws{endpoint.url.removeprefix('http').rstrip('/')}/ws"
        yield {**common, "uri": uri}
    else:
        with SocketAddress(endpoint.socket) as path:
            local = {"unix": True, "path": path, "ping_interval": None, "open_timeout": None}
            yield {**common, **local, "uri": "ws://brood/ws"}


async def explain(blocking: Transport, error: Exception) -> OSError:
    """Why a handshake failed. A plain call raises the error for a bad token, URL or journal."""
    try:
        await Request("engine.info", {}).attempt(blocking)
    finally:
        await blocking.close()
    return ConnectionResetError(f"the WebSocket was refused: {error}")


@contextlib.contextmanager
def loss_as_os_error() -> Iterator[None]:
    try:
        yield
    except ConnectionClosed as error:
        raise ConnectionResetError("the engine closed the connection") from error


class BlockingWebSocket:
    def __init__(self, endpoint: Endpoint) -> None:
        opened = contextlib.ExitStack()
        with arguments(endpoint) as given:
            # A slow reader, such as a pager, leaves pongs unread; that must not end the connection.
            self._connection = opened.enter_context(connect(**given, ping_timeout=None))
        self._close = weakref.finalize(self, opened.close)
        response = self._connection.response
        endpoint.note_response(response.headers.get("Brood-Journal") if response else None)

    @classmethod
    async def open(cls, transport: Transport) -> Self:
        try:
            return cls(transport.endpoint)
        except HANDSHAKE_ERRORS as error:
            raise await explain(transport, error) from error

    async def send(self, message: bytes) -> None:
        with loss_as_os_error():
            self._connection.send(message, text=True)

    async def receive(self, timeout: float | None) -> bytes | None:
        with loss_as_os_error(), contextlib.suppress(TimeoutError):
            return bytes(self._connection.recv(timeout, decode=False))
        return None

    async def close(self) -> None:
        self._close()
