"""`GET /ws`: JSON-RPC calls that run side by side, and pushed events."""

import asyncio
from collections import deque
from http import HTTPStatus
from typing import Any, cast

from uvicorn.server import ServerState
from websockets.datastructures import Headers
from websockets.frames import DATA_OPCODES, CloseCode, Frame, Opcode
from websockets.http11 import Request, Response
from websockets.protocol import OPEN, SEND_EOF
from websockets.server import ServerProtocol

from brood_engine.rpc import dispatch
from brood_engine.rpc.frames import frame
from brood_engine.rpc.service import Service
from brood_engine.rpc.subscriber import Listener
from brood_engine.transport.access import Access, problem

_MOST_UNANSWERED = 16384
_MOST_UNREAD = 80 << 20  # more than views of output add up to; see `Call.allow`


class WebSocket(asyncio.Protocol):
    """uvicorn hands it a connection that asks for an upgrade, and repeats the request to it."""

    def __init__(self, config: object, server_state: ServerState, app_state: dict[str, Any]):
        self._access: Access = app_state["access"]
        self._connections: set[Any] = server_state.connections
        self._wire = ServerProtocol(max_size=self._access.largest)
        self._message: list[Frame] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._peer = _SocketPeer(self.transport, self._access.service)
        self._connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)
        self._peer.hang_up()

    def eof_received(self) -> None:
        self._peer.hang_up()

    def pause_writing(self) -> None:
        self._peer.has_room = False

    def resume_writing(self) -> None:
        self._peer.resume()

    def shutdown(self) -> None:
        self._peer.hang_up()
        if self._peer.had_last_answer and self._wire.state is OPEN:
            # Wait for its close. A client that cannot send one may drop what came just before ours.
            self._wire.send_close(CloseCode.SERVICE_RESTART)
        else:
            self._wire.fail(CloseCode.SERVICE_RESTART)
        self._send_what_is_due()

    def data_received(self, data: bytes) -> None:
        is_closing = self._wire.close_sent is not None
        self._wire.receive_data(data)
        if self._wire.close_sent:  # first, so that a wait that came with the close claims nothing
            self._peer.hang_up()
        for event in self._wire.events_received():
            if isinstance(event, Request):
                self._wire.send_response(self._respond(event))
                break  # nothing follows it, and if it was refused nothing may
            if isinstance(event, Frame) and event.opcode in DATA_OPCODES and not is_closing:
                self._message.append(event)
                if event.fin and not self._serve_message():
                    break
        self._send_what_is_due()

    def _respond(self, request: Request) -> Response:
        path, given = request.path.partition("?")[0], request.headers.raw_items()
        headers = {name.lower().encode(): value.encode("latin-1") for name, value in given}
        refusal = self._access.refusal(path, headers)
        if refusal is None and path == "/ws":
            return self._wire.accept(request)
        refusal = refusal or problem(404, "the WebSocket is at /ws")
        status, body = HTTPStatus(refusal.status_code), bytes(refusal.body)
        return Response(status, status.phrase, Headers(refusal.headers, Connection="close"), body)

    def _serve_message(self) -> bool:
        """False if it breaks the WebSocket's rules."""
        parts, self._message = self._message, []
        text = b"".join([part.data for part in parts])
        if not text.isascii() and parts[0].opcode is Opcode.TEXT:
            try:
                text.decode()
            except UnicodeDecodeError:
                self._wire.fail(CloseCode.INVALID_DATA, "a text message must be UTF-8")
                return False
        self._peer.take(text)
        return True

    def _send_what_is_due(self) -> None:
        """What the library has to say: the handshake, a pong, or the close."""
        if due := self._wire.data_to_send():
            self._peer.send(b"".join(due))
            if due[-1] == SEND_EOF:
                self._peer.close()


class _SocketPeer(Listener):
    """Its requests wait, and no more are read, while too many are unanswered or too much unread."""

    def __init__(self, transport: asyncio.Transport, service: Service) -> None:
        super().__init__(transport)
        self._service, self._loop = service, service.engine.loop
        self.had_last_answer = False
        """It was answered while the engine was going."""
        self._inbox: deque[bytes] = deque()
        self._unanswered = 0
        self._is_paused = False
        self._gathered: list[bytes] = []

    def take(self, text: bytes) -> None:
        self._inbox.append(text)
        self._serve_inbox()

    def reply(self, answer: bytes | None) -> None:
        self._unanswered -= 1
        self.had_last_answer = self._service.leaving.is_set()
        if answer and self._unanswered:
            # The calls that one commit lets go share one write.
            if not self._gathered:
                self._loop.call_soon(self._send_gathered)
            self._gathered.append(frames := frame(answer))
            self.promised += len(frames)
        elif answer:
            self.send(frame(answer))
        if self._is_paused:
            self._loop.call_soon(self._serve_inbox)

    def send(self, frames: bytes) -> None:
        if self._gathered:
            gathered, self._gathered = b"".join(self._gathered), []
            self.promised -= len(gathered)
            frames = gathered + frames
        if frames and not self.transport.is_closing():
            self.transport.write(frames)

    def resume(self) -> None:
        super().resume()
        self._loop.call_soon(self._serve_inbox)

    def _send_gathered(self) -> None:
        self.send(b"")
        self._serve_inbox()

    def _serve_inbox(self) -> None:
        while self._inbox and self._unanswered < _MOST_UNANSWERED and self.unsent() < _MOST_UNREAD:
            self._unanswered += 1
            dispatch.serve(self._service, self, self._inbox.popleft())
        if bool(self._inbox) != self._is_paused and not self.transport.is_closing():
            self._is_paused = not self._is_paused
            (self.transport.pause_reading if self._is_paused else self.transport.resume_reading)()
