"""The output that a model has not seen, cut to fit a reply."""

from typing import NamedTuple

from brood.tools.lines import Lines, with_gap
from brood.tools.session import EngineSession
from brood_common.text import format_size

# Far more than a reply holds, because redraws and colours shrink to little.
_HEAD = 512 << 10
_TAIL = 256 << 10
_COUNTABLE = 32 << 20  # past this offset, numbering the first hidden line would delay the reply
_HINT = 130  # bytes for the line that stands for what is left out


class Unseen(NamedTuple):
    """The bytes from `start` to `end`: all of them in `head`, or else the last ones in `tail`."""

    worker: int
    start: int
    end: int
    head: str
    tail: str | None = None

    @property
    def need(self) -> int:
        return len(self.head.encode()) if self.tail is None else _HEAD


async def fetch(engine: EngineSession, worker: int, start: int) -> Unseen:
    head = await engine.read(worker, start, _HEAD)
    if head.size - start <= _HEAD and head.size - head.next < 4:  # but for part of a character
        return Unseen(worker, start, head.next, with_gap(head))
    resume = max(head.next, head.size - _TAIL)
    tail = await engine.read(worker, resume, _TAIL)
    if resume == head.next:
        return Unseen(worker, start, tail.next, with_gap(head) + with_gap(tail))
    return Unseen(worker, start, tail.next, with_gap(head), with_gap(tail))


def share(needs: list[int], room: int) -> list[int]:
    """Equal parts of `room`, except that what one does not need goes to the others."""
    shares = [0] * len(needs)
    for done, index in enumerate(sorted(range(len(needs)), key=needs.__getitem__)):
        shares[index] = min(needs[index], room // (len(needs) - done))
        room -= shares[index]
    return shares


async def fit(engine: EngineSession, lines: Lines, unseen: Unseen, room: int, brief: bool) -> str:
    """All of it, or its head and tail around the call that gets the rest. `brief`: no head."""
    if unseen.tail is None and unseen.need <= max(room, _HINT):
        return unseen.head
    room = max(0, room - _HINT)
    head = "" if brief else _head(unseen.head, room // 3)  # errors are at the end, which gets more
    tail = _tail(unseen.head if unseen.tail is None else unseen.tail, room - len(head.encode()))
    if unseen.start < _COUNTABLE:
        line = await lines.number_at(unseen.worker, unseen.start) + head.count("\n")
        where = f"from_line={line}"
    else:
        where = "tail=500"
    size = format_size(max(unseen.end - unseen.start - len((head + tail).encode()), 0))
    dropped = await engine.dropped(unseen.worker)
    gap = f"; {format_size(dropped)} of its output is no longer stored" if dropped else ""
    hint = f"[… {size} left out: output(id={unseen.worker}, {where}){gap} …]"
    return "\n".join(filter(None, [head.removesuffix("\n"), hint, tail]))


def _head(text: str, room: int) -> str:
    kept = text[:room].encode()[:room].decode(errors="ignore")
    end = kept.rfind("\n") + 1
    return kept[:end] if end > len(kept) // 2 else kept


def _tail(text: str, room: int) -> str:
    kept = text[-room:].encode()[-room:].decode(errors="ignore") if room else ""
    start = kept.find("\n") + 1
    return kept[start:] if len(kept) < len(text) and start < len(kept) // 2 else kept
