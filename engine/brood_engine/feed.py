"""Reading a session's events from the journal, and waiting for more (I10)."""

from brood_engine.core import rows
from brood_engine.core.registry import Changes
from brood_engine.engine import Engine
from brood_engine.notifier import Notifier
from brood_protocol.errors import InvalidParams, UnknownSession
from brood_protocol.events import DoneEvent, Event, EventPage
from brood_protocol.params import ALL_SESSIONS, DEFAULT_SESSION

PAGE = 1000


class Feed:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.new_events: Notifier[str] = Notifier()
        """Keyed by the session's name."""
        engine.after_commit.append(self._announce)

    def start(self, session: str, after: int) -> tuple[int, bool]:
        """Where to read from, and whether events before that have expired."""
        found = self.engine.journal.session(session)
        if found is None and session not in (DEFAULT_SESSION, ALL_SESSIONS):
            raise UnknownSession(f"there is no session named {session}", "open_session")
        if after > (newest := self.engine.registry.last_seq):
            raise InvalidParams(
                f"there is no event {after} to go on from, as the newest is {newest}; "
                "if the state folder was replaced, begin again from 0"
            )
        if session == ALL_SESSIONS:
            # Events expire oldest first, in all sessions alike.
            expired = self.engine.journal.last_expired_seq()
            return max(after, expired), 0 < after < expired
        if found is None:
            return after, False
        record, expired = found
        after = after or record.first_seq - 1  # a name that is used again starts afresh
        return max(after, expired), after < expired

    def page(self, session: str, after: int) -> EventPage:
        after, gap = self.start(session, after)
        events = [
            self.as_of_now(event) for event in self.engine.journal.events(session, after, PAGE)
        ]
        return EventPage(events, events[-1].seq if events else after, gap)

    def as_of_now(self, event: Event) -> Event:
        """The event as it should be delivered now."""
        if isinstance(event, DoneEvent) and not event.claimed:
            return rows.as_of_now(event, self.engine.lookup(event.id))
        return event

    def _announce(self, changes: Changes) -> None:
        if self.new_events:
            for event in changes.events:
                self.new_events.send(event.session)
                self.new_events.send(ALL_SESSIONS)
