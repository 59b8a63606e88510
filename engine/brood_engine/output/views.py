"""A stream as a caller asked to see it: so many bytes, as text, clean text or base64."""

import asyncio
import binascii
import codecs

from brood_engine.core.streams import Source
from brood_engine.output.clean import clean
from brood_engine.output.outputs import Outputs, whole_start
from brood_protocol.data import Chunk, Output
from brood_protocol.params import Encoding

_EMPTY = Output("", 0, 0, "")
_CLEANED_IN_PLACE = 1 << 14
_LONGEST_CHARACTER = 4
_LONGEST_ESCAPE = 256


async def output(
    outputs: Outputs,
    source: Source,
    final: bool,
    limit: int,
    encoding: Encoding | None,
    terminal: bool,
) -> Output:
    """The whole stream if it fits in `limit`, else its head and tail. `final`: it will not grow."""
    stored = source.layout
    if not stored.size:
        return _EMPTY
    start, head = outputs.read(source, 0, limit if stored.size <= limit else limit - limit // 2)
    head, tail = b"" if start else head, b""
    whole = len(head) == stored.size
    if not whole:
        tail = outputs.read_end(source, limit - len(head), after=len(head))
    is_cut = tail and encoding == "clean"
    before = just_before(outputs, source, stored.size - len(tail)) if is_cut else b""
    if encoding != "base64":
        head = head if whole and final else whole_end(head)
        tail = whole_start(tail if final else whole_end(tail))
    omitted = stored.size - len(head) - len(tail)
    dropped = min(stored.dropped, omitted)
    data = await _encode(head, encoding, terminal)
    end = await _encode(tail, encoding, terminal, before)
    return Output(data, stored.size, omitted, end, dropped)


async def chunk(
    outputs: Outputs,
    source: Source,
    final: bool,
    offset: int,
    limit: int,
    encoding: Encoding | None,
    terminal: bool,
) -> Chunk:
    """The bytes from `offset`, which counts from the end if it is negative."""
    size = source.layout.size
    asked = max(0, size + offset) if offset < 0 else offset
    is_text = encoding != "base64"
    spare = _LONGEST_CHARACTER if is_text and limit else 0
    start, data = outputs.read(source, asked, limit + 2 * spare)
    dropped = start - asked
    if is_text and start and (offset < 0 or dropped):
        start, data = start + len(data) - len(whole_start(data)), whole_start(data)
    if is_text and (len(data) > limit or (start + len(data) == size and not final)):
        # A limit smaller than one character still gives one, so that a reader always gets on.
        cuts = (whole_end(data[:n]) for n in range(limit, limit + spare))
        cut = next(filter(None, cuts), b"")
        if encoding == "clean" and len(data) > limit and b"\n" in cut:
            cut = cut[: cut.rindex(b"\n") + 1]  # a line is only clean as a whole
        data = cut
    end = start + len(data)
    before = just_before(outputs, source, start) if encoding == "clean" else b""
    text = await _encode(data, encoding, terminal, before)
    return Chunk(text, end, size, dropped, final and end >= size)


def whole_end(data: bytes) -> bytes:
    """`data` without the start of a UTF-8 character that goes on after it."""
    end = whole_start(data[-3:])
    _, used = codecs.utf_8_decode(end, "replace", False)
    return data[: len(data) - len(end) + used]


def just_before(outputs: Outputs, source: Source, at: int) -> bytes:
    """What `clean` needs in order to recognise an escape that a cut at `at` goes through."""
    start, data = outputs.read(source, max(0, at - _LONGEST_ESCAPE), min(at, _LONGEST_ESCAPE))
    return data if start + len(data) == at else b""


async def _encode(
    data: bytes, encoding: Encoding | None, terminal: bool, before: bytes = b""
) -> str:
    if encoding == "base64":
        return binascii.b2a_base64(data, newline=False).decode()
    text = data.decode(errors="replace")
    if encoding != "clean":
        return text
    context = before.decode(errors="replace")
    if len(text) <= _CLEANED_IN_PLACE:
        return clean(text, context, terminal)
    return await asyncio.to_thread(clean, text, context, terminal)
