"""Events on their way out (I10): from the journal to callers, from commits to subscribers."""

from typing import Protocol

from brood_engine.core import rows
from brood_engine.core.registry import Changes
from brood_engine.engine import Engine
from brood_engine.notifier import Notifier
from brood_engine.rpc.frames import notifications
from brood_protocol.errors import UnknownSession
from brood_protocol.events import DoneEvent, Event, EventPage
from brood_protocol.params import DEFAULT_SESSION

PAGE = 1000


class Follower(Protocol):
    def offer(self, events: list[Event], frames: bytes) -> None:
        """A commit's events, and the same as they are sent. Never blocks."""

    def watch(self, worker: int) -> None:
        """A `watch` worker was born."""

    def take_turn(self) -> None:
        """Send a little of what it has fallen behind with."""


class Feed:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.news: Notifier[str] = Notifier()
        self.followers: dict[str, dict[Follower, None]] = {}
        self._waiting: dict[Follower, None] = {}
        engine.after_commit.append(self._publish)

    def start(self, session: str, after: int) -> tuple[int, bool]:
        """Where to read from, and whether events before that have expired."""
        found = self.engine.journal.session(session)
        if found is None and session != DEFAULT_SESSION:
            raise UnknownSession(
                f"there is no session named {session}; session.open opens one, "
                "and sessions lists them"
            )
        if after > self.engine.registry.last_seq:  # it is from another journal
            return self.start(session, 0)[0], True
        if found is None:
            return after, False
        record, expired = found
        after = after or record.first_seq - 1  # a name that is used again starts afresh
        return max(after, expired), after < expired

    def page(self, session: str, after: int) -> EventPage:
        after, gap = self.start(session, after)
        events = [self.fresh(event) for event in self.engine.journal.events(session, after, PAGE)]
        return EventPage(events, events[-1].seq if events else after, gap)

    def fresh(self, event: Event) -> Event:
        """The event as it should be delivered now."""
        if isinstance(event, DoneEvent) and rows.can_change(event):
            return rows.as_of_now(event, self.engine.registry.lookup(event.id))
        return event

    def plan_turn(self, follower: Follower) -> None:
        """One follower has a turn in each of the event loop's, so that calls are not held up."""
        if not self._waiting:
            self.engine.loop.call_soon(self._give_turn)
        self._waiting[follower] = None

    def _give_turn(self) -> None:
        follower = next(iter(self._waiting))
        del self._waiting[follower]
        if self._waiting:
            self.engine.loop.call_soon(self._give_turn)
        follower.take_turn()

    def _publish(self, changes: Changes) -> None:
        if not (self.followers or self.news):
            return
        for node in changes.born:
            if node.watched:
                for follower in self.followers.get(node.session, ()):
                    follower.watch(node.id)
        by_session: dict[str, list[Event]] = {}
        for event in changes.events:
            self.news.send(event.session)
            if event.session in self.followers:
                by_session.setdefault(event.session, []).append(self.fresh(event))
        for session, events in by_session.items():
            frames = notifications(events)
            for follower in self.followers[session]:
                follower.offer(events, frames)
