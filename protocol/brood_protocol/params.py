"""What each method takes. Unknown fields are refused, and null means the same as absent."""

import re
import signal
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct

from brood_protocol.bodies import (
    Body,
    Command,
    FanBody,
    Shared,
    ShellBody,
    Text,
    check_bodies,
    check_body,
    check_title,
    refuse_nul,
)
from brood_protocol.data import Stream, Titles
from brood_protocol.process_limits import ProcessLimits

DEFAULT_SESSION = "default"
ALL_SESSIONS = "*"
DEFAULT_LIMIT = 1 << 20
LARGEST_LIMIT = 16 << 20

_BIG = 2**53  # past it, a JSON number is not exact in every language

Id: TypeAlias = Annotated[int, Meta(ge=0, le=_BIG)]
Seconds: TypeAlias = Annotated[float, Meta(ge=0, le=1e9)]
SessionName: TypeAlias = Annotated[str, Meta(pattern=r"^\w[\w.-]{0,63}$(?!\n)")]
SessionOrAll: TypeAlias = Annotated[
    str, Meta(pattern=r"^(\*|\w[\w.-]{0,63})$(?!\n)", description="`*` is every session.")
]
Pattern: TypeAlias = Annotated[
    str, Meta(max_length=4096, description="A regex, on the clean text of either stream.")
]
Port: TypeAlias = Annotated[
    int, Meta(ge=0, le=65535, description="A process of this worker listens on it; 0 is any.")
]
HttpPath: TypeAlias = Annotated[
    str,
    Meta(max_length=2048, description="A path that answers 2xx or 3xx, on a port of this worker."),
]
Key: TypeAlias = Annotated[
    str, Meta(min_length=1, max_length=256, description="Makes a retry safe.")
]
Wait: TypeAlias = Annotated[Seconds, Meta(description="Bounds the wait, and harms nothing.")]
Deadline: TypeAlias = Annotated[Seconds, Meta(description="Stops the work after this long.")]
Keep: TypeAlias = Annotated[bool, Meta(description="Observe the result, but leave it claimable.")]
Limit: TypeAlias = Annotated[
    int, Meta(ge=0, le=LARGEST_LIMIT, description="Bytes a stream; default 1 MiB.")
]
Encoding: TypeAlias = Annotated[
    Literal["text", "base64", "clean"],
    Meta(description="`text` (default) replaces bad UTF-8; `clean` drops colours and redraws."),
]
Tether: TypeAlias = Annotated[
    int, Meta(ge=1, lt=2**31, description="A pid on the engine's machine; this ends with it.")
]
By: TypeAlias = Annotated[
    str,
    Meta(
        min_length=1,
        max_length=100,
        description="Who is acting from outside the session. The call then claims nothing.",
    ),
]
OwnerId: TypeAlias = Annotated[Id, Meta(description="A worker's or gather's id.")]
After: TypeAlias = Annotated[Id, Meta(description="The last `seq` seen.")]
Umask: TypeAlias = Annotated[int, Meta(ge=0, le=0o777)]
Side: TypeAlias = Annotated[int, Meta(ge=1, le=10_000)]


def _about(text: str) -> Meta:
    return Meta(description=text)


class Params(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """No parameters."""


class InSession(Params, frozen=True, kw_only=True):
    session: SessionName | None = None


class InSessions(Params, frozen=True, kw_only=True):
    session: SessionOrAll | None = None


class Keyed(InSession, frozen=True, kw_only=True):
    """A call that changes something."""

    key: Key | None = None


class EnvParams(Keyed, frozen=True, kw_only=True):
    cwd: Annotated[Text, _about("A relative one starts from the inherited one.")] | None = None
    env: (
        Annotated[dict[str, Text | None], _about("Overrides what is inherited; null removes.")]
        | None
    ) = None
    inherit_env: Annotated[bool, _about("False starts from nothing.")] | None = None
    umask: Umask | None = None

    def __post_init__(self) -> None:
        if self.cwd is not None:
            refuse_nul("`cwd`", self.cwd)
        for name, value in (self.env or {}).items():
            if not name or "=" in name or "\0" in name:
                raise ValueError("a name in `env` is empty, or holds '=' or a NUL character")
            refuse_nul(f"the value of {name!r} in `env`", value or "")


class Caller(Params, frozen=True, kw_only=True):
    """What a worker inherits from the client, unless its session was opened with its own."""

    cwd: Text | None = None
    environ: Annotated[bytes, _about("`NAME=value` entries, NUL between them.")] | None = None
    umask: Umask | None = None
    limits: ProcessLimits | None = None

    def __post_init__(self) -> None:
        refuse_nul("`cwd`", self.cwd or "")


class Terminal(Params, frozen=True, kw_only=True):
    """The size of a worker's terminal."""

    rows: Side = 24
    cols: Side = 80


def _check_name(what: str, name: str | None) -> None:
    if name is not None and not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise ValueError(
            f"{name[:80]!r} is not a {what}'s name; use up to 64 letters, digits, `_`, `.` and "
            "`-`, with neither of the last two first"
        )


def _check_shell(name: str | None, body: Body) -> None:
    _check_name("shell", name)
    if name and not isinstance(body, str | ShellBody):
        raise ValueError("`shell` needs a command that is a string, which bash then runs")


def _check_http(path: str | None) -> None:
    if path is not None and not (path.startswith("/") and path.isprintable()):
        raise ValueError("`http` must be a path on one line, such as /health")


class Service(Params, frozen=True, kw_only=True):
    """A worker that is meant to run until it is stopped. It is ready once all of these hold."""

    port: Port | None = None
    pattern: Pattern | None = None
    http: HttpPath | None = None

    def __post_init__(self) -> None:
        _check_http(self.http)


class Start(EnvParams, frozen=True, kw_only=True):
    caller: Caller | None = None


class Spawn(Start, frozen=True, kw_only=True):
    body: Annotated[Body, _about("A string is run by `bash -c`, a list directly.")]
    title: Annotated[str, _about("One line; default: the command.")] | None = None
    owner: OwnerId | None = None
    deadline: Deadline | None = None
    tether: Tether | None = None
    discard: Annotated[bool, _about("Nobody wants its ending.")] | None = None
    meta: Annotated[Any, _about("The caller's own JSON, shown in rows and events.")] = None
    merge: Annotated[bool, _about("Send stderr into stdout.")] | None = None
    stdin: Annotated[bool, _about("Give it a pipe for `write`.")] | None = None
    pty: Terminal | None = None
    memory: (
        Annotated[int, Meta(ge=1, le=_BIG, description="Bytes that its whole tree may use.")] | None
    ) = None
    resources: (
        Annotated[
            dict[str, Annotated[float, Meta(ge=0, le=_BIG)]],
            _about("Run it on the cluster: `cpus`, `gpus`, `memory` and custom resources."),
        ]
        | None
    ) = None

    pool: Annotated[str, _about("Wait until fewer than this pool's `jobs` run.")] | None = None
    priority: (
        Annotated[int, Meta(ge=-(2**31), le=2**31, description="Higher starts first; default 0.")]
        | None
    ) = None
    after: (
        Annotated[
            list[Id],
            Meta(max_length=10_000, description="Start once these have succeeded, or are ready."),
        ]
        | None
    ) = None
    retries: (
        Annotated[int, Meta(ge=0, le=_BIG, description="Attempts after the first, if it fails.")]
        | None
    ) = None
    time_limit: Annotated[Seconds, _about("Bounds each attempt, from its start.")] | None = None
    service: Service | None = None
    shell: (
        Annotated[str, _about("Start from this shell's state, and leave changes for the next.")]
        | None
    ) = None
    linger: (
        Annotated[
            Seconds,
            _about("After the exit, wait at most this long for processes that hold its streams."),
        ]
        | None
    ) = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_body(self.body)
        check_title(self.title)
        _check_name("pool", self.pool)
        _check_shell(self.shell, self.body)
        if self.shell and self.resources is not None:
            raise ValueError(
                "a shell's state belongs to the engine's machine, so `shell` cannot go with "
                "`resources`; give a command on the cluster its `cwd` and `env` instead"
            )
        if self.service and isinstance(self.body, FanBody):
            raise ValueError("par and first_of cannot be a `service`; spawn the bodies singly")
        if (self.stdin or self.pty) and isinstance(self.body, FanBody):
            raise ValueError("par and first_of take no `stdin` or `pty`; spawn the bodies singly")


class Watch(Spawn, frozen=True, kw_only=True):
    title: Annotated[str, _about("Required: without it the error is `policy`.")] | None = None


class Run(Spawn, frozen=True, kw_only=True):
    timeout: Wait | None = None
    keep: Keep | None = None
    limit: Limit | None = None
    encoding: Encoding | None = None


class Detach(Start, frozen=True, kw_only=True):
    body: Command
    title: str
    shell: Annotated[str, _about("Start from this shell's state, and change nothing.")] | None = (
        None
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_shell(self.shell, self.body)
        check_body(self.body)
        check_title(self.title)


class Collect(Keyed, frozen=True, kw_only=True):
    timeout: Wait | None = None
    limit: Limit | None = None
    encoding: Encoding | None = None


class Await(Collect, frozen=True, kw_only=True):
    id: Id
    keep: Keep | None = None
    by: By | None = None


class AwaitAll(Collect, frozen=True, kw_only=True):
    ids: list[Id]
    keep: Keep | None = None
    by: By | None = None

    def __post_init__(self) -> None:
        if len(set(self.ids)) < len(self.ids):
            raise ValueError("`ids` names a worker twice, but a result is claimed once")


def _check_runners(ids: list[int]) -> None:
    if not ids:
        raise ValueError("`ids` is empty; name at least one worker")


class Race(Collect, frozen=True, kw_only=True):
    ids: list[Id]
    deadline: Deadline | None = None

    def __post_init__(self) -> None:
        _check_runners(self.ids)


class FirstSettled(InSession, frozen=True, kw_only=True):
    ids: Annotated[list[Id], _about("A gather may be among them.")]
    timeout: Wait | None = None

    def __post_init__(self) -> None:
        _check_runners(self.ids)


class Look(InSession, frozen=True, kw_only=True):
    id: Id


class Poll(Look, frozen=True, kw_only=True):
    limit: Limit | None = None
    encoding: Encoding | None = None


class Read(Poll, frozen=True, kw_only=True):
    stream: Annotated[Stream, _about("Default: `stdout`.")] | None = None
    offset: (
        Annotated[int, Meta(ge=-_BIG, le=_BIG, description="Negative: from the end.")] | None
    ) = None
    timeout: Annotated[Seconds, _about("Wait this long for more; default 0.")] | None = None


class WaitFor(Look, frozen=True, kw_only=True):
    timeout: Wait | None = None
    pattern: Pattern | None = None
    offset: Annotated[Id, _about("Search only stdout, from here.")] | None = None
    port: Port | None = None
    http: HttpPath | None = None
    fail_on: Annotated[Pattern, _about("A regex that ends the wait with `conflict`.")] | None = None
    idle: Annotated[Seconds, _about("This long without output.")] | None = None

    def __post_init__(self) -> None:
        _check_http(self.http)
        if [self.pattern, self.http or self.port, self.idle].count(None) != 2:
            raise ValueError(
                "give exactly one of `pattern`, `port`, `http` and `idle`; `http` may have a `port`"
            )
        if self.offset is not None and self.pattern is self.fail_on is None:
            raise ValueError("`offset` goes with `pattern` or `fail_on`")


class Touch(Keyed, frozen=True, kw_only=True):
    id: Id


class ParAdd(Touch, frozen=True, kw_only=True):
    bodies: list[Body] | None = None
    titles: Annotated[list[str], _about("One for each body.")] | None = None
    close: Annotated[bool, _about("These are the last.")] | None = None
    shared: Shared | None = None

    def __post_init__(self) -> None:
        check_bodies(self.bodies or [], self.titles, self.shared)


class Cancel(Touch, frozen=True, kw_only=True):
    keep: Annotated[bool, _about("Ask it to stop, and claim nothing.")] | None = None
    wait: (
        Annotated[bool, _about("Until its tree is dead; default: true, unless `keep`.")] | None
    ) = None
    by: By | None = None


class Write(Touch, frozen=True, kw_only=True):
    data: str | None = None
    encoding: Literal["text", "base64"] | None = None
    keys: (
        Annotated[
            list[str],
            Meta(max_length=10_000, description="Pressed after `data`: `Enter`, `Up`, `C-c`, `q`."),
        ]
        | None
    ) = None
    close: Annotated[bool, _about("Then end its input.")] | None = None


class Resize(Touch, frozen=True, kw_only=True):
    rows: Side
    cols: Side


class Signal(Touch, frozen=True, kw_only=True):
    signal: Annotated[str, _about("Such as `SIGINT`.")]

    def __post_init__(self) -> None:
        if self.signal not in signal.Signals.__members__:
            raise ValueError(f"{self.signal[:40]!r} is not a signal; name one like 'SIGINT'")


class Workers(InSessions, frozen=True, kw_only=True):
    all: Annotated[bool, _about("Include claimed ones that are still stored.")] | None = None


class Measure(InSessions, frozen=True, kw_only=True):
    ids: (
        Annotated[
            list[Id],
            Meta(max_length=10_000, description="Default: all of the session's that have started."),
        ]
        | None
    ) = None


class History(InSessions, frozen=True, kw_only=True):
    failed: Annotated[bool, _about("Only the failures; or if false, the others.")] | None = None
    since: Annotated[float, _about("Settled at or after this instant.")] | None = None
    until: Annotated[float, _about("Settled at or before this instant.")] | None = None
    text: Annotated[str, _about("In the title or the command, in any case.")] | None = None
    meta: (
        Annotated[dict[str, Any], Meta(max_length=32, description="Members that `meta` must have.")]
        | None
    ) = None
    before: Annotated[Id, _about("Only ids below this one.")] | None = None
    limit: Annotated[int, Meta(ge=1, le=10_000, description="Rows; default 100.")] | None = None


class PoolSet(Params, frozen=True, kw_only=True):
    pool: str
    jobs: Annotated[int, Meta(ge=0, le=2**31, description="How many may run; 0 pauses it.")]
    key: Key | None = None

    def __post_init__(self) -> None:
        _check_name("pool", self.pool)


class ShellReset(Start, frozen=True, kw_only=True):
    """With `login`, `cwd`, `env` or `umask`, the shell starts again at once."""

    shell: str
    login: Annotated[bool, _about("Then read the user's start-up files.")] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_name("shell", self.shell)


class GatherOpen(Keyed, frozen=True, kw_only=True):
    owner: OwnerId | None = None
    title: str | None = None
    deadline: Deadline | None = None
    tether: Tether | None = None
    announce: Annotated[bool, _about("Send events for its workers.")] | None = None

    def __post_init__(self) -> None:
        check_title(self.title)


class GatherClose(Collect, frozen=True, kw_only=True):
    id: Id
    halt: (
        Annotated[
            bool,
            _about(
                "Cancel the children. The answer is empty, unless a service's failure stopped it."
            ),
        ]
        | None
    ) = None


class PolicyChanges(Params, frozen=True, kw_only=True):
    """The rules to set; the others stay as they are."""

    cap: Annotated[int, Meta(ge=1, le=_BIG)] | None = None
    grace: Seconds | None = None
    retention: Seconds | None = None
    titles: Titles | None = None


class SessionOpen(EnvParams, frozen=True, kw_only=True):
    policy: PolicyChanges | None = None
    tether: Tether | None = None


class SessionClose(Keyed, frozen=True, kw_only=True):
    running: (
        Annotated[
            Literal["cancel", "wait"],
            _about("`cancel` (default), or `wait` for all but services and the discarded."),
        ]
        | None
    ) = None


class Events(InSessions, frozen=True, kw_only=True):
    after: After | None = None
    timeout: Annotated[Seconds, _about("Wait this long for one; default 0.")] | None = None


class Subscribe(InSessions, frozen=True, kw_only=True):
    after: Annotated[Id, _about("The last `seq` seen; default: from now.")] | None = None


class RpcCancel(Params, frozen=True, kw_only=True):
    request: Annotated[int | float | str, _about("The JSON-RPC id of a wait on this WebSocket.")]


class EngineRestart(Params, frozen=True, kw_only=True):
    key: Key | None = None


class EngineStop(EngineRestart, frozen=True, kw_only=True):
    if_idle: Annotated[bool, _about("Refuse while workers run.")] | None = None
