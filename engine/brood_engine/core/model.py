"""Limits, plans, sessions and the core's other plain data."""

from typing import Literal

from msgspec import Struct

from brood_protocol.bodies import Body
from brood_protocol.data import Err, Ok, Outcome, Policy, Stopped
from brood_protocol.params import DEFAULT_SESSION, EnvParams, Service
from brood_protocol.process_limits import ProcessLimits

DEFAULT_POLICY = Policy(cap=64, grace=2.0, retention=86400.0, titles="optional")
CLOSED = Stopped("session_closed")


class Now(Struct, frozen=True, gc=False):
    """An instant on two clocks. `steady` never jumps, so every duration is computed from it."""

    steady: float
    wall: float


def round_seconds(seconds: float) -> float:
    """Like `round(seconds, 6)`, which is slower because it converts to a string."""
    return int(seconds * 1e6 + 0.5) / 1e6 if seconds > 0 else 0.0


def is_failure(outcome: Outcome | None) -> bool:
    return outcome is not None and not isinstance(outcome, Ok)


def is_cancellation(outcome: Outcome | None) -> bool:
    return isinstance(outcome, Err) and outcome.error.reason == "cancelled"


class Limits(Struct, frozen=True):
    """The engine's limits. `settings` gives each a flag."""

    max_workers: int = 4096
    max_queued: int = 100_000
    max_sessions: int = 10_000
    claimed_retention: float = 86400.0
    event_retention: float = 86400.0
    history_retention: float = 30 * 86400.0
    max_history: int = 1_000_000
    max_stream: int = 1 << 30
    max_output: int = 8 << 30
    max_request: int = 16 << 20
    max_batch: int = 1000
    max_bodies: int = 100_000
    max_depth: int = 64
    max_title: int = 200
    max_meta: int = 4096


class ProcessEnv(Struct, frozen=True, omit_defaults=True):
    """What a process inherits. A field that is None comes from the owner, session or engine."""

    cwd: bytes | None = None
    environ: bytes | None = None
    """`NAME=value` entries, with NUL between them."""
    umask: int | None = None
    limits: ProcessLimits | None = None


class Schedule(Struct, frozen=True, omit_defaults=True):
    """When a worker may start, and how often. A par has one for each of its bodies too."""

    pool: str | None = None
    priority: int = 0
    after: tuple[int, ...] = ()
    retries: int = 0
    time_limit: float | None = None


AT_ONCE = Schedule()


class ShellState(Struct, frozen=True, omit_defaults=True):
    """What the commands of a shell have left."""

    env: ProcessEnv
    """Its directory and umask, and the environment with which it began."""
    settings: dict[str, bytes] = {}
    """Lines of bash that restore what has changed since, under keys such as `variable PATH`."""

    @property
    def directory(self) -> str:
        return (self.env.cwd or b"/").decode(errors="backslashreplace")

    @property
    def size(self) -> int:
        return len(self.env.environ or b"") + sum(map(len, self.settings.values()))


class ShellCall(Struct, frozen=True, omit_defaults=True):
    """How a command uses its shell."""

    name: str
    own: EnvParams | None = None
    """The call's directory and variables, which hold for this command only."""
    login: bool = False
    pinned: ShellState | None = None
    """The state that its first attempt started from, which the later attempts reuse."""


class Plan(Struct, frozen=True, omit_defaults=True):
    """How to start a worker. The bodies of a par or first_of are in its `Family` instead."""

    body: Body | None = None
    env: ProcessEnv | None = None
    merge: bool = False
    stdin: bool = False
    pty: tuple[int, int] | None = None
    memory: int | None = None
    resources: dict[str, float] | None = None
    service: Service | None = None
    shell: ShellCall | None = None
    linger: float | None = None


NO_PLAN = Plan()


class Tether(Struct, frozen=True):
    """A process. `started` distinguishes it from a later one with the same pid."""

    pid: int
    started: str


class IdempotencyRecord(Struct, frozen=True, omit_defaults=True):
    """What a call with a key did (I12). The key is unique within `scope`."""

    scope: str
    key: str
    digest: bytes
    ids: tuple[int, ...] = ()
    taken: bool = False
    """The results of `ids` were delivered to this call."""
    answer: bytes | None = None
    purge: float | None = None
    """When to forget it. None if it is forgotten with a worker's output."""
    cwd: bytes | None = None
    """The caller's directory, if the call starts something there."""


def key_scope(session: str, serial: int) -> str:
    """A reopened session starts with no keys, except `default`, which any spawn reopens."""
    return session if session == DEFAULT_SESSION else str(serial)


class Session(Struct, omit_defaults=True, eq=False):
    name: str
    serial: int
    """Distinguishes it from other sessions that had the same name."""
    opened: float
    first_seq: int
    policy: Policy = DEFAULT_POLICY
    env: ProcessEnv | None = None
    tether: Tether | None = None
    closing: Literal["wait", "cancel"] | None = None
    cancelled: list[int] | None = None
    """Not None once the close has stopped what was running."""
    closers: list[IdempotencyRecord] = []
    closed: float | None = None

    @property
    def key_scope(self) -> str:
        return key_scope(self.name, self.serial)
