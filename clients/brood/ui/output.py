"""Searching and downloading a stream of any size, with little of it in memory at a time."""

import contextlib
import re
from collections.abc import AsyncGenerator, Iterator
from typing import Annotated

from msgspec import Meta, Struct

from brood._core.output import OutputReader
from brood_protocol.data import Stream
from brood_protocol.params import Id

_BYTES_A_STEP = 32 << 20
_MATCHES_A_STEP = 200
_LONGEST_LINE = 1 << 16
_OVERLAP = 1024  # of the parts of a longer line; the longest text to search for fits in it
_CONTEXT = 160
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(?:\a|\x1b\\)|[ -/]*[0-~])")


class Position(Struct, kw_only=True, forbid_unknown_fields=True):
    id: Id
    stream: Stream
    offset: Id = 0


class Search(Position, kw_only=True):
    text: Annotated[str, Meta(min_length=1, max_length=200)]


class Line(Struct):
    offset: int
    text: str


class Found(Struct):
    """Go on from `next`. Once `done`, that is where the last line begins, as it may yet grow."""

    lines: list[Line]
    next: int
    size: int
    done: bool


async def search(reader: OutputReader, text: str) -> Found:
    """One step of a search for the lines that hold `text`, in any case and in any colours."""
    wanted, first, rest = text.lower(), reader.offset, b""
    found = Found([], first, reader.size or 0, done=False)
    async with contextlib.aclosing(_pieces(reader)) as pieces:
        async for missing, piece in pieces:
            if missing:
                found.lines += _matches(rest, found.next, wanted)
                rest = b""
            data = rest + piece
            start, end = reader.offset - len(data), data.rfind(b"\n") + 1
            keep = end
            if len(data) - end > _LONGEST_LINE:
                end, keep = len(data), len(data) - _OVERLAP
            for line in _matches(data[:end], start, wanted):
                if len(found.lines) >= _MATCHES_A_STEP:
                    found.next = line.offset
                    return found
                found.lines.append(line)
            rest, found.next = data[keep:], start + keep
            if found.next - first >= _BYTES_A_STEP:
                return found
    found.lines += _matches(rest, found.next, wanted)
    found.done = True
    return found


async def whole(reader: OutputReader) -> AsyncGenerator[bytes, None]:
    """The stream as it is, with a line in the place of any bytes that are no longer stored."""
    async with contextlib.aclosing(_pieces(reader)) as pieces:
        async for missing, piece in pieces:
            if missing:
                yield f"\n[brood: {missing} bytes are no longer stored]\n".encode()
            yield piece


async def _pieces(reader: OutputReader) -> AsyncGenerator[tuple[int, bytes], None]:
    """Each with the count of bytes that are missing before it."""
    counted = 0
    try:
        while (piece := await reader.read()) or reader.missing > counted:
            yield reader.missing - counted, piece
            counted = reader.missing
    finally:
        await reader.close()


def _matches(data: bytes, offset: int, wanted: str) -> Iterator[Line]:
    if wanted not in _plain(data).lower():
        return
    for line in data.split(b"\n"):
        text = _plain(line)
        if (at := text.lower().find(wanted)) >= 0:
            yield Line(offset, text[max(at - _CONTEXT, 0) : at + len(wanted) + _CONTEXT].rstrip())
        offset += len(line) + 1


def _plain(data: bytes) -> str:
    text = data.decode(errors="replace")
    return _ESCAPE.sub("", text) if "\x1b" in text else text
