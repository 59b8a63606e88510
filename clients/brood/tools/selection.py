"""The numbered lines that `output` picks by `grep`, `tail` and `from_line`, in bounded memory."""

import asyncio
from collections import deque
from typing import NamedTuple

from brood.tools.arguments import BadCall, Output
from brood.tools.lines import Lines
from brood_common.patterns import BadPattern, compile_pattern, matching_lines
from brood_common.text import format_size, printable

_AROUND_MATCH = 500  # bytes of a matching line, or of one near it
_MOST_CONTEXT = 100
_LEAST_ROOM = 100
_LABEL = 50  # bytes for a line's number and column


class _Line(NamedTuple):
    """Line `number`, to be shown from the character at `start`. `mark` follows the number."""

    number: int
    text: str
    start: int = 0
    mark: str = ":"


async def select(lines: Lines, given: Output, room: int) -> str:
    """A summary and the chosen lines: the first that fit in `room`, or with `tail` the last."""
    room = max(room, _LEAST_ROOM)
    shown = _Shown(room, min(room, _AROUND_MATCH) if given.grep else room, given)
    summary = await (_search if given.grep else _page)(lines, given, shown)
    if shown.next:
        same = ["the same grep"] * bool(given.grep) + ["raw=true"] * given.raw
        summary += f"; output({', '.join([f'id={given.id}', *same, shown.next])}) goes on"
    return "\n".join([f"{summary}.", *shown.texts])


async def _page(lines: Lines, given: Output, shown: "_Shown") -> str:
    asked = first = given.from_line or 1
    if given.tail:
        first = max(first, await lines.count(given.id) - given.tail + 1)
    async for page in lines.pages(given.id, first):
        if page.after > first:
            skipped = max(0, first - page.first)
            chosen = page.lines()[skipped:]
            if given.tail:
                skipped += max(0, len(chosen) - shown.room)
            chosen = chosen[-shown.room :] if given.tail else chosen[: shown.room]
            for number, text in enumerate(chosen, page.first + skipped):
                shown.add(_Line(number, text, max(given.column - 1, 0) if number == asked else 0))
        if shown.next:
            return "More follows"
    if not shown.texts:
        return f"There is no line {first}: the output has {await lines.count(given.id)} lines"
    return "This is the end of its output"


async def _search(lines: Lines, given: Output, shown: "_Shown") -> str:
    first, context = given.from_line or 1, min(given.context, _MOST_CONTEXT)
    matches = searched = dropped = 0
    earlier: list[str] = []  # the end of the page before, as context for this page's first match
    taken = owed = first - 1  # the last line that was picked, and the last that is due as context
    try:
        pattern = await asyncio.to_thread(compile_pattern, given.grep or "")
        async for page in lines.pages(given.id, first):
            start = max(first, page.first)
            texts = page.lines()[start - page.first :]
            found = await asyncio.to_thread(matching_lines, pattern, texts)
            matches, searched = matches + len(found), searched + len(texts)
            dropped += page.dropped if page.first >= first else 0
            known, base = earlier + texts, start - len(earlier)
            # The last pair stands for the end of the page, and only adds the context that is due.
            for index, column in [*found[-shown.room if given.tail else 0 :], (len(texts), -1)]:
                if shown.next:
                    break
                number = start + index
                after = range(taken + 1, min(owed + 1, number))
                taken = after[-1] if after else taken
                before = range(max(taken + 1, number - context), number) if column >= 0 else ()
                for near in (*after, *before):
                    shown.add(_Line(near, known[near - base], mark="-"))
                if column >= 0:
                    is_long = len(texts[index]) > _AROUND_MATCH - _LABEL
                    shown.add(_Line(number, texts[index], max(0, column - 100) if is_long else 0))
                    taken, owed = number, number + context
            earlier = known[-context:] if context else []
    except BadPattern as error:
        raise BadCall(f"`grep` {error}") from None
    gap = f", and {format_size(dropped)} more is no longer stored" if dropped else ""
    return f"{matches} of {searched} lines match{gap}"


class _Shown:
    """The first lines that fit in `room` bytes or, with `tail`, the last. None passes `width`."""

    def __init__(self, room: int, width: int, given: Output) -> None:
        self.texts: deque[str] = deque()
        self.next = ""
        """The arguments that lead to the first text that found no room."""
        self.room, self._width, self._given, self._used = room, width - _LABEL, given, 0

    def add(self, line: _Line) -> None:
        if self.next:
            return
        given = self._given
        start, backwards = line.start, bool(given.tail and not given.grep)
        rest = line.text[start:]
        count = self._fitting(rest[: -self._width - 1 : -1] if backwards else rest[: self._width])
        start += len(rest) - count if backwards else 0
        is_cut = start + count < len(line.text)
        label = f"{line.number} (from column {start + 1})" if start else line.number
        text = f"{label}{line.mark} {self._show(line.text[start : start + count])}{'…' * is_cut}"
        self._used += len(text.encode()) + 1
        if self._used > self.room and not given.tail:
            self.next = f"from_line={line.number}"
            return
        self.texts.append(text)
        if is_cut and not given.grep:
            self.next = f"from_line={line.number}, column={start + count + 1}"
        while given.tail and (self._used > self.room or len(self.texts) > given.tail):
            self._used -= len(self.texts.popleft().encode()) + 1

    def _fitting(self, text: str) -> int:
        """How many of its first characters fit in a line."""
        count = len(text)
        while (size := len(self._show(text[:count]).encode())) > self._width:
            count = count * self._width // size
        return count

    def _show(self, text: str) -> str:
        return printable(text) if self._given.raw else text
