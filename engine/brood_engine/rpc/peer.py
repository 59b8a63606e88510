"""A connection, as the calls that came by it see it."""

import asyncio
import time
from collections.abc import Callable

from brood_engine.rpc.blocking import BlockingCall
from brood_protocol.errors import MethodNotFound, Timeout

MOST_UNREAD = 80 << 20  # more than `Call.allow` lets views of output add up to
_TIME_SLICE = 0.01
_NEEDS_WEBSOCKET = "this works only on the WebSocket at /ws; over HTTP, call events"


class Peer:
    def __init__(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.calls: dict[BlockingCall, None] = {}
        self.gone = False
        self.unanswered = 0
        """Calls received and not yet answered, including those that have not begun."""
        self.reserved = 0
        """Bytes of output and replies that its calls hold, and have not given to the transport."""
        self.writable = asyncio.Event()
        self.writable.set()
        self._queue = asyncio.Lock()
        self._slice_ends: float | None = None

    def unsent(self) -> int:
        return self.reserved + self.transport.get_write_buffer_size()

    async def take_turn(self) -> None:
        """Return when the next call may begin. Calls begin in the order in which they ask.

        They wait while the client leaves too much unread. After a burst of them has used a time
        slice, they begin one in each turn of the event loop, so that other clients are served.
        """
        if self.unanswered == 1 and self.writable.is_set():
            return
        async with self._queue:
            if self.unsent() >= MOST_UNREAD:
                await self.writable.wait()
            if self._slice_ends is None:
                self._slice_ends = time.monotonic() + _TIME_SLICE
                asyncio.get_running_loop().call_soon(self._end_slice)
            elif time.monotonic() > self._slice_ends:
                await asyncio.sleep(0)

    def _end_slice(self) -> None:
        self._slice_ends = None

    def subscribe(self, session: str, after: int) -> Callable[[], None] | None:
        """Push the session's events here. Call the result once the reply has been sent."""
        raise MethodNotFound(_NEEDS_WEBSOCKET)

    def withdraw(self, request: object, caller: BlockingCall) -> None:
        """End the waits that have this JSON-RPC id."""
        raise MethodNotFound(_NEEDS_WEBSOCKET)

    def shut_down(self) -> None:
        """Close the connection because the engine is stopping or restarting."""
        self.close()

    def close(self) -> None:
        self.hang_up()  # `connection_lost` comes only once the client has read everything
        self.transport.close()

    def hang_up(self) -> None:
        """The client has gone, so its calls must stop waiting and claim nothing."""
        self.gone = True
        self.writable.set()
        for call in list(self.calls):
            call.interrupt(Timeout("the connection was lost"))
