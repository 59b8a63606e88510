"""What the engine answers with. Durations are seconds; instants are Unix seconds."""

from typing import Any, Literal, TypeAlias

from msgspec import Struct


class Record(Struct, frozen=True, omit_defaults=True):
    """Plain data. A field with a default is left out of the JSON while it has that value."""

    def __getitem__(self, field: str) -> Any:
        """`row["id"]` is `row.id`, so that code written for the JSON reads these too."""
        try:
            return getattr(self, field)
        except AttributeError:
            raise KeyError(field) from None


class Tagged(Record, frozen=True, tag_field="kind"):
    """One case of a union, named by `kind`."""

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


Reason: TypeAlias = Literal[
    "status",
    "signal",
    "spawn",
    "exception",
    "cancelled",
    "timed_out",
    "out_of_memory",
    "dependency",
    "service_ended",
]
WaitReason: TypeAlias = Literal["pool", "after", "retry", "cluster", "cap"]
StopCause: TypeAlias = Literal["session_closed", "engine_stopped"]
Stream: TypeAlias = Literal["stdout", "stderr"]
Titles: TypeAlias = Literal["optional", "required"]

STREAMS: tuple[Stream, Stream] = ("stdout", "stderr")


class Error(Record, frozen=True):
    """A failure. `worker` and `command` say where it arose, also when an owner passes it on.

    For `dependency` they name the worker that did not succeed. `by` says who cancelled it.
    `exit_status` is a service's own, which can be 0 although `status` never is.
    """

    reason: Reason
    status: int
    message: str
    worker: int
    command: str
    signal: str | None = None
    type: str | None = None
    traceback: str | None = None
    by: str | None = None
    exit_status: int | None = None


class Ok(Tagged, frozen=True, tag="ok"):
    """A command's value is null, a par's a list. `partial`: it finished early when asked to.

    A value that is too large for the reply is left out, and `omitted` gives its size in bytes.
    """

    value: Any = None
    partial: bool = False
    omitted: int = 0


class Err(Tagged, frozen=True, tag="err"):
    """The body failed, or was cancelled or timed out."""

    error: Error


class Exited(Tagged, frozen=True, tag="exited"):
    """A Python body called `sys.exit` with a status other than 0.

    When an owner passes it on, `worker` and `command` say where it arose.
    """

    status: int
    worker: int | None = None
    command: str | None = None


class Stopped(Tagged, frozen=True, tag="stopped"):
    """The engine's stop, or its session's close, ended it."""

    cause: StopCause


class Panic(Tagged, frozen=True, tag="panic"):
    """Its fate is unknown: the keeper was killed, the machine rebooted or the node was lost."""

    message: str


Outcome: TypeAlias = Ok | Err | Exited | Stopped | Panic


class Output(Record, frozen=True):
    """One stream of `size` bytes. Past `limit`, the head is in `data` and the end in `tail`.

    `omitted` counts the bytes between them, and `dropped` those that are no longer stored.
    """

    data: str
    size: int
    omitted: int
    tail: str
    dropped: int = 0


class Process(Record, frozen=True):
    """A live process of a worker."""

    pid: int
    command: str


class Usage(Record, frozen=True):
    """CPU seconds of the tree and its joined children, and their largest process's peak bytes."""

    cpu: float
    max_rss: int


class Stats(Record, frozen=True):
    """What a live worker and all under it use: CPU seconds so far, and resident bytes now.

    `ports` are the TCP ports on which they listen. A field is null if it could not be measured.
    """

    id: int
    cpu: float | None
    memory: int | None
    processes: int | None
    ports: list[int] | None


class Child(Record, frozen=True):
    """How a child, or a race's loser, ended. `index` is its position among a par's bodies."""

    id: int
    title: str
    outcome: Outcome
    index: int | None = None


class Result(Record, frozen=True):
    """A settled worker's output and ending.

    `cut_off` lists the processes that still held its streams long after it had failed. They were
    stopped, so the output may lack their last lines. `killed`, `cwd` and `shell_warning` are as in
    its row.
    """

    id: int
    title: str
    elapsed: float
    stdout: Output
    stderr: Output
    outcome: Outcome
    waited: float
    usage: Usage | None = None
    left: list[Process] | None = None
    children: list[Child] | None = None
    cut_off: list[Process] | None = None
    attempts: int = 0
    cwd: str | None = None
    shell_warning: str | None = None
    killed: bool = False


class Pending(Tagged, frozen=True, tag="pending"):
    """The output so far. `lingering`: the command has exited, and these hold its streams open."""

    id: int
    elapsed: float
    stdout: Output
    stderr: Output
    lingering: list[Process] | None = None


class Settled(Tagged, frozen=True, tag="settled"):
    """A result that is there to be claimed."""

    id: int
    elapsed: float
    stdout: Output
    stderr: Output
    outcome: Outcome


Sample: TypeAlias = Pending | Settled


class SessionOwner(Tagged, frozen=True, tag="session"):
    """The session itself."""


class WorkerOwner(Tagged, frozen=True, tag="worker"):
    """The worker in which it was spawned."""

    id: int


class GatherOwner(Tagged, frozen=True, tag="gather"):
    """The gather in which it was spawned."""

    id: int


Owner: TypeAlias = SessionOwner | WorkerOwner | GatherOwner


class Queued(Tagged, frozen=True, tag="queued"):
    """It has not started, or its next attempt has not.

    It waits for a place in its `pool`, for the workers in `after`, for the pause before a `retry`,
    for room on the `cluster`, or for its session to be under its `cap`.
    """

    waiting: WaitReason


class Running(Tagged, frozen=True, tag="running"):
    """Its body runs, or it is collecting its children."""


class Stopping(Tagged, frozen=True, tag="stopping"):
    """It was told to stop, and something of it is still alive."""


class Done(Tagged, frozen=True, tag="done"):
    """It has settled."""

    outcome: Outcome


State: TypeAlias = Queued | Running | Stopping | Done


class Progress(Record, frozen=True):
    """How many of a par's bodies have settled, and how many of those failed."""

    done: int
    failed: int
    total: int


class TerminalSize(Record, frozen=True):
    """The size of a worker's terminal, as it is now."""

    rows: int
    cols: int


class WorkerRow(Record, frozen=True):
    """The one description of a worker. Its outcome carries no value.

    `started` is when it was spawned. `elapsed` counts from then, and includes the time it `waited`.
    `attempts` counts those of a worker with `retries`; each is a child, with its `attempt` number.
    `cwd` is where its `shell` is now, and `shell_warning` says which of its changes were not kept.
    `killed`: it was told to stop, and was still running when the grace ended.
    """

    id: int
    session: str
    title: str
    command: str
    owner: Owner
    state: State
    started: float
    elapsed: float
    claimed: bool
    observed: bool
    discarded: bool
    waited: float
    pid: int | None = None
    meta: Any = None
    left: list[Process] | None = None
    settled: float | None = None
    retention_left: float | None = None
    usage: Usage | None = None
    progress: Progress | None = None
    pty: bool = False
    node: str | None = None
    terminal: TerminalSize | None = None
    pool: str | None = None
    priority: int = 0
    after: list[int] | None = None
    attempts: int = 0
    attempt: int = 0
    service: bool = False
    ready: bool = False
    shell: str | None = None
    cwd: str | None = None
    shell_warning: str | None = None
    killed: bool = False


class Chunk(Record, frozen=True):
    """Part of a stream. Read on from `next`; `dropped` bytes before `data` are no longer stored."""

    data: str
    next: int
    size: int
    dropped: int
    eof: bool


class Written(Record, frozen=True):
    """`next` is the size that stdout had before the write: read the answer from there."""

    written: int
    next: int


class Cursor(Record, frozen=True):
    """A position on a screen, from 0."""

    row: int
    col: int


class Screen(Record, frozen=True):
    """What a terminal shows once it has been given stdout up to `next`.

    `full_screen`: the program draws at places of its own choosing, as an editor does, so its
    output makes sense only as a screen.
    """

    lines: list[str]
    cursor: Cursor
    full_screen: bool
    next: int


class ShellRow(Record, frozen=True):
    """A shell. Its next command starts in `cwd`, from a state of `size` bytes."""

    shell: str
    cwd: str
    size: int


class Match(Record, frozen=True):
    """`match` is the text that a pattern found; `next` is where to go on in stdout.

    `port` is the one on which it listens.
    """

    next: int
    match: str | None = None
    port: int | None = None


class Detached(Record, frozen=True):
    """A process that belongs to nobody."""

    pid: int
    title: str


class GatherRow(Record, frozen=True):
    """An open gather."""

    id: int
    session: str
    title: str
    owner: Owner


class PoolRow(Record, frozen=True):
    """A pool, which lets `jobs` workers run at once."""

    pool: str
    jobs: int
    running: int
    queued: int


class Policy(Record, frozen=True):
    """A session's rules."""

    cap: int
    grace: float
    retention: float
    titles: Titles


class SessionRow(Record, frozen=True):
    """An open session. `live` counts the workers that count against its cap."""

    session: str
    policy: Policy
    opened: float
    live: int
    closing: bool
    tether: int | None = None
    queued: int = 0


class SessionReport(Record, frozen=True):
    """The failures that nobody observed, and the workers that the close stopped."""

    unobserved: list[WorkerRow]
    cancelled: list[int]


class EngineInfo(Record, frozen=True):
    """`started` changes with each restart; `pid` does not. `waits` counts the blocked calls."""

    version: str
    protocol: int
    pid: int
    pid_namespace: str
    home: str
    started: float
    sessions: int
    live: int
    waits: int
    output_bytes: int
    limits: dict[str, float]
    url: str | None = None
    queued: int = 0
