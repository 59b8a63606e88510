"""Pushing a session's events, and its watched workers' lines, down one WebSocket.

Each subscriber has its own position in the journal and in the output. One that keeps up is sent
each commit's events at once. One that reads slowly catches up from the journal later, so it delays
nobody, costs a bounded amount of memory, and misses nothing.
"""

from __future__ import annotations

import functools
import sqlite3
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from brood_engine.core.model import Node
from brood_engine.core.registry import Changes
from brood_engine.feed import Feed
from brood_engine.log import log
from brood_engine.output.views import whole_end
from brood_engine.rpc.peer import Peer
from brood_engine.transport.frames import FrameWriter, notifications
from brood_protocol.data import STREAMS, Stream
from brood_protocol.events import DoneEvent, Event, LineEvent

_EVENTS_IN_A_TURN = 128  # of the event loop, during which other calls wait
_LINES_IN_A_TURN = 512
_LONGEST_LINE = 1 << 16
_MOST_WATCHED = 8192


class Subscriptions:
    """All subscribers. Those that are behind catch up one at a time, between other work."""

    def __init__(self, feed: Feed) -> None:
        self.feed = feed
        self.by_session: dict[str, dict[Subscriber, None]] = {}
        self._queue: dict[Subscriber, None] = {}
        feed.engine.after_commit.append(self._publish)

    def enqueue(self, subscriber: Subscriber) -> None:
        if not self._queue:
            self.feed.engine.loop.call_soon(self._serve_next)
        self._queue[subscriber] = None

    def _serve_next(self) -> None:
        subscriber = next(iter(self._queue))
        del self._queue[subscriber]
        if self._queue:
            self.feed.engine.loop.call_soon(self._serve_next)
        subscriber.send_some()

    def _publish(self, changes: Changes) -> None:
        if not self.by_session:
            return
        for node in changes.born:
            if node.watched:
                for subscriber in self.by_session.get(node.session, ()):
                    subscriber.watch(node.id)
        new: dict[str, list[Event]] = {}
        for event in changes.events:
            if event.session in self.by_session:
                new.setdefault(event.session, []).append(self.feed.fresh(event))
        for session, events in new.items():
            frames = notifications(events)
            for subscriber in self.by_session[session]:
                subscriber.offer(events, frames)


class _Watched(NamedTuple):
    offsets: dict[Stream, int]
    on_activity: Callable[[], None]


class Subscriber:
    def __init__(
        self, hub: Subscriptions, session: str, cursor: int, peer: Peer, writer: FrameWriter
    ) -> None:
        self._hub, self._engine = hub, hub.feed.engine
        self._session, self._cursor, self._peer, self._writer = session, cursor, peer, writer
        self._page: deque[Event] = deque()
        self._behind = True
        """The journal may have events after `_cursor`."""
        self._watched: dict[int, _Watched] = {}
        self._with_news: dict[int, None] = {}
        self._begun = self._stopped = False
        roll = self._engine.registry.rolls.get(session)
        for node in roll.seats.values() if roll else ():
            if node.watched:
                self.watch(node.id, *(self._start_of_last_line(node, s) for s in STREAMS))
        hub.by_session.setdefault(session, {})[self] = None

    def begin(self) -> None:
        self._begun = True
        self.schedule()

    def stop(self) -> None:
        self._stopped = True
        others = self._hub.by_session[self._session]
        del others[self]
        if not others:
            del self._hub.by_session[self._session]
        for worker in list(self._watched):
            self._unwatch(worker)

    def offer(self, events: list[Event], frames: bytes) -> None:
        """Take a commit's events, which `frames` holds encoded."""
        has_lines_first = self._watched and any(map(self._follows_lines, events))
        if self._behind or has_lines_first or not self._peer.writable.is_set():
            self._behind = True
            self.schedule()
        else:
            self._cursor = events[-1].seq
            self._writer.send(frames)

    def watch(self, worker: int, stdout: int = 0, stderr: int = 0) -> None:
        if len(self._watched) < _MOST_WATCHED:
            offsets: dict[Stream, int] = {"stdout": stdout, "stderr": stderr}
            self._watched[worker] = _Watched(
                offsets, functools.partial(self._note_activity, worker)
            )
            self._note_activity(worker)

    def schedule(self) -> None:
        if self._begun and self._peer.writable.is_set() and (self._behind or self._with_news):
            self._hub.enqueue(self)

    def send_some(self) -> None:
        if self._stopped or not self._peer.writable.is_set():
            return
        try:
            if self._behind:
                self._catch_up()
            elif self._with_news:
                self._send_lines(next(iter(self._with_news)))
        except (OSError, sqlite3.Error) as error:
            log.warning("a subscriber was cut off, and can resume from its last event: %s", error)
            self._peer.close()
        else:
            self.schedule()

    def _note_activity(self, worker: int) -> None:
        self._with_news[worker] = None
        self.schedule()

    def _unwatch(self, worker: int) -> None:
        self._with_news.pop(worker, None)
        self._engine.activity.forget(worker, self._watched.pop(worker).on_activity)

    def _start_of_last_line(self, node: Node, stream: Stream) -> int:
        end = self._engine.outputs.read_end(node, stream, _LONGEST_LINE)
        return node.stored(stream).size - len(end.rpartition(b"\n")[2])

    def _follows_lines(self, event: Event) -> bool:
        """Whether a watched worker's last lines must be sent before this event."""
        return isinstance(event, DoneEvent) and event.id in self._watched

    def _catch_up(self) -> None:
        page, events = self._page, []
        if not page:
            page += self._engine.journal.events(self._session, self._cursor, _EVENTS_IN_A_TURN)
            self._behind = bool(page)
        while page and not self._follows_lines(page[0]):
            events.append(self._hub.feed.fresh(page.popleft()))
        if events:
            self._cursor = events[-1].seq
            self._writer.send(notifications(events))
        elif page and isinstance(page[0], DoneEvent):
            self._send_lines(page[0].id)

    def _send_lines(self, worker: int) -> None:
        """Send some of a worker's lines, and arrange to be called for the rest."""
        engine = self._engine
        self._with_news.pop(worker, None)
        node = engine.registry.lookup(worker)
        if node is None or node.wiped:
            self._unwatch(worker)
            return
        engine.activity.listen(worker, self._watched[worker].on_activity)
        session, title = node.session, node.title
        if lines := [
            LineEvent(session, worker, title, stream, line)
            for stream in STREAMS
            for line in self._take_lines(node, stream)
        ]:
            self._writer.send(notifications(lines))
            self._with_news[worker] = None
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
