"""What each tool takes. The docstrings and descriptions here are what the model reads."""

from typing import Annotated, TypeAlias

from msgspec import Meta, Struct


class BadCall(Exception):
    """A call that cannot be carried out. The message is the model's reply."""


def _about(text: str) -> Meta:
    return Meta(description=text)


Seconds: TypeAlias = Annotated[float, Meta(ge=0, le=1e9)]
Timeout: TypeAlias = Annotated[Seconds, _about("Seconds to wait. It stops nothing.")]
Count: TypeAlias = Annotated[int, Meta(ge=0)]


class Arguments(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Until(Arguments, frozen=True, kw_only=True):
    """Return as soon as this holds; the command goes on. Give one field."""

    pattern: Annotated[str, _about("A regex matches its new output.")] | None = None
    port: Annotated[int, Meta(ge=1, le=65535), _about("It listens on this port.")] | None = None
    idle: Annotated[Seconds, _about("It prints nothing for these seconds.")] | None = None

    def __post_init__(self) -> None:
        if [self.pattern, self.port, self.idle].count(None) != 2:
            raise ValueError('give exactly one of pattern, port and idle, as in {"port": 3000}')


class Run(Arguments, frozen=True, kw_only=True):
    """Run a shell command and get its status and output. If it outlasts `timeout` it goes on
    in the background: do something else, then `await` it. Do not use `&`, nohup or sleep. For
    a server, give `until`. A command that prompts, or a REPL, needs `interactive`."""

    title: Annotated[str, _about("A few words that say what it is for.")]
    command: Annotated[str, _about("Run by bash, in a fresh shell.")]
    cwd: str | None = None
    timeout: Timeout = 10
    until: Until | None = None
    interactive: Annotated[bool, _about("Give it a terminal, for `send`.")] = False
    deadline: Annotated[Seconds, _about("Kill it after this many seconds.")] | None = None


class Await(Arguments, frozen=True, kw_only=True):
    """Wait for background commands to end, and get their status and new output. Use this
    instead of sleeping or polling. If they outlast `timeout`, await them again."""

    ids: Annotated[list[int], _about("Default: all not collected.")] | None = None
    any: Annotated[bool, _about("Return when the first one ends.")] = False
    until: Until | None = None
    timeout: Timeout = 30


class Output(Arguments, frozen=True, kw_only=True):
    """Search or page through all that a command has printed, with line numbers, while it
    runs or after. Use this instead of running it again. With only `id`: what is new."""

    id: int
    grep: Annotated[str, _about("Only lines that match this regex.")] | None = None
    tail: Annotated[int, Meta(ge=1), _about("Only the last N lines.")] | None = None
    from_line: Annotated[Count, _about("Start at this line.")] | None = None


class Send(Arguments, frozen=True, kw_only=True):
    """Type into an `interactive` command, and get what it prints until it falls quiet. If the
    answer takes time, give `until`, such as its prompt. What you type is echoed."""

    id: int
    text: Annotated[str, _about("Typed, with Enter after it unless you give `keys`.")] | None = None
    keys: (
        Annotated[list[str], _about("Pressed in turn: C-c, C-d, Enter, Tab, Escape, Up, q, …")]
        | None
    ) = None
    until: Until | None = None
    timeout: Timeout = 10


class Cancel(Arguments, frozen=True, kw_only=True):
    """Stop commands, and every process that they started. Returns once all are dead."""

    ids: list[int] | None = None
    all: Annotated[bool, _about("Everything that is running.")] = False


class Workers(Arguments, frozen=True, kw_only=True):
    """List the commands that are running, or whose result you have not collected."""
