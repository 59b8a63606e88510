"""A command's result as text for a model."""

from collections.abc import Sequence

from brood_protocol.data import STREAMS, Err, Ok, Output, Result
from brood_protocol.endings import describe

BYTES_PER_CHARACTER = 4
"""The most that UTF-8 takes. The engine's limits count bytes, and the frameworks' characters."""


def timed_out(result: Result) -> bool:
    return reason(result) == "timed_out"


def unusual_ending(result: Result) -> str:
    """A sentence for what an exit code does not tell, such as a cancel by a person; else empty."""
    if isinstance(result.outcome, Ok) or reason(result) in ("status", "signal", "timed_out"):
        return ""
    return f"brood: {describe(result.id, result.title, result.outcome)}\n"


def reason(result: Result) -> str | None:
    return result.outcome.error.reason if isinstance(result.outcome, Err) else None


def with_line(text: str, line: str) -> str:
    """`text`, and then `line` on a line of its own, if there is one."""
    return f"{text}\n{line}" if line and text and not text.endswith("\n") else text + line


def fit(results: Sequence[Result], room: int) -> list[tuple[str, str]]:
    """The stdout and stderr of each result, in `room` characters together.

    Short streams stay whole, and the long ones share the rest equally.
    """
    outputs = {
        (result.id, stream): getattr(result, stream) for result in results for stream in STREAMS
    }
    texts: dict[tuple[int, str], str] = {}
    for name in sorted(outputs, key=lambda name: _length(outputs[name])):
        texts[name] = _shorten(outputs[name], room // (len(outputs) - len(texts)), *name)
        room -= len(texts[name])
    return [(texts[result.id, "stdout"], texts[result.id, "stderr"]) for result in results]


def _length(output: Output) -> int:
    return len(output.data) + output.omitted + len(output.tail)


def _shorten(output: Output, room: int, worker: int, stream: str) -> str:
    """Its start and its end, and between them a line that says how to read the rest."""
    text = output.data + output.tail
    if len(text) <= room and not output.omitted:
        return text
    gap = f"\n[... cut; `brood logs --stream {stream} {worker}` prints all {output.size} bytes]\n"
    if 2 * len(gap) > room:
        gap = "\n[... cut]\n"
    each = max(room - len(gap), 0) // 2
    end = output.tail if output.omitted else text
    start = output.data if output.omitted else text
    return (start[:each] + gap + end[max(len(end) - each, 0) :])[:room]
