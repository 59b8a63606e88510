"""An HTTP connection. uvicorn reads each request, and `POST /rpc` is answered without ASGI.

ASGI has no word for a connection that is lost while a call waits, and it would send a reply's
head and body apart, which wakes the caller twice.
"""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from brood_engine.server import rpc
from brood_engine.server.door import Door
from brood_engine.server.peer import Peer

_ANSWER = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n%b\r\n"
_NO_ANSWER = b"HTTP/1.1 204 No Content\r\n%b\r\n"


class HttpPeer(Peer):
    cycle: RequestResponseCycle
    """The last `POST /rpc` whose turn has come."""

    def __init__(self, transport: asyncio.Transport) -> None:
        super().__init__(transport)
        self.is_draining = False

    def reply(self, answer: bytes | None) -> None:
        if self.transport.is_closing():
            return
        last = b"" if self.cycle.keep_alive else b"connection: close\r\n"
        self.transport.writelines(
            (_ANSWER % (len(answer), last), answer) if answer else (_NO_ANSWER % last,)
        )
        # Whoever sends requests ahead and reads no answers is not given more.
        self.is_draining = self.cycle.flow.write_paused
        if not self.is_draining:
            self.finish()

    def finish(self) -> None:
        self.cycle.response_complete, self.is_draining = True, False
        if not self.cycle.keep_alive:
            self.transport.close()
        self.cycle.on_response()

    async def cut(self) -> None:
        """Drop the connection in the middle of a response."""
        self.transport.abort()
        await asyncio.sleep(0)  # uvicorn must see the loss before the handler returns


class Connection(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._door: Door = self.app_state["door"]
        self._peer = HttpPeer(transport)
        self._post: RequestResponseCycle | None = None
        """A `POST /rpc` whose turn has come, until all its body has."""
        self.app_state = {**self.app_state, "peer": self._peer}

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._peer.hang_up()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._take_post()

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._peer.is_draining:
            self._peer.finish()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self._post:
            self.loop.call_soon(self._take_post)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        path, headers = cycle.scope["path"], dict(cycle.scope["headers"])
        is_post = path == "/rpc" and cycle.scope["method"] == "POST"
        refusal: Any = self._door.refusal(path, headers)
        if is_post and not refusal:
            refusal = self._door.too_large(int(headers.get(b"content-length", 0)))
        if refusal or not is_post:
            super()._start_asgi_task(cycle, refusal or app)
            return
        self._post = cycle
        if cycle.waiting_for_100_continue:
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _take_post(self) -> None:
        if (cycle := self._post) is None or self.transport.is_closing():
            return
        self.flow.resume_reading()
        refusal: Any = self._door.too_large(len(cycle.body))
        if refusal:
            self._post = None
            super()._start_asgi_task(cycle, refusal)
        elif not cycle.more_body:
            self._post, self._peer.cycle = None, cycle
            body, cycle.body = bytes(cycle.body), bytearray()
            rpc.serve(self._door.service, self._peer, body)
