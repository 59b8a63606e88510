"""A worker's output, clean or raw, as numbered lines, a page at a time.

Cleaning can merge lines, so a line's number depends on where the text was cut. Every reader
therefore cuts at the same places, which are remembered with the number of the line there.
"""

import base64
import bisect
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import NamedTuple

from msgspec.structs import replace

from brood.tools.session import EngineSession
from brood_common.text import format_size
from brood_protocol.data import Chunk

_PAGE = 1 << 20


class Mark(NamedTuple):
    offset: int
    line: int


class Page(NamedTuple):
    """Lines, the first of which has the number `first`. `dropped` bytes before them are gone."""

    first: int
    text: str
    dropped: int

    def lines(self) -> list[str]:
        return self.text.removesuffix("\n").split("\n") if self.text else []

    @property
    def after(self) -> int:
        """The number of the next page's first line."""
        return self.first + self.text.count("\n") + (self.text[-1:] not in "\n")


def with_gap(chunk: Chunk) -> str:
    """Its text, after a line about any bytes before it that are no longer stored."""
    if not chunk.dropped:
        return chunk.data
    return f"[… {format_size(chunk.dropped)} of output is no longer stored …]\n{chunk.data}"


class Lines:
    def __init__(self, engine: EngineSession, raw: bool) -> None:
        self._engine, self._raw = engine, raw
        self._marks: defaultdict[int, list[Mark]] = defaultdict(lambda: [Mark(0, 1)])
        engine.on_new_journal.append(self._marks.clear)

    async def pages(self, worker: int, from_line: int = 1) -> AsyncIterator[Page]:
        """From a page at or before that line, up to what had been written when this began."""
        marks = self._marks[worker]
        start = marks[bisect.bisect(marks, from_line, key=lambda mark: mark.line) - 1]
        size = (await self._engine.read(worker, 0, 0)).size
        async for page in self._pages(worker, start, size):
            yield page

    async def number_at(self, worker: int, offset: int) -> int:
        """The number of the line that holds this byte. It costs a read of what is not marked."""
        marks = self._marks[worker]
        start = marks[bisect.bisect(marks, offset, key=lambda mark: mark.offset) - 1]
        number = start.line
        async for page in self._pages(worker, start, offset):
            number = page.first + page.text.count("\n")
        return number

    async def count(self, worker: int) -> int:
        marks = self._marks[worker]
        after = marks[-1].line
        async for page in self.pages(worker, after):
            after = page.after
        return after - 1

    async def _pages(self, worker: int, start: Mark, size: int) -> AsyncIterator[Page]:
        offset, line = start
        while offset < size:
            whole = offset + _PAGE < size
            chunk = await self._read(worker, offset, min(_PAGE, size - offset))
            if chunk.next <= offset:  # only part of a character is there so far
                return
            page = Page(line, with_gap(chunk), chunk.dropped)
            offset, line = chunk.next, page.after
            if whole:
                self._mark(worker, Mark(offset, line))
            yield page

    async def _read(self, worker: int, offset: int, limit: int) -> Chunk:
        """A full page ends at a newline, unless one line fills it. A clean chunk already does."""
        if not self._raw:
            return await self._engine.read(worker, offset, limit)
        chunk = await self._engine.read(worker, offset, limit, "base64")
        data = base64.b64decode(chunk.data)
        end = (len(data) == _PAGE and data.rfind(b"\n") + 1) or len(data)
        text = data[:end].decode(errors="backslashreplace")
        return replace(chunk, data=text, next=chunk.next - len(data) + end)

    def _mark(self, worker: int, mark: Mark) -> None:
        marks = self._marks[worker]
        index = bisect.bisect_left(marks, mark.offset, key=lambda mark: mark.offset)
        if marks[index : index + 1] != [mark]:  # new, or output has been dropped since it was made
            marks[:] = [*(m for m in marks[:index] if m.line <= mark.line), mark]
