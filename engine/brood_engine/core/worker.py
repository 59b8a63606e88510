"""A worker and its states. `transitions` explains how it moves between them."""

from typing import Any, ClassVar, Literal, TypeAlias

from msgspec import Struct

from brood_engine.core.model import AT_ONCE, NO_PLAN, Plan, Schedule, Tether, is_failure, key_scope
from brood_engine.core.streams import EMPTY, Layout, Source, StreamName
from brood_protocol.data import Outcome, Process, Usage, WaitReason

Kind: TypeAlias = Literal["process", "par", "first_of", "retry", "gather"]
"""Only `process` has processes. The others own children: for `retry`, one for each attempt."""

Claim: TypeAlias = Literal["taken", "joined", "cancelled"]
"""Who claimed it: a caller or a halting owner; an owner that takes its output too; or a cancel."""


class Stop(Struct, frozen=True):
    """Why a worker was told to stop. This becomes its outcome, whatever its body then ends with."""

    reason: Outcome
    cooperative: bool = False
    """If true, a body that finishes cleanly is a partial success instead."""
    last_id: int = 0
    """The newest id at the time. A later child is a clean-up trap's, and is left to run."""


class Waiting(Struct, frozen=True, gc=False):
    reason: WaitReason
    since: float
    until: float | None = None
    """The end of the pause before a retry."""
    stop: ClassVar[None] = None


class Running(Struct, frozen=True, gc=False):
    stop: Stop | None = None


class Joining(Struct, frozen=True, gc=False):
    stop: ClassVar[None] = None


class Halting(Struct, frozen=True, gc=False):
    ending: Outcome
    stop: Stop | None = None


class Settled(Struct, frozen=True, gc=False):
    outcome: Outcome
    elapsed: float
    at: float
    stop: Stop | None = None


State: TypeAlias = Waiting | Running | Joining | Halting | Settled


class Processes(Struct, omit_defaults=True):
    """A worker's processes, from the order to start them until the last is gone."""

    started_as: int
    """The id that its keeper knows. A retried worker takes over what its last attempt left."""
    keeper: str | None = None
    signalled: bool = False
    left: list[Process] | None = None
    """None while the body runs; then the processes that outlive it."""
    stuck: bool = False
    """SIGKILL has failed, so nothing waits for what is left."""
    holds_streams: bool = False
    """With `linger`: what is left can still write to the worker's streams."""


class Fan(Struct, omit_defaults=True):
    """How far a par or first_of has got."""

    total: int
    jobs: int = 0
    keep_going: bool = False
    open: bool = False
    """More bodies may be added."""
    each: Schedule = AT_ONCE
    born: int = 0
    """How many of the bodies have become workers."""
    done: int = 0
    failed: int = 0
    listed: int = 0
    """How many of the bodies' values are in the par's own."""
    decider: tuple[int, Outcome] | None = None
    """The index and outcome of the body whose outcome will be its own."""


class Worker(Struct, eq=False, gc=False):
    """A worker or a gather, which is a worker whose body runs in a client."""

    id: int
    kind: Kind
    session: str
    session_serial: int
    title: str
    command: str
    born: float
    """When it was spawned, on the steady clock. `born_at` is the same instant on the wall clock."""
    born_at: float
    state: State
    owner: int | None = None
    in_gather: bool = False
    depth: int = 1
    index: int | None = None
    """Its position among its owner's bodies or attempts."""
    is_attempt: bool = False
    meta: Any = None
    announced: bool = False
    """Events are sent about it."""
    announces: bool = False
    """A gather whose children are announced."""
    watched: bool = False
    has_pty: bool = False
    is_service: bool = False
    shell: str | None = None
    schedule: Schedule = AT_ONCE

    # Until it settles.
    plan: Plan = NO_PLAN
    deadline: float | None = None
    tether: Tether | None = None
    lender: int | None = None
    """The ancestor in whose place it runs; see `admission`."""
    ready: bool = False
    may_change_shell: bool = False
    abandoned: bool = False
    """Nobody will read its result, so its children's failures are left for the session's report."""

    # What it has done.
    processes: Processes | None = None
    pid: int | None = None
    host: str | None = None
    cut_off: list[Process] | None = None
    """What still held its streams after it had failed, and was stopped."""
    killed: bool = False
    shell_warning: str | None = None
    sizes: tuple[tuple[int, int, int], ...] = ()
    """Its terminal's sizes: each an offset in stdout, and the rows and columns from there on."""
    fan: Fan | None = None
    attempts: int = 0
    last_attempt: int | None = None
    waited: float = 0.0
    usage: Usage | None = None
    stdout: Layout = EMPTY
    stderr: Layout = EMPTY
    value: Layout = EMPTY
    disk: int = 0
    """Bytes in its files, and in those of the children that its streams refer to."""
    has_children: bool = False
    """Its result lists children."""
    culprit: int | None = None
    """The child whose failure became its own."""

    # What has become of its result.
    claim: Claim | None = None
    observed: bool = False
    discarded: bool = False
    named: bool = False
    """Its owner's result lists it."""
    shared: bool = False
    """Its owner's streams refer to its files, so they last as long as the owner's."""
    expires: float | None = None
    expired: bool = False
    output_deleted: bool = False
    purge: float | None = None
    """When its output and keys are deleted. Set once it has left memory."""
    keys: tuple[str, ...] = ()

    @property
    def outcome(self) -> Outcome | None:
        return self.state.outcome if isinstance(self.state, Settled) else None

    @property
    def stop(self) -> Stop | None:
        return self.state.stop

    @property
    def body_is_over(self) -> bool:
        return not isinstance(self.state, (Waiting, Running))

    @property
    def has_body_processes(self) -> bool:
        return self.processes is not None and self.processes.left is None

    @property
    def holds_streams(self) -> bool:
        return self.processes is not None and self.processes.holds_streams

    @property
    def output_is_final(self) -> bool:
        return isinstance(self.state, Settled) and not self.holds_streams

    @property
    def left(self) -> list[Process] | None:
        return self.processes.left if self.processes else None

    @property
    def has_started(self) -> bool:
        """True from its admission until it settles, but not in the pause before a retry."""
        if isinstance(self.state, Waiting):
            return self.processes is not None
        return not isinstance(self.state, Settled)

    @property
    def is_live(self) -> bool:
        return self.processes is not None or not isinstance(self.state, Settled)

    @property
    def is_dead(self) -> bool:
        """It has settled, and has no process that can still be waited for."""
        return isinstance(self.state, Settled) and (self.processes is None or self.processes.stuck)

    @property
    def is_listed(self) -> bool:
        return not (self.claim or self.expired) or self.is_live

    @property
    def is_open_gather(self) -> bool:
        return self.kind == "gather" and isinstance(self.state, Running)

    @property
    def failed_unobserved(self) -> bool:
        return not self.observed and is_failure(self.outcome)

    @property
    def key_scope(self) -> str:
        return key_scope(self.session, self.session_serial)

    def layout(self, stream: StreamName) -> Layout:
        layout: Layout = getattr(self, stream)
        return layout

    def source(self, stream: StreamName) -> Source:
        return Source(self.id, stream, self.layout(stream))
