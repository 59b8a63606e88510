"""What each tool takes. The docstrings and descriptions here are what the model reads."""

from typing import Annotated, Any, TypeAlias

from msgspec import Meta, Struct

LONGEST_WAIT = 3600
_NEVER = 1e9


class BadCall(Exception):
    """A call that cannot be carried out. The message is the model's reply."""


def _about(text: str) -> Meta:
    return Meta(description=text)


Count: TypeAlias = Annotated[int, Meta(ge=0)]
Seconds: TypeAlias = Annotated[float, Meta(ge=0, le=_NEVER)]
Timeout: TypeAlias = Annotated[Seconds, _about("Seconds to wait. It stops nothing.")]


class _Checked(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Until(_Checked, frozen=True, kw_only=True):
    """Return once one of these holds; the command goes on."""

    pattern: Annotated[str, _about("A regex matches new output.")] | None = None
    port: Annotated[int, Meta(ge=0, le=65535), _about("It listens here; 0: anywhere.")] | None = (
        None
    )
    http: Annotated[str, _about("This path answers 2xx or 3xx.")] | None = None
    idle: Annotated[Seconds, _about("Seconds of silence.")] | None = None
    fail_on: Annotated[str, _about("Also give up at this regex.")] | None = None

    def __post_init__(self) -> None:
        if len(self.condition.keys() - {"port" if self.http else ""}) != 1:
            raise ValueError('give one of pattern, port, http and idle, as in {"port": 3000}')

    @property
    def condition(self) -> dict[str, Any]:
        """As `wait_for` takes it. Some models put 0 or "" in each field they do not mean."""
        fields = {"pattern": self.pattern, "port": self.port, "http": self.http, "idle": self.idle}
        if given := {name: value for name, value in fields.items() if value}:
            return given
        if self.port is not None:
            return {"port": 0}
        if self.idle is not None:
            return {"idle": 0}
        return {"idle": _NEVER} if self.fail_on else {}

    @property
    def means_server(self) -> bool:
        return bool(self.condition.keys() & {"port", "http"})


class Arguments(_Checked, frozen=True, kw_only=True):
    max_output: Annotated[Count, _about("Characters to show.")] | None = None


class Waiting(Arguments, frozen=True, kw_only=True):
    timeout: Timeout = 10
    until: Until | None = None

    @property
    def seconds(self) -> float:
        return min(self.timeout, LONGEST_WAIT)


class Run(Waiting, frozen=True, kw_only=True):
    """Run a bash command and get its status and output. The directory, variables and functions
    carry over to the next, so `cd` and `source` work. If it outlasts `timeout` it goes on in the
    background: do something else, then `await` it. For a server, give `until`. Stdin is empty; a
    prompt, REPL or editor needs `interactive`."""

    title: Annotated[str, _about("A few words that say what it is for.")]
    command: str
    cwd: Annotated[str, _about("For this command only.")] | None = None
    env: Annotated[dict[str, str | None], _about("For this command only.")] | None = None
    interactive: Annotated[bool, _about("Give it a terminal, for `send`.")] = False
    service: Annotated[bool, _about("A server or watcher; any exit is a failure.")] = False
    deadline: Annotated[Seconds, _about("Kill it after this many seconds.")] | None = None
    pool: Annotated[str, _about("Wait for a turn in this pool, which agents share.")] | None = None
    detach: Annotated[bool, _about("Outlive this session, with no id or output.")] = False


class Await(Waiting, frozen=True, kw_only=True):
    """Wait for background commands to end, and get their status and new output. Use this
    instead of sleeping or polling."""

    ids: Annotated[list[int], _about("Default: all but servers and REPLs.")] | None = None
    any: Annotated[bool, _about("Return when the first one ends.")] = False
    timeout: Timeout = 30


class Output(Arguments, frozen=True, kw_only=True):
    """Search or page through all that a command has printed, with line numbers, instead of running
    it again. With only `id`: what is new."""

    id: int
    grep: Annotated[str, _about("Only lines that match this regex.")] | None = None
    context: Annotated[Count, _about("Lines around each match.")] = 0
    tail: Annotated[Count, _about("Only the last N lines.")] = 0
    from_line: Count | None = None
    column: Annotated[Count, _about("Where to start in `from_line`.")] = 0
    raw: Annotated[bool, _about("Show escapes and overwritten text.")] = False


class Send(Waiting, frozen=True, kw_only=True):
    """Type into an `interactive` command, and get its answer or its screen. If the answer is slow,
    give `until`; the echo of `text` can match it."""

    id: int
    text: Annotated[str, _about("Enter follows it unless you give `keys`.")] | None = None
    keys: Annotated[list[str], _about("Pressed in turn: C-c, Enter, Escape, Up, q, …")] | None = (
        None
    )


class Cancel(Arguments, frozen=True, kw_only=True):
    """Stop commands, and every process that they started."""

    ids: list[int] | None = None
    all: bool = False


class Workers(Arguments, frozen=True, kw_only=True):
    """List the commands that are running, with their ports, and those that ended lately."""
