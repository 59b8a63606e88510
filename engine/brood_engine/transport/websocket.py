"""`GET /ws`: JSON-RPC calls that run side by side, and pushed events."""

import asyncio
from collections import deque
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from websockets.datastructures import Headers
from websockets.frames import DATA_OPCODES, CloseCode, Frame, Opcode
from websockets.http11 import Request, Response
from websockets.protocol import OPEN, SEND_EOF
from websockets.server import ServerProtocol

from brood_engine.rpc.blocking import BlockingCall
from brood_engine.rpc.dispatch import Exchange
from brood_engine.rpc.peer import Peer
from brood_engine.transport.access import JOURNAL_HEADER, Access, problem
from brood_engine.transport.frames import FrameWriter, frame
from brood_engine.transport.subscriptions import Subscriber, Subscriptions
from brood_protocol.errors import Timeout

_MOST_UNANSWERED = 16384
_MOST_IN_A_TURN = 1024  # of the event loop


class WebSocket(Peer, asyncio.Protocol):
    """The class for uvicorn's `ws` option. uvicorn hands it the connection and the handshake.

    It does not go through ASGI, which could not tell a subscriber that is behind without blocking.
    """

    def __init__(self, app_state: dict[str, Any], **_: object) -> None:
        self._access: Access = app_state["access"]
        self._subscriptions: Subscriptions = app_state["subscriptions"]
        self._service = self._access.service
        self._loop = self._service.engine.loop
        self._http: Peer = app_state["http"].peer
        self._service.peers.discard(self._http)
        self._wire = ServerProtocol(max_size=self._access.largest)
        self._fragments: list[Frame] = []
        self._inbox: deque[bytes] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._subscribers: dict[str, Subscriber] = {}
        self._is_paused = self._is_scheduled = self._answered_during_shutdown = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        Peer.__init__(self, self._http.transport)  # uvicorn gives a wrapper of it
        self._writer = FrameWriter(self.transport)
        self._service.peers.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._service.peers.discard(self)
        self.hang_up()

    def eof_received(self) -> None:
        self.hang_up()

    def pause_writing(self) -> None:
        if not self.gone:
            self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()
        for subscriber in self._subscribers.values():
            subscriber.schedule()

    def data_received(self, data: bytes) -> None:
        was_closing = self._wire.close_sent is not None
        self._wire.receive_data(data)
        if self._wire.close_sent:
            self.hang_up()
        for event in self._wire.events_received():
            if isinstance(event, Request):
                self._wire.send_response(self._handshake(event))
                break  # no message may be served after a handshake that was refused
            if isinstance(event, Frame) and event.opcode in DATA_OPCODES and not was_closing:
                self._fragments.append(event)
                if event.fin and not self._queue_message():
                    break
        self._begin_calls()
        self._send_control_frames()

    def subscribe(self, session: str, after: int) -> Callable[[], None] | None:
        if self.gone:
            return None
        if old := self._subscribers.pop(session, None):
            old.stop()
        subscriber = Subscriber(self._subscriptions, session, after, self, self._writer)
        self._subscribers[session] = subscriber
        return subscriber.begin

    def withdraw(self, request: object, caller: BlockingCall) -> None:
        for call in list(self.calls):
            if call.request == request and call is not caller:
                call.interrupt(Timeout("the wait was withdrawn; call again to go on with it"))

    def hang_up(self) -> None:
        super().hang_up()
        while self._subscribers:
            self._subscribers.popitem()[1].stop()

    def shut_down(self) -> None:
        self.hang_up()
        if self._answered_during_shutdown and self._wire.state is OPEN:
            # Wait for the client's close frame. Some drop the last reply if they cannot send one.
            self._wire.send_close(CloseCode.SERVICE_RESTART)
        else:
            self._wire.fail(CloseCode.SERVICE_RESTART)
        self._send_control_frames()

    def _handshake(self, request: Request) -> Response:
        path, given = request.path.partition("?")[0], request.headers.raw_items()
        headers = {name.lower().encode(): value.encode("latin-1") for name, value in given}
        refusal = self._access.refusal(path, headers)
        if refusal is None and path == "/ws":
            response = self._wire.accept(request)
        else:
            refusal = refusal or problem(404, "the WebSocket is at /ws")
            status, fields = HTTPStatus(refusal.status_code), Headers(refusal.headers)
            fields["Connection"] = "close"
            response = Response(status, status.phrase, fields, bytes(refusal.body))
        response.headers[JOURNAL_HEADER.decode()] = self._access.journal.decode()
        return response

    def _queue_message(self) -> bool:
        """Put a complete message in the inbox. False if it is a text message that is not UTF-8."""
        parts, self._fragments = self._fragments, []
        text = b"".join([part.data for part in parts])
        if not text.isascii() and parts[0].opcode is Opcode.TEXT:
            try:
                text.decode()
            except UnicodeDecodeError:
                self._wire.fail(CloseCode.INVALID_DATA, "a text message must be UTF-8")
                return False
        self._inbox.append(text)
        return True

    def _begin_calls(self) -> None:
        """While too many calls are unanswered, messages wait in the inbox and no more are read."""
        self._is_scheduled = False
        most = min(self.unanswered + _MOST_IN_A_TURN, _MOST_UNANSWERED)
        while self._inbox and self.unanswered < most:
            exchange = Exchange(self._service, self, self._inbox.popleft())
            self._tasks.add(task := self._loop.create_task(self._answer(exchange)))
            task.add_done_callback(self._tasks.discard)
        if bool(self._inbox) != self._is_paused and not self.transport.is_closing():
            self._is_paused = not self._is_paused
            (self.transport.pause_reading if self._is_paused else self.transport.resume_reading)()
        self._schedule_inbox()

    def _schedule_inbox(self) -> None:
        if self._inbox and self.unanswered < _MOST_UNANSWERED and not self._is_scheduled:
            self._is_scheduled = True
            self._loop.call_soon(self._begin_calls)

    async def _answer(self, exchange: Exchange) -> None:
        if reply := await exchange.reply:
            (self._writer.send_soon if self.unanswered > 1 else self._writer.send)(frame(reply))
        exchange.close()
        self._answered_during_shutdown = self._service.shutting_down.is_set()
        self._schedule_inbox()

    def _send_control_frames(self) -> None:
        """Send what the library has to say: the handshake, a pong, or the close."""
        if due := self._wire.data_to_send():
            self._writer.send(b"".join(due))
            if due[-1] == SEND_EOF:
                self.close()
