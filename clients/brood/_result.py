"""A worker's result as Python callers get it: with its output as bytes."""

from binascii import a2b_base64
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, cast

import msgspec

from brood.status import status_of
from brood_protocol import data

T_co = TypeVar("T_co", covariant=True)


@dataclass(slots=True)
class Result(Generic[T_co]):
    """How a worker ended and what it wrote. `value` is None unless it ended `ok`.

    From `capture`, the streams are whole. Elsewhere a long one is cut to its start and its end, and
    `omitted` counts the bytes that are left out.

    `waited` is the part of `elapsed` that it spent queued. `attempts` is 0 without `retries`.
    `cut_off` names the processes that were stopped while they still held its streams, in which
    case the output may lack its last lines. With a `shell`, `cwd` is where that is now, and
    `shell_warning` says which of the command's changes were not kept. `killed`: it was told to
    stop, and was still running when the grace ended.
    """

    id: int
    title: str
    elapsed: float
    outcome: data.Outcome
    value: T_co = field(repr=False)
    stdout: bytes = field(repr=False)
    stderr: bytes = field(repr=False)
    omitted: int
    usage: data.Usage | None
    left: list[data.Process]
    children: list[data.Child]
    waited: float
    attempts: int
    cut_off: list[data.Process]
    cwd: str | None
    shell_warning: str | None
    killed: bool

    @property
    def ok(self) -> bool:
        return isinstance(self.outcome, data.Ok)

    @property
    def partial(self) -> bool:
        """Whether it finished early because `cancel(keep=True)` asked it to."""
        return isinstance(self.outcome, data.Ok) and self.outcome.partial

    @property
    def status(self) -> int:
        """The exit status that `brood await` would give."""
        return status_of(self.outcome)

    @staticmethod
    def from_wire(answer: dict[str, Any], encoding: str | None) -> "Result[Any]":
        result = msgspec.convert(answer, data.Result)
        decode = cast(Any, a2b_base64 if encoding == "base64" else str.encode)
        out, err = result.stdout, result.stderr
        stdout = decode(out.data) + decode(out.tail)
        stderr = decode(err.data) + decode(err.tail)
        if encoding == "base64":
            omitted = out.size + err.size - len(stdout) - len(stderr)
        else:
            omitted = out.omitted + err.omitted
        return Result(
            result.id,
            result.title,
            result.elapsed,
            result.outcome,
            result.outcome.value if isinstance(result.outcome, data.Ok) else None,
            stdout,
            stderr,
            omitted,
            result.usage,
            result.left or [],
            result.children or [],
            result.waited,
            result.attempts,
            result.cut_off or [],
            result.cwd,
            result.shell_warning,
            result.killed,
        )


@dataclass(frozen=True, slots=True)
class Piece:
    """Bytes of a stream that begin at `offset`. The `dropped` before them are no longer stored.

    With `retries`, `attempt` is the id of the attempt that wrote them. Offsets start again in each.
    """

    offset: int
    data: bytes
    dropped: int = 0
    attempt: int | None = None

    @property
    def next(self) -> int:
        """The offset from which to go on."""
        return self.offset + len(self.data)
