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

from brood_engine.core.registry import Changes
from brood_engine.core.streams import Source
from brood_engine.core.worker import Worker
from brood_engine.feed import Feed
from brood_engine.log import log
from brood_engine.output.views import whole_end
from brood_engine.rpc.peer import Peer
from brood_engine.transport.frames import FrameWriter, notifications
from brood_protocol.data import STREAMS, Stream
from brood_protocol.events import DoneEvent, Event, LineEvent
from brood_protocol.params import ALL_SESSIONS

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
        for worker in changes.born:
            for name in (worker.session, ALL_SESSIONS) if worker.watched else ():
                for subscriber in self.by_session.get(name, ()):
                    subscriber.watch(worker)
        new: dict[str, list[Event]] = {}
        for event in changes.events:
            for name in (event.session, ALL_SESSIONS):
                if name in self.by_session:
                    new.setdefault(name, []).append(self.feed.as_of_now(event))
        for session, events in new.items():
            frames = notifications(events)
            for subscriber in self.by_session[session]:
                subscriber.offer(events, frames)


class _Watched(NamedTuple):
    writer: int
    """The worker itself, or the attempt whose lines are being sent."""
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
        self._with_output: dict[int, None] = {}
        self._begun = self._stopped = False
        for name, opened in self._engine.registry.sessions.items():
            for worker in opened.live.values() if session in (name, ALL_SESSIONS) else ():
                if worker.watched:
                    writer_now = self._engine.current(worker)
                    self.watch(
                        worker, *(self._start_of_last_line(writer_now.source(s)) for s in STREAMS)
                    )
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

    def watch(self, worker: Worker, stdout: int = 0, stderr: int = 0) -> None:
        if len(self._watched) < _MOST_WATCHED:
            offsets: dict[Stream, int] = {"stdout": stdout, "stderr": stderr}
            on_activity = functools.partial(self._note_activity, worker.id)
            self._watched[worker.id] = _Watched(
                worker.last_attempt or worker.id, offsets, on_activity
            )
            on_activity()

    def schedule(self) -> None:
        if self._begun and self._peer.writable.is_set() and (self._behind or self._with_output):
            self._hub.enqueue(self)

    def send_some(self) -> None:
        if self._stopped or not self._peer.writable.is_set():
            return
        try:
            if self._behind:
                self._catch_up()
            elif self._with_output:
                self._send_lines(next(iter(self._with_output)))
        except (OSError, sqlite3.Error) as error:
            log.warning("a subscriber was cut off, and can resume from its last event: %s", error)
            self._peer.close()
        else:
            self.schedule()

    def _note_activity(self, worker: int) -> None:
        self._with_output[worker] = None
        self.schedule()

    def _unwatch(self, worker: int) -> None:
        self._with_output.pop(worker, None)
        self._engine.activity.forget(worker, self._watched.pop(worker).on_activity)

    def _start_of_last_line(self, source: Source) -> int:
        end = self._engine.outputs.read_end(source, _LONGEST_LINE)
        return source.layout.size - len(end.rpartition(b"\n")[2])

    def _follows_lines(self, event: Event) -> bool:
        """Whether a watched worker's last lines must be sent before this event."""
        return isinstance(event, DoneEvent) and event.id in self._watched

    def _catch_up(self) -> None:
        page, events = self._page, []
        if not page:
            page += self._engine.journal.events(self._session, self._cursor, _EVENTS_IN_A_TURN)
            self._behind = bool(page)
        while page and not self._follows_lines(page[0]):
            events.append(self._hub.feed.as_of_now(page.popleft()))
        if events:
            self._cursor = events[-1].seq
            self._writer.send(notifications(events))
        elif page and isinstance(page[0], DoneEvent):
            self._send_lines(page[0].id)

    def _send_lines(self, number: int) -> None:
        """Send some of a worker's lines, and arrange to be called for the rest."""
        engine, watched = self._engine, self._watched[number]
        self._with_output.pop(number, None)
        worker, writer = engine.lookup(number), engine.lookup(watched.writer)
        if worker is None or worker.output_deleted:
            self._unwatch(number)
            return
        engine.activity.listen(number, watched.on_activity)
        about = engine.clock.now().wall, worker.session, number, worker.title
        if writer and (
            lines := [
                LineEvent(*about, stream, line)
                for stream in STREAMS
                for line in self._take_lines(watched.offsets, writer, stream)
            ]
        ):
            self._writer.send(notifications(lines))
            self._with_output[number] = None
        elif worker.last_attempt not in (None, watched.writer):
            self._unwatch(number)
            self.watch(worker)
        elif worker.outcome:
            self._unwatch(number)
        elif writer:
            engine.keepers.arm(writer)

    def _take_lines(self, offsets: dict[Stream, int], writer: Worker, stream: Stream) -> list[str]:
        source = writer.source(stream)
        start, data = self._engine.outputs.read(source, offsets[stream], _LONGEST_LINE)
        may_grow = writer.outcome is None and start + len(data) == source.layout.size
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
