"""The numbered lines that `output` picks by `grep`, `tail` and `from_line`, in bounded memory."""

import asyncio
from collections import deque

from brood.tools.arguments import BadCall
from brood.tools.lines import Lines
from brood.tools.wording import clip
from brood_common.patterns import BadPattern, compile_pattern, matching_lines

_AROUND_MATCH = 500  # bytes of a matching line; `from_line` shows more of it
_SUMMARY = 300


async def select(
    lines: Lines, worker: int, pattern: str | None, tail: int | None, first: int, room: int
) -> str:
    """A summary and the lines from `first` on: as many as fit, or with `tail` the last ones."""
    shown = _Shown(room - _SUMMARY, tail)
    if pattern is None:
        total = await lines.count(worker) if tail else None
        first = max(first, total - tail + 1) if total and tail else first
        async for page in lines.pages(worker, first):
            skipped = max(0, first - page.first)
            if page.after > first:
                shown.extend(list(enumerate(page.lines()[skipped:], page.first + skipped)))
            if shown.next is not None:
                break
        if not shown.lines:
            return f"There is no line {first}: the output has {await lines.count(worker)} lines."
        summary = f"Lines {shown.lines[0][0]} to {shown.lines[-1][0]}"
        summary += "" if shown.next else ", which is the last"
        again = ""
    else:
        matches = searched = 0
        try:
            compiled = await asyncio.to_thread(compile_pattern, pattern)
            async for page in lines.pages(worker, first):
                start = max(first, page.first)
                candidates = page.lines()[start - page.first :]
                found = await asyncio.to_thread(matching_lines, compiled, candidates)
                shown.extend([(start + i, _around(candidates[i], at)) for i, at in found])
                matches, searched = matches + len(found), searched + len(candidates)
        except BadPattern as error:
            raise BadCall(f"`grep` {error}") from None
        summary = f"{matches} of {searched} lines match"
        summary += f"; {len(shown.lines)} are shown" if len(shown.lines) < matches else ""
        again = "the same grep, "
    more = f"; output(id={worker}, {again}from_line={shown.next}) goes on" if shown.next else ""
    return "\n".join([f"{summary}{more}.", *(text for _, text in shown.lines)])


class _Shown:
    """The first lines that fit in `room` bytes or, with `tail`, the last."""

    def __init__(self, room: int, tail: int | None) -> None:
        self.lines: deque[tuple[int, str]] = deque()
        self.next: int | None = None
        """The first line that found no room."""
        self._room, self._tail, self._used = room, tail, 0

    def extend(self, lines: list[tuple[int, str]]) -> None:
        if self.next is not None:
            return
        for number, line in lines[-min(self._tail, self._room) :] if self._tail else lines:
            text = clip(f"{number}: {line}", self._room - 1)
            self._used += len(text.encode()) + 1
            if self._used > self._room and not self._tail:
                self.next = number
                return
            self.lines.append((number, text))
            while self._tail and (self._used > self._room or len(self.lines) > self._tail):
                self._used -= len(self.lines.popleft()[1].encode()) + 1


def _around(line: str, column: int) -> str:
    if len(line) <= _AROUND_MATCH:
        return line
    start = max(0, column - _AROUND_MATCH // 5)
    return ("…" if start else "") + clip(line[start : start + _AROUND_MATCH + 1], _AROUND_MATCH)
