"""`GET /ws`: JSON-RPC calls that run side by side, and pushed events."""

import asyncio
from http import HTTPStatus
from typing import Any, cast

from uvicorn.server import ServerState
from websockets.datastructures import Headers
from websockets.frames import DATA_OPCODES, CloseCode, Frame, Opcode
from websockets.http11 import Request, Response
from websockets.protocol import OPEN
from websockets.server import ServerProtocol

from brood_engine.server import rpc
from brood_engine.server.door import Door, problem
from brood_engine.server.frames import frame
from brood_engine.server.subscriber import Listener

_MOST_UNANSWERED = 16384


class WebSocket(asyncio.Protocol):
    """uvicorn hands it a connection that asks for an upgrade, and repeats the request to it."""

    def __init__(self, config: object, server_state: ServerState, app_state: dict[str, Any]):
        self._door: Door = app_state["door"]
        self._connections: set[Any] = server_state.connections
        self._wire = ServerProtocol(max_size=self._door.largest)
        self._message: list[Frame] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._peer = _SocketPeer(self.transport)
        self._connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)
        self._peer.hang_up()

    def pause_writing(self) -> None:
        self._peer.has_room = False

    def resume_writing(self) -> None:
        self._peer.resume()

    def shutdown(self) -> None:
        self._wire.fail(CloseCode.SERVICE_RESTART)
        self._send_what_is_due()

    def data_received(self, data: bytes) -> None:
        self._wire.receive_data(data)
        for event in self._wire.events_received():
            if isinstance(event, Request):
                self._wire.send_response(self._respond(event))
                self._send_what_is_due()
            elif isinstance(event, Frame) and event.opcode in DATA_OPCODES and not self._peer.gone:
                self._message.append(event)
                if event.fin and not self._serve_message():
                    break
        self._send_what_is_due()

    def _respond(self, request: Request) -> Response:
        path, given = request.path.partition("?")[0], request.headers.raw_items()
        headers = {name.lower().encode(): value.encode("latin-1") for name, value in given}
        refusal = self._door.refusal(path, headers)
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
        self._peer.expect_reply()
        rpc.serve(self._door.service, self._peer, text)
        return True

    def _send_what_is_due(self) -> None:
        """What the library has to say: the handshake, a pong, or the close."""
        if due := self._wire.data_to_send():
            self._peer.send(b"".join(due))
            if self._wire.state is not OPEN or self._wire.close_sent:
                self._peer.hang_up()
                self.transport.close()


class _SocketPeer(Listener):
    """Reading pauses while too many requests are unanswered, or their replies unread."""

    def __init__(self, transport: asyncio.Transport) -> None:
        super().__init__(transport)
        self._unanswered = self._unread = 0
        self._is_paused = False
        self._gathered: list[bytes] = []

    def expect_reply(self) -> None:
        self._unanswered += 1
        self._regulate()

    def reply(self, answer: bytes | None) -> None:
        self._unanswered -= 1
        self._unread += not self.has_room
        if answer and self._unanswered:
            # The calls that one commit lets go share one write.
            if not self._gathered:
                asyncio.get_running_loop().call_soon(self.send, b"")
            self._gathered.append(frames := frame(answer))
            self.promised += len(frames)
        elif answer:
            self.send(frame(answer))
        if self._is_paused:
            self._regulate()

    def send(self, frames: bytes) -> None:
        if self._gathered:
            gathered, self._gathered = b"".join(self._gathered), []
            self.promised -= len(gathered)
            frames = gathered + frames
        if frames and not self.transport.is_closing():
            self.transport.write(frames)

    def resume(self) -> None:
        super().resume()
        self._unread = 0
        self._regulate()

    def _regulate(self) -> None:
        is_full = self._unanswered + self._unread >= _MOST_UNANSWERED
        if is_full != self._is_paused and not self.transport.is_closing():
            self._is_paused = is_full
            (self.transport.pause_reading if is_full else self.transport.resume_reading)()
