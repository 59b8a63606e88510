"""What the engine and a keeper agree on: messages, their framing, and the layout of files.

Messages are marshalled tuples, each behind its length. A keeper holds its last report until the
next `start`, which the engine sends only once the ending is in the journal. If the engine goes
away first, the keeper leaves its `hello` in a file.

Keepers outlive upgrades, but an engine starts commands only in keepers that it made. So `Spec` may
change freely, and a report may gain fields. For any other change raise VERSION, and go on
understanding the old one. Version 1 had no `limit`.

The types exist only for the type checker, because importing `typing` would enlarge every keeper.
"""

from __future__ import annotations

import marshal

VERSION = 2

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal, NotRequired, Required, TypedDict

    Stream = Literal["stdout", "stderr"]
    StreamState = tuple[int, bytes, list[tuple[int, int]]]
    """Its size, its first bytes if they are in memory, and its segments as (start, length)."""
    Cause = Literal["stopped", "timed_out", "out_of_memory"]

    class CommandSpec(TypedDict):
        """How to start a process, under a keeper or detached."""

        program: bytes | None
        """None to look `argv[0]` up on the command's PATH."""
        argv: list[bytes]
        payload: bytes | None
        """Given as a file on descriptor 3. What the command appends is its `reply`."""
        cwd: bytes
        environ: bytes
        """`NAME=value` entries with NUL between them."""
        variables: dict[bytes, bytes]
        """Set on top of `environ`. These differ between workers, which `environ` seldom does."""
        bin: bytes
        """A folder that is added to PATH if `brood` is not found there."""
        umask: int
        limits: dict[str, Any] | None
        """A `ProcessLimits`, or None to inherit the keeper's, which is faster."""

    class Spec(TypedDict):
        """How to run a worker."""

        worker: int
        command: CommandSpec
        stream_limit: int
        report_bytes: int
        """The keeper reports each time that it has stored this many more bytes."""
        merge: bool
        stdin: bool
        pty: tuple[int, int] | None
        memory: int | None
        grace: float
        deadline: float | None
        """On the monotonic clock."""
        announce: bool
        """Report as soon as the command has started."""
        linger: NotRequired[float | None]
        shell: NotRequired[bool]
        """The payload is bash's start-up script. The command gets no descriptor for it, but its
        path: in BASH_ENV, and in place of each NUL in the script."""

    class ReportFields(TypedDict, total=False):
        """A worker's whole state. `brood_engine.keepers.link.Report` describes the fields."""

        worker: Required[int]
        pid: int
        stdout: StreamState
        stderr: StreamState
        spoke: float
        unstartable: tuple[int, str]
        status: int
        reply: bytes
        nearest: bytes
        cause: Cause
        failed: float
        lingering: list[tuple[int, str]]
        cut_off: list[tuple[int, str]]
        ended: float
        usage: tuple[float, int]
        earlier_cpu: float
        alive: bool
        left: list[tuple[int, str]]
        stuck: bool
        killed: bool
        holds_streams: bool
        queries: list[tuple[int, int, bytes]]

    Request = (
        tuple[Literal["start"], Spec]
        # End the whole tree, after a grace in seconds.
        | tuple[Literal["stop"], float]
        # Report as soon as there is new output.
        | tuple[Literal["notify"]]
        # Keep no more than this many bytes of a stream, drop its middle now, and report.
        | tuple[Literal["limit"], Stream, int]
        # Give the terminal's answer to the query with this serial number.
        | tuple[Literal["answer"], int, bytes]
        # Exit.
        | tuple[Literal["retire"]]
        # The rest carry a ticket, and get a reply. To `look` it follows a report.
        | tuple[Literal["look"], int]
        # Data, and whether to close. The reply, once all is written, is the size of stdout.
        | tuple[Literal["write"], int, bytes, bool]
        # Rows and columns. The reply is the size of stdout.
        | tuple[Literal["resize"], int, int, int]
        | tuple[Literal["signal"], int, int]
    )
    Response = (
        # First on each connection: VERSION, the keeper's pid, and its report if it has one.
        tuple[Literal["hello"], int, int, ReportFields | None]
        | tuple[Literal["report"], ReportFields]
        # Its warm interpreter holds old code, so it starts this body in a fresh one.
        | tuple[Literal["outdated"]]
        # A ticket and its answer. A string is a refusal.
        | tuple[Literal["reply"], int, int | str | None]
    )
    Message = tuple[Any, ...]
    """Anything in this framing, which the cluster also uses for messages of its own."""
else:
    CommandSpec = Spec = ReportFields = dict
    Message = Request = Response = StreamState = tuple
    Stream = Cause = str

# Folders inside the state folder, which is the working directory of the engine and its keepers.
KEEPERS = "keepers"
OUTPUT = "output"

# A keeper's files are its name and one of these.
UNBORN = ".new"  # its socket until the keeper exists, so whatever was sent there has not run
LISTENING = ".sock"
DRAFT = ".draft"
ENDED = ".end"

LARGEST_DUMP = 8 << 20
"""Of the reply of a command in a shell. A keeper sends one byte more if there is more."""

_DEVICE = b"\x1b[?1;2c"  # a VT100 with advanced video
_MODEL = b"\x1b[>0;0;0c"
QUERIES = {
    b"\x1b[c": _DEVICE,
    b"\x1b[0c": _DEVICE,
    b"\x1b[>c": _MODEL,
    b"\x1b[>0c": _MODEL,
    b"\x1b[5n": b"\x1b[0n",
    b"\x1b[6n": b"\x1b[{row};{col}R",
    b"\x1b[?6n": b"\x1b[?{row};{col}R",
    b"\x1b[18t": b"\x1b[8;{rows};{cols}t",
    **{b"\x1b[>%bq" % zero: b"\x1bP>|Brood\x1b\\" for zero in (b"", b"0")},
    **{
        b"\x1b]%b;?%b" % (which, end): b"\x1b]%b;rgb:%b%b" % (which, colour, end)
        for which, colour in ((b"10", b"ffff/ffff/ffff"), (b"11", b"0000/0000/0000"))
        for end in (b"\a", b"\x1b\\")
    },
}
"""What a program may ask its terminal, and the answer, whose numbers the engine fills in."""

INTERPRETER = "interpreter"
"""In place of a keeper's path, it asks the zygote for a warm interpreter."""
READY = b"ready"
"""A warm interpreter's answer. Any other is the reason why it cannot serve."""
KEEPER_VARIABLE = b"BROOD_KEEPER"

# Fixed, since the next engine may run on another Python. Later formats intern strings as they load.
_MARSHAL_FORMAT = 2


def segment_path(folder: str, stream: str, start: int) -> str:
    """The file that holds a stream's bytes from offset `start` on."""
    return f"{folder}/{stream}.{start}"


def pack(message: Message) -> bytes:
    data = marshal.dumps(message, _MARSHAL_FORMAT)
    return len(data).to_bytes(4, "little") + data


def unpack(buffer: bytearray) -> list[Any]:
    """Take the whole messages from the front of `buffer`."""
    messages = []
    while buffer and len(buffer) >= (end := 4 + int.from_bytes(buffer[:4], "little")):
        messages.append(marshal.loads(buffer[4:end]))
        del buffer[:end]
    return messages
