"""The asyncio transport: all calls share one WebSocket, so no number of waits holds one up."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed

from brood._core.refusal import Json, Refused
from brood._core.transport import NoAnswer, Transport, run_sync
from brood._transport import websocket
from brood._transport.blocking import BlockingTransport
from brood.endpoint import Endpoint

if TYPE_CHECKING:
    from brood._core.transport import Codec, Response

_LARGEST_FRAME = 1 << 20
"""A larger request goes by HTTP, where neither its size nor its refusal touches other calls."""

_WITHDRAW = b'{"jsonrpc":"2.0","method":"rpc.cancel","params":{"request":%d}}'


class AsyncTransport(Transport):
    """Each event loop that uses it gets a connection of its own."""

    def __init__(self, endpoint: Endpoint, codec: Codec) -> None:
        super().__init__(endpoint, codec)
        self._shared: dict[asyncio.AbstractEventLoop, _SharedConnection] = {}
        self._cleanups: set[asyncio.Task[None]] = set()

    async def exchange(self, number: int, request: bytes, timeout: float | None) -> Json:
        if len(request) > _LARGEST_FRAME:
            return await super().exchange(number, request, timeout)
        loop = asyncio.get_running_loop()
        shared = self._shared.get(loop)
        if shared is None or shared.closing or shared.reader.done():
            self._shared = {k: v for k, v in list(self._shared.items()) if not v.reader.done()}
            shared = self._shared[loop] = _SharedConnection(self)
        return await shared.exchange(number, request, timeout)

    async def check_health(self, timeout: float) -> None:
        """On the WebSocket, whose handshake names the journal: httpx is slow to import."""
        await self.exchange(*self.encode_request("engine.info", {}), timeout)

    async def request(self, path: str, body: bytes | None, timeout: float | None) -> Response:
        from brood._transport.async_http import AsyncResponse

        return await AsyncResponse.open(self.endpoint, path, body, timeout)

    async def open_websocket(self) -> _AsyncWebSocket:
        try:
            with websocket.arguments(self.endpoint) as arguments:
                connection = await connect(**arguments)
        except websocket.HANDSHAKE_ERRORS as error:
            raise await asyncio.to_thread(self._explain, error) from error
        response = connection.response
        self.endpoint.note_response(response.headers.get("Brood-Journal") if response else None)
        return _AsyncWebSocket(connection)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def run_blocking(self, function: Callable[..., object], *args: Any) -> None:
        await asyncio.to_thread(function, *args)

    async def finish(self, cleanup: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(cleanup, name="brood clean-up")
        self._cleanups.add(task)
        task.add_done_callback(self._cleanups.discard)
        await asyncio.shield(task)

    async def close(self) -> None:
        if shared := self._shared.get(asyncio.get_running_loop()):
            shared.closing = True
            if not shared.replies:
                shared.reader.cancel()
                await asyncio.wait([shared.reader])

    def _explain(self, error: Exception) -> OSError:
        return run_sync(websocket.explain(BlockingTransport(self.endpoint, self.codec), error))


class _AsyncWebSocket:
    def __init__(self, connection: ClientConnection) -> None:
        self.connection = connection

    async def send(self, message: bytes) -> None:
        with websocket.loss_as_os_error():
            await self.connection.send(message, text=True)

    async def receive(self, timeout: float | None) -> bytes | None:
        with websocket.loss_as_os_error(), contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                return await self.connection.recv(decode=False)
        return None

    async def close(self) -> None:
        self.connection.transport.abort()
        await self.connection.wait_closed()


class _SharedConnection:
    """One WebSocket, from the try at opening it to its loss, and the task that reads it."""

    def __init__(self, transport: AsyncTransport) -> None:
        self.closing = False
        self.replies: dict[int, asyncio.Future[Json | None]] = {}
        self._connection: ClientConnection | None = None
        self._opened = asyncio.Event()
        self._error: Exception = ConnectionResetError("the engine closed the connection")
        self.reader = asyncio.create_task(self._read(transport), name="brood connection")
        self.reader.add_done_callback(self._end)

    async def exchange(self, number: int, request: bytes, timeout: float | None) -> Json:
        reply = self.replies[number] = self.reader.get_loop().create_future()
        try:
            async with asyncio.timeout(timeout):
                message = await self._send(number, request, reply)
        except TimeoutError as error:
            raise NoAnswer from error
        finally:
            del self.replies[number]
            if self.closing and not self.replies:
                self.reader.cancel()
        if message is None:
            raise self._error.with_traceback(None)
        return message

    async def _send(
        self, number: int, request: bytes, reply: asyncio.Future[Json | None]
    ) -> Json | None:
        await self._opened.wait()
        if (connection := self._connection) is None:
            return None
        try:
            await connection.send(request, text=True)
            return await reply
        except ConnectionClosed:
            return None
        except asyncio.CancelledError:
            # `send` writes before it first suspends, so a second cancellation cannot stop it.
            with contextlib.suppress(ConnectionClosed):
                await connection.send(_WITHDRAW % number, text=True)
            raise

    async def _read(self, transport: AsyncTransport) -> None:
        try:
            socket = await transport.open_websocket()
        except (OSError, Refused) as error:
            self._error = error
            return
        self._connection = socket.connection
        self._opened.set()
        try:
            while True:
                message = transport.codec.decode(await socket.connection.recv(decode=False))
                reply = self.replies.get(message.get("id"))
                if reply is not None and not reply.done():
                    reply.set_result(message)
        except ConnectionClosed:
            pass
        finally:
            await socket.close()

    def _end(self, _: object) -> None:
        self._connection = None
        self._opened.set()
        for reply in self.replies.values():
            if not reply.done():
                reply.set_result(None)
