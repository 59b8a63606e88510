"""The core's data. The journal stores these as they are, so a rename here is a new format."""

from typing import Any, Literal

from msgspec import Struct

from brood_protocol.bodies import Body
from brood_protocol.data import Ok, Outcome, Policy, Process, Stream, Usage
from brood_protocol.process_limits import ProcessLimits

DEFAULT_POLICY = Policy(cap=64, grace=2.0, retention=86400.0, titles="optional")


class Now(Struct, frozen=True, gc=False):
    """`steady` never jumps, and is what every duration is computed from."""

    steady: float
    wall: float


def round_seconds(seconds: float) -> float:
    """As `round(seconds, 6)`, which goes by way of a string."""
    return int(seconds * 1e6 + 0.5) / 1e6 if seconds > 0 else 0.0


class Limits(Struct, frozen=True):
    """The engine's limits. `settings` gives each a flag."""

    max_workers: int = 4096
    claimed_retention: float = 3600.0
    event_retention: float = 86400.0
    max_stream: int = 1 << 30
    max_output: int = 8 << 30
    max_request: int = 16 << 20
    max_batch: int = 1000
    max_bodies: int = 100_000
    max_depth: int = 64
    max_title: int = 200
    max_meta: int = 4096


class ProcessEnv(Struct, frozen=True, omit_defaults=True):
    """Where a command runs. What is None is inherited. `environ` is `NAME=value`, NUL between."""

    cwd: bytes | None = None
    environ: bytes | None = None
    umask: int | None = None
    limits: ProcessLimits | None = None


class Plan(Struct, frozen=True, omit_defaults=True):
    """How to start a worker. A par's bodies are kept apart, in its family, and share its plan."""

    body: Body | None = None
    place: ProcessEnv | None = None
    merge: bool = False
    stdin: bool = False
    pty: tuple[int, int] | None = None
    memory: int | None = None
    resources: dict[str, float] | None = None


class Stored(Struct, frozen=True, array_like=True):
    """Where a stream's bytes are; see `keeper.spool`."""

    size: int = 0
    inline: bytes = b""
    segments: tuple[tuple[int, int], ...] = ()


class Tether(Struct, frozen=True):
    """A process. `started` tells it from a later one with the same pid."""

    pid: int
    started: str


class Fan(Struct, omit_defaults=True):
    """How far a par or first_of has got. `decider` is the body whose outcome will be its own."""

    total: int
    jobs: int
    keep_going: bool = False
    born: int = 0
    done: int = 0
    failed: int = 0
    decider: tuple[int, Outcome] | None = None


NO_OUTPUT = Stored()


class Node(Struct, omit_defaults=True, eq=False, gc=False):
    """A worker or a gather.

    Its life runs one way. `ending` is set when its body is over, `halted` when it has no more
    children to join, and `outcome` when nothing under it is alive. A `verdict` can come at any
    time before that, and overrules the ending.
    """

    id: int
    kind: Literal["process", "par", "first_of", "gather"]
    session: str
    serial: int
    """Of the session, whose name may be used again."""
    title: str
    command: str
    born: float
    started: float
    owner: int | None = None
    in_gather: bool = False
    depth: int = 1
    index: int | None = None
    meta: Any = None
    announced: bool = False
    announces: bool = False
    watched: bool = False
    has_pty: bool = False
    deadline: float | None = None
    tether: Tether | None = None
    plan: Plan | None = None
    fan: Fan | None = None

    # What its keeper has said.
    keeper: str | None = None
    host: str | None = None
    pid: int | None = None
    queued: bool = False
    busy: bool = False
    """The processes of its body are not all gone."""
    left: list[Process] | None = None
    """Not None while processes outlive the body."""
    stuck: bool = False
    """SIGKILL has failed, so nothing waits for what is left."""
    usage: Usage | None = None
    stdout: Stored = NO_OUTPUT
    stderr: Stored = NO_OUTPUT
    disk: int = 0

    ending: Outcome | None = None
    verdict: Outcome | None = None
    gentle: bool = False
    """A clean finish overrules the verdict."""
    signalled: bool = False
    abandoned: bool = False
    """Nobody will read its result, so its children's failures are left for the session's report."""
    halted: bool = False
    culprit: int | None = None
    """The joined child whose failure became its own."""
    outcome: Outcome | None = None
    elapsed: float = 0.0
    settled: float | None = None

    claimed: bool = False
    observed: bool = False
    discarded: bool = False
    cancelled: bool = False
    joined: bool = False
    named: bool = False
    """Its owner's result names it."""
    names: bool = False
    """Its own result names children."""
    expires: float | None = None
    expired: bool = False
    wiped: bool = False
    """Its output has been deleted."""
    purge: float | None = None
    """When the journal may forget it. Set once it has left memory."""
    keys: tuple[str, ...] = ()
    """The receipts that are forgotten with it."""

    @property
    def seated(self) -> bool:
        return self.outcome is None or self.left is not None

    @property
    def dead(self) -> bool:
        return self.outcome is not None and (self.left is None or self.stuck)

    @property
    def listed(self) -> bool:
        return self.seated or not (self.claimed or self.expired)

    @property
    def is_open_gather(self) -> bool:
        return self.kind == "gather" and self.ending is None

    @property
    def failed_unobserved(self) -> bool:
        return is_failure(self.outcome) and not self.observed

    def stored(self, stream: Stream) -> Stored:
        return self.stdout if stream == "stdout" else self.stderr


def is_failure(outcome: Outcome | None) -> bool:
    return outcome is not None and not isinstance(outcome, Ok)


class Receipt(Struct, frozen=True, omit_defaults=True):
    """What a keyed call did (I12). `scope` is the session in which the key is unique."""

    scope: str
    key: str
    digest: bytes
    ids: tuple[int, ...] = ()
    taken: bool = False
    """The results of `ids` were delivered to this call."""
    answer: bytes | None = None
    purge: float | None = None
    """None if it is forgotten with a node."""


class Session(Struct, omit_defaults=True, eq=False):
    name: str
    serial: int
    opened: float
    first_seq: int
    policy: Policy = DEFAULT_POLICY
    place: ProcessEnv | None = None
    tether: Tether | None = None
    closing: Literal["wait", "cancel"] | None = None
    cancelled: list[int] | None = None
    """Not None once the close has stopped what was running."""
    closers: list[Receipt] = []
    closed: float | None = None
