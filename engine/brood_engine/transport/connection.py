"""An HTTP connection. uvicorn reads each request, and `POST /rpc` is answered without ASGI.

ASGI has no word for a connection that is lost while a call waits, and it would send a reply's
head and body apart, which wakes the caller twice.
"""

import asyncio
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from brood_engine.rpc import dispatch
from brood_engine.rpc.peer import Peer
from brood_engine.transport.access import Access

_WITH_JSON = b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n%b\r\n"
_WITHOUT = b"HTTP/1.1 204 No Content\r\n%b\r\n"
_MOST_AHEAD = 64
_LARGE_BODY = 1 << 16


class Post:
    """A `POST /rpc`, with what uvicorn's connection uses of its own `RequestResponseCycle`."""

    message_event = asyncio.Event()  # uvicorn sets it, and nobody waits
    more_body = True
    response_complete = disconnected = False

    def __init__(self, keep_alive: bool, size: int, asks_leave: bool) -> None:
        self.keep_alive, self.size, self.asks_leave = keep_alive, size, asks_leave
        self.body = bytearray()


class HttpPeer(Peer):
    def __init__(self, connection: "Connection") -> None:
        super().__init__(connection.transport)
        self._connection = connection

    def reply(self, answer: bytes | None) -> None:
        self._connection.respond(b"200 OK", answer)

    async def cut(self) -> None:
        """Drop the connection in the middle of a response."""
        self.transport.abort()
        await asyncio.sleep(0)  # uvicorn must see the loss before the handler returns


class Connection(HttpToolsProtocol):
    """The post whose turn it is goes from `_arriving` to `_answering`, and may then be draining."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._access: Access = self.app_state["access"]
        self._peer = HttpPeer(self)
        self.app_state = {**self.app_state, "peer": self._peer}
        self._arriving: Any = None
        self._answering: Post | None = None
        self._is_draining = False

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._peer.hang_up()

    def eof_received(self) -> None:
        self._peer.hang_up()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        try:
            while data:
                data = self._parse(data)
        except httptools.HttpParserError:
            self._peer.hang_up()
            self.send_400_response("this is not a request that HTTP/1.1 allows here")
        else:
            self._serve_if_whole()
            self._regulate_reading()

    def on_headers_complete(self) -> None:
        parser, headers = self.parser, dict(self.headers)
        if (
            parser.get_method() != b"POST"
            or parser.should_upgrade()
            or (self.url != b"/rpc" and httptools.parse_url(self.url).path != b"/rpc")
            or self._access.refusal("/rpc", headers)
        ):
            super().on_headers_complete()
            return
        keep_alive = parser.should_keep_alive() and parser.get_http_version() != "1.0"
        size = int(headers.get(b"content-length", 0))
        post: Any = Post(keep_alive, size, self.expect_100_continue)
        earlier, self.cycle = self.cycle, post
        if earlier is None or earlier.response_complete:
            self._start_asgi_task(post, self.app)
        else:
            self.pipeline.appendleft((post, self.app))

    def respond(self, status: bytes, answer: bytes | None) -> None:
        if self._answering is None or self.transport.is_closing():
            return
        last = b"" if self._answering.keep_alive else b"connection: close\r\n"
        head = _WITH_JSON % (status, len(answer), last) if answer else _WITHOUT % last
        self.transport.writelines((head, answer or b""))
        # Whoever sends requests ahead and reads no answers is not given more.
        self._is_draining = self.flow.write_paused
        if not self._is_draining:
            self._finish()

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._is_draining:
            self._finish()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._regulate_reading()
        if self._arriving:
            self.loop.call_soon(self._serve_if_whole)

    def _parse(self, data: bytes) -> bytes:
        """Gives what has yet to be parsed."""
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            method = self.parser.get_method()
            is_websocket = self._get_upgrade() == b"websocket"
            is_owed_answer = self.cycle is not None and not self.cycle.response_complete
            if method == b"CONNECT" or (is_websocket and is_owed_answer):
                raise httptools.HttpParserError from None
            if is_websocket:
                self.handle_websocket_upgrade()
                return b""
            # Java's client and `curl --http2` offer HTTP/2, and the parser then skips the body.
            self.parser = httptools.HttpRequestParser(self)
            lines = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
            rest: bytes = data[upgrade.args[0] :]
            return b"%b %b HTTP/1.1\r\n%b\r\n%b" % (method, self.url, b"".join(lines), rest)
        return b""

    def _should_upgrade(self) -> bool:
        """So that uvicorn leaves every request that offers an upgrade to `_parse`."""
        return True

    def _start_asgi_task(self, cycle: Any, app: Any) -> None:
        """uvicorn's word that a request's turn has come."""
        if not isinstance(cycle, Post):
            app = self._access.refusal(cycle.scope["path"], dict(cycle.scope["headers"])) or app
            super()._start_asgi_task(cycle, app)
            return
        self._arriving = cycle
        if cycle.asks_leave and cycle.size <= self._access.largest:
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _serve_if_whole(self) -> None:
        if (post := self._arriving) is None or self.transport.is_closing():
            return
        if post.size > self._access.largest or len(post.body) > self._access.largest:
            self._arriving, self._answering = None, post
            self.respond(b"413 Content Too Large", self._access.too_large())
        elif not post.more_body:
            self._arriving, self._answering = None, post
            body, post.body = bytes(post.body), bytearray()
            dispatch.serve(self._access.service, self._peer, body)

    def _regulate_reading(self) -> None:
        """uvicorn would pause at the first request sent ahead, and so miss its caller's going."""
        if self.pipeline or self.flow.read_paused:
            latest = self.cycle
            is_waiting = not (latest.response_complete or latest is self._arriving)
            if len(self.pipeline) >= _MOST_AHEAD or (is_waiting and len(latest.body) > _LARGE_BODY):
                self.flow.pause_reading()
            else:
                self.flow.resume_reading()

    def _finish(self) -> None:
        post, self._answering, self._is_draining = self._answering, None, False
        if post:
            post.response_complete = True
            if not post.keep_alive:
                self.transport.close()
            self.on_response_complete()
