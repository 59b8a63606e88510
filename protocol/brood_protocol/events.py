"""What a session announces. On a WebSocket, each is a notification named by its `kind`."""

from typing import Any, TypeAlias

from brood_protocol.data import Outcome, Owner, Record, Stream, Tagged, WorkerRow


class BornEvent(Tagged, frozen=True, tag="born"):
    """A worker was spawned. It may be queued."""

    seq: int
    at: float
    session: str
    id: int
    title: str
    owner: Owner
    meta: Any = None


class DoneEvent(Tagged, frozen=True, tag="done"):
    """A worker settled. `wake` is false if its ending was observed before this was delivered.

    `tail` is the last 1 KiB of a failure's output. `claimed` is true if its result is claimed.
    """

    seq: int
    at: float
    session: str
    id: int
    title: str
    owner: Owner
    elapsed: float
    outcome: Outcome
    wake: bool
    notice: str
    tail: str
    meta: Any = None
    claimed: bool = False


class ReadyEvent(Tagged, frozen=True, tag="ready"):
    """A service became ready, for the first time or after a restart."""

    seq: int
    at: float
    session: str
    id: int
    title: str
    meta: Any = None


class ReapedEvent(Tagged, frozen=True, tag="reaped"):
    """An unclaimed result expired."""

    seq: int
    at: float
    session: str
    id: int
    title: str
    outcome: Outcome


class ClosedEvent(Tagged, frozen=True, tag="closed"):
    """The session closed, with these failures unobserved."""

    seq: int
    at: float
    session: str
    unobserved: list[WorkerRow]


class LineEvent(Tagged, frozen=True, tag="line"):
    """A line from a `watch` worker. It is live only: not journaled, and without a `seq`."""

    at: float
    session: str
    id: int
    title: str
    stream: Stream
    line: str


Event: TypeAlias = BornEvent | ReadyEvent | DoneEvent | ReapedEvent | ClosedEvent


class EventPage(Record, frozen=True):
    """Pass `next` as `after` to go on. `gap` is true if some events had expired."""

    events: list[Event]
    next: int
    gap: bool


class Subscribed(Record, frozen=True):
    """Notifications follow for every event after `next`."""

    next: int
    gap: bool
