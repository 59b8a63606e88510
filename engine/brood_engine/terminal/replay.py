"""Feeding stored output to an emulator, which is too slow to be given all of a long stream.

Output is skipped up to the last point from which the screen is drawn afresh: a clearing of the
screen, or enough plain lines to scroll all else away. Of what is skipped, only the changes of mode
are fed. If there is no such point and time runs out, the replay jumps to near the end.
"""

import re
import time
from collections.abc import Callable, Iterator

from brood_engine.terminal.emulator import Emulator

MOST_ROWS, MOST_COLS = 300, 1000

_WINDOW = 2 << 20  # nothing further back is looked at, but for the modes set in the first block
_BLOCK = 16 << 10
_STEP = 512
_MOST_CPU = 1.0
_MOST_SEARCHED = 16

_CLEARS = (b"\x1b[H\x1b[2J", b"\x1b[H\x1b[J", b"\x1b[2J\x1b[H", b"\x1b[2J\x1b[3J\x1b[H", b"\x1bc")
_MODE = re.compile(rb"\x1b(?:\[\?[0-9;]{1,32}[hl]|\[[0-9;]{0,16}r|\[4[hl]|[()][0B]|c)")
_PLACES_CURSOR = re.compile(rb"\x1b\[[0-9;]*+H")
_LEAVES_THE_LINE = re.compile(rb"\x1b(?:\[[0-9;]*+[AFHLMSTdfru]|[8M])")

Read = Callable[[int, int], tuple[int, bytes]]
"""From an offset and a limit to the first stored bytes, and where they start."""


class Replay:
    def __init__(self, rows: int, cols: int) -> None:
        self.emulator = Emulator(min(rows, MOST_ROWS), min(cols, MOST_COLS))
        self.offset = 0
        self._deadline = 0.0

    def advance(
        self, read: Read, end: int, sizes: tuple[tuple[int, int, int], ...]
    ) -> Iterator[None]:
        """Up to the offset `end`, through the resizes in `sizes`. Yields after each small step."""
        self._deadline = time.thread_time() + _MOST_CPU
        due = [size for size in sizes if size[0] <= end]
        passed = sum(offset <= self.offset for offset, _, _ in due)
        for offset, rows, cols in due[max(passed - 1, 0) :]:
            yield from self._feed_to(read, offset)
            self.emulator.set_size(min(rows, MOST_ROWS), min(cols, MOST_COLS))
        yield from self._feed_to(read, end)

    def _feed_to(self, read: Read, end: int) -> Iterator[None]:
        if end - self.offset > _WINDOW:
            yield from self._skip(read(self.offset, _BLOCK)[1])
            self.offset = end - _WINDOW
        while self.offset < end:
            start, data = read(self.offset, end - self.offset)
            if start > self.offset:
                self.emulator.note_gap()
            for part in _by_screen(data[: max(0, end - start)]):
                yield from self._feed(part)
            self.offset = min(start + len(data), end) if data else end

    def _feed(self, data: bytes) -> Iterator[None]:
        at = _last_fresh_start(data, self.emulator.lines) if len(data) > _BLOCK else 0
        yield from self._skip(data[:at])
        while at < len(data):
            overdue = time.thread_time() - self._deadline
            if overdue > _MOST_CPU:  # even the last block is too much
                yield from self._skip(data[at:])
                return
            if overdue > 0 and len(data) - at > _BLOCK:
                # What comes before the cursor is next sent somewhere would be drawn out of place.
                placed = _PLACES_CURSOR.search(data, len(data) - _BLOCK)
                near_end = placed.start() if placed else len(data) - _BLOCK
                yield from self._skip(data[at:near_end])
                at = near_end
            yield from self.emulator.feed(data[at : at + _STEP])
            at += _STEP

    def _skip(self, data: bytes) -> Iterator[None]:
        if not data:
            return
        self.emulator.note_gap()
        for at in range(0, len(data), _BLOCK):
            found = _MODE.findall(data, max(0, at - 40), at + _BLOCK)
            last_of_each = [*dict.fromkeys(reversed(found))][:32]
            yield from self.emulator.feed(b"".join(reversed(last_of_each)))
            yield


def _by_screen(data: bytes) -> list[bytes]:
    """Cut where a program switches screens, since clearing one leaves the other as it was."""
    parts: list[bytes] = []
    end = len(data)
    while len(parts) < _MOST_SEARCHED and (at := data.rfind(b"\x1b[?1049", 0, end)) > 0:
        parts.append(data[at:end])
        end = at
    return [data[:end], *reversed(parts)]


def _last_fresh_start(data: bytes, rows: int) -> int:
    start, end = 0, len(data)
    for _ in range(_MOST_SEARCHED):
        start = end
        for _ in range(2 * rows + 1):  # the first half may be needed to reach the bottom
            start = max(data.rfind(b"\n", 0, start), 0)
        if end - start > 16 * _BLOCK or not start:
            start = 0
            break
        if not _LEAVES_THE_LINE.search(data, start, end):
            break
        start, end = 0, start
    return max(start, *(data.rfind(clear, start) for clear in _CLEARS))
