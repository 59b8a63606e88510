"""The blocking transport: a connection for each request in flight. No coroutine here suspends."""

from __future__ import annotations

import os
import time

from brood._core.transport import NoAnswer, Transport
from brood._transport.wire import UnixConnection
from brood.endpoint import Endpoint

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine
    from typing import Any, TypeAlias, TypeVar

    from brood._core.transport import Codec, Response, WebSocket
    from brood._transport.tcp import TcpConnection

    T = TypeVar("T")
    Connection: TypeAlias = UnixConnection | TcpConnection

_MOST_IDLE = 32

_open: set[Connection] = set()
"""A forked child closes them all: its copies would share replies, and keep waits alive."""


def _close(connections: list[Connection] | set[Connection]) -> None:
    while True:
        try:
            connection = connections.pop()
        except LookupError:
            return
        _open.discard(connection)
        connection.close()


os.register_at_fork(after_in_child=lambda: _close(_open))


class BlockingTransport(Transport):
    def __init__(
        self, endpoint: Endpoint, codec: Codec, meanwhile: Callable[[], None] | None = None
    ) -> None:
        """`meanwhile` is called while an engine on this machine works on a request."""
        super().__init__(endpoint, codec)
        self._meanwhile = meanwhile
        self._idle: list[Connection] = []

    def __del__(self) -> None:
        _close(self._idle)

    async def request(self, path: str, body: bytes | None, timeout: float | None) -> Response:
        headers = self.endpoint.headers()
        if body:
            headers |= {"Content-Type": "application/json", "Content-Length": str(len(body))}
        response = _Response(self._connection(), self._idle, timeout)
        response.begin(path, headers, body)
        self.endpoint.note_response(response.headers.get("brood-journal"))
        return response

    async def open_websocket(self) -> WebSocket:
        from brood._transport.websocket import BlockingWebSocket  # slow to import

        return await BlockingWebSocket.open(self)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def run_blocking(self, function: Callable[..., object], *args: Any) -> None:
        function(*args)

    async def finish(self, cleanup: Coroutine[Any, Any, None]) -> None:
        await cleanup

    async def close(self) -> None:
        _close(self._idle)

    def _connection(self) -> Connection:
        try:
            while (connection := self._idle.pop()) not in _open:
                pass
        except IndexError:
            if self.endpoint.url:
                from brood._transport.tcp import TcpConnection  # slow to import

                connection = TcpConnection(self.endpoint)
            else:
                connection = UnixConnection(self.endpoint, self._meanwhile)
            _open.add(connection)
        return connection


class _Response:
    """Holds its connection, and returns it to the idle ones if the body was read to its end."""

    def __init__(
        self, connection: Connection, idle: list[Connection], timeout: float | None
    ) -> None:
        self._connection, self._idle, self._timeout = connection, idle, timeout
        self._reusable = False

    def begin(self, path: str, headers: dict[str, str], body: bytes | None) -> None:
        response = self._step(self._connection.request, path, headers, body, self._timeout)
        self.status, self.headers, self._body = response

    async def read(self) -> bytes:
        data: bytes = self._step(next, self._body, b"")
        self._reusable = not data and self.headers.get("connection") != "close"
        return data

    async def close(self) -> None:
        if self._reusable and len(self._idle) < _MOST_IDLE:
            self._idle.append(self._connection)
        else:
            _close([self._connection])

    def _step(self, function: Callable[..., T], *args: Any) -> T:
        began = time.monotonic()
        try:
            return function(*args)
        except BaseException as error:
            _close([self._connection])  # or the next request would read this one's response
            if isinstance(error, OSError):
                _close(self._idle)  # they were lost too, and each would cost a retry
            # A signal handler can raise TimeoutError too; only the time tells them apart.
            overdue = self._timeout is not None and time.monotonic() - began >= self._timeout
            if isinstance(error, TimeoutError) and overdue:
                raise NoAnswer from error
            raise
