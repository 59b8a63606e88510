"""Pushing a session's events, and its watched workers' lines, down one WebSocket.

Each subscriber has its own place in the journal and in the output. One that keeps up is sent each
commit's events at once. One that reads slowly holds up nobody, costs a bounded amount of memory,
and still misses nothing.
"""

import asyncio
import functools
import sqlite3
from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from brood_engine.core.model import Node
from brood_engine.log import log
from brood_engine.output.views import whole_end
from brood_engine.rpc.feed import Feed
from brood_engine.rpc.frames import notifications
from brood_engine.rpc.peer import Peer
from brood_protocol.data import STREAMS, Stream
from brood_protocol.events import DoneEvent, Event, LineEvent

_EVENTS_IN_A_TURN = 128  # of the event loop, in which other calls wait
_LINES_IN_A_TURN = 512
_LONGEST_LINE = 1 << 16
_MOST_WATCHED = 8192


class Listener(Peer):
    """A connection that events can be pushed to."""

    def __init__(self, transport: asyncio.Transport) -> None:
        super().__init__(transport)
        self.has_room = True
        self._subscribers: dict[str, Subscriber] = {}

    @abstractmethod
    def send(self, frames: bytes) -> None:
        """Never blocks, but may clear `has_room` until `resume`."""

    def subscribe(self, feed: Feed, session: str, cursor: int) -> Callable[[], None] | None:
        """Gives the means to begin. The subscriber must first have its reply."""
        if self.gone:
            return None
        if old := self._subscribers.pop(session, None):
            old.stop()
        subscriber = self._subscribers[session] = Subscriber(feed, session, cursor, self)
        return subscriber.begin

    def resume(self) -> None:
        self.has_room = True
        for subscriber in self._subscribers.values():
            subscriber.plan_turn()

    def hang_up(self) -> None:
        super().hang_up()
        while self._subscribers:
            self._subscribers.popitem()[1].stop()


class _Watched(NamedTuple):
    offsets: dict[Stream, int]
    stir: Callable[[], None]


class Subscriber:
    def __init__(self, feed: Feed, session: str, cursor: int, listener: Listener) -> None:
        self._feed, self._engine = feed, feed.engine
        self._session, self._cursor, self._listener = session, cursor, listener
        self._page: deque[Event] = deque()
        self._behind = True
        """The journal may have events after `_cursor`."""
        self._watched: dict[int, _Watched] = {}
        self._stirred: dict[int, None] = {}
        self._begun = self._stopped = False
        roll = self._engine.registry.rolls.get(session)
        for node in roll.seats.values() if roll else ():
            if node.watched:
                self.watch(node.id, *(self._start_of_last_line(node, s) for s in STREAMS))
        feed.followers.setdefault(session, {})[self] = None

    def begin(self) -> None:
        self._begun = True
        self.plan_turn()

    def stop(self) -> None:
        self._stopped = True
        followers = self._feed.followers[self._session]
        del followers[self]
        if not followers:
            del self._feed.followers[self._session]
        for worker in list(self._watched):
            self._unwatch(worker)

    def offer(self, events: list[Event], frames: bytes) -> None:
        has_lines_first = self._watched and any(map(self._follows_lines, events))
        if self._behind or has_lines_first or not self._listener.has_room:
            self._behind = True
            self.plan_turn()
        else:
            self._cursor = events[-1].seq
            self._listener.send(frames)

    def watch(self, worker: int, stdout: int = 0, stderr: int = 0) -> None:
        if len(self._watched) < _MOST_WATCHED:
            offsets: dict[Stream, int] = {"stdout": stdout, "stderr": stderr}
            self._watched[worker] = _Watched(offsets, functools.partial(self._stir, worker))
            self._stir(worker)

    def plan_turn(self) -> None:
        if self._begun and self._listener.has_room and (self._behind or self._stirred):
            self._feed.plan_turn(self)

    def take_turn(self) -> None:
        if self._stopped or not self._listener.has_room:
            return
        try:
            if self._behind:
                self._catch_up()
            elif self._stirred:
                self._send_lines(next(iter(self._stirred)))
        except (OSError, sqlite3.Error) as error:
            log.warning("a subscriber was cut off, and can resume from its last event: %s", error)
            self._listener.close()
        else:
            self.plan_turn()

    def _stir(self, worker: int) -> None:
        self._stirred[worker] = None
        self.plan_turn()

    def _unwatch(self, worker: int) -> None:
        self._stirred.pop(worker, None)
        self._engine.activity.forget(worker, self._watched.pop(worker).stir)

    def _start_of_last_line(self, node: Node, stream: Stream) -> int:
        end = self._engine.outputs.read_end(node, stream, _LONGEST_LINE)
        return node.stored(stream).size - len(end.rpartition(b"\n")[2])

    def _follows_lines(self, event: Event) -> bool:
        return isinstance(event, DoneEvent) and event.id in self._watched

    def _catch_up(self) -> None:
        page, events = self._page, []
        if not page:
            page += self._engine.journal.events(self._session, self._cursor, _EVENTS_IN_A_TURN)
            self._behind = bool(page)
        while page and not self._follows_lines(page[0]):
            events.append(self._feed.fresh(page.popleft()))
        if events:
            self._cursor = events[-1].seq
            self._listener.send(notifications(events))
        elif page and isinstance(page[0], DoneEvent):
            self._send_lines(page[0].id)

    def _send_lines(self, worker: int) -> None:
        """Send some of its lines, and see to it that the rest are sent."""
        engine = self._engine
        self._stirred.pop(worker, None)
        node = engine.registry.lookup(worker)
        if node is None or node.wiped:
            self._unwatch(worker)
            return
        engine.activity.listen(worker, self._watched[worker].stir)
        session, title = node.session, node.title
        if lines := [
            LineEvent(session, worker, title, stream, line)
            for stream in STREAMS
            for line in self._take_lines(node, stream)
        ]:
            self._listener.send(notifications(lines))
            self._stirred[worker] = None
        elif node.outcome:
            self._unwatch(worker)
        else:
            engine.keepers.arm(node)

    def _take_lines(self, node: Node, stream: Stream) -> list[str]:
        offsets = self._watched[node.id].offsets
        start, data = self._engine.outputs.read(node, stream, offsets[stream], _LONGEST_LINE)
        may_grow = node.outcome is None and start + len(data) == node.stored(stream).size
        if b"\n" in data:
            rest = data.split(b"\n", _LINES_IN_A_TURN)[-1]
            data = data[: len(data) - len(rest)]
        elif len(data) == _LONGEST_LINE:
            data = whole_end(data)
        elif may_grow:
            data = b""
        offsets[stream] = start + len(data)
        lines = data.decode(errors="replace").removesuffix("\n").split("\n") if data else []
        return [line.removesuffix("\r") for line in lines]
