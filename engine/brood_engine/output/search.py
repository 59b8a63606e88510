"""A caller's regex over a growing stream, at a cost that is linear in the stream.

The stream is searched in windows that overlap. Each is cleaned afresh, so a redraw or a match that
spans writes is seen whole, and nothing is remembered but where the next window starts.
"""

from __future__ import annotations

import bisect
import codecs
import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from brood_common import patterns
from brood_engine.output.clean import clean
from brood_protocol.errors import InvalidParams

if TYPE_CHECKING:
    import regex

WINDOW = 256 << 10
OVERLAP = 32 << 10
"""A match is sure to be found if it takes up no more bytes than this."""


@contextlib.contextmanager
def _as_invalid_params() -> Iterator[None]:
    try:
        yield
    except patterns.BadPattern as error:
        raise InvalidParams(f"`pattern` {error}") from None


compile_pattern = _as_invalid_params()(patterns.compile_pattern)


class Search:
    """One stream's search. Pass `scan` up to WINDOW bytes from `start`, for as long as it grows."""

    def __init__(
        self, pattern: regex.Pattern[str], start: int, before: bytes = b"", terminal: bool = True
    ) -> None:
        self._pattern, self._terminal = pattern, terminal
        self.start = self.searched = start
        self._before = before.decode(errors="replace")
        # Stands for what precedes the window, so that `^` and `\A` do not match at its edge.
        self._edge = ""

    def skip_to(self, start: int) -> None:
        """Pass over bytes that are no longer stored."""
        self.start, self._before, self._edge = start, "", "\0"

    def scan(self, window: bytes, more: bool) -> tuple[str, int] | None:
        """The first match and the offset after it. `more`: the stream goes on past the window.

        Blocks for up to a few seconds, mostly without the GIL. Raises InvalidParams for a runaway.
        """
        text = self._clean(window)
        found = self._find(text)
        # At the window's edge `$` matches falsely and `\d+` stops short; the next one will tell.
        if found and not (more and found.end() == len(text) and self._matches_in_overlap(window)):
            return found[0], self.start + self._length(window, text[: found.end()])
        self.searched = self.start + len(window)
        if len(window) > OVERLAP:
            self._drop(window, len(window) - OVERLAP)
        return None

    def _clean(self, data: bytes) -> str:
        whole_characters, _ = codecs.utf_8_decode(data, "replace", False)
        return self._edge + clean(whole_characters, self._before, self._terminal)

    def _find(self, text: str) -> regex.Match[str] | None:
        with _as_invalid_params():
            return patterns.search(self._pattern, text, len(self._edge))

    def _matches_in_overlap(self, window: bytes) -> bool:
        return len(window) > OVERLAP and self._find(self._clean(window[-OVERLAP:])) is not None

    def _length(self, window: bytes, text: str) -> int:
        """How many of the window's bytes it takes to show `text`."""
        plain = text[len(self._edge) :].encode()
        if window.startswith(plain):
            return len(plain)
        sizes = range(len(window))
        return bisect.bisect(sizes, False, key=lambda n: self._clean(window[:n]).startswith(text))

    def _drop(self, window: bytes, most: int) -> None:
        """Move on by nearly `most` bytes: to the start of a line, or else of a character."""
        count = window.rfind(b"\n", max(0, most - OVERLAP), most) + 1
        if not count and most < OVERLAP:
            return
        self._edge = "\n" if count else "\0"
        if not count:
            starts = (n for n in range(most, most - 4, -1) if window[n] & 0xC0 != 0x80)
            count = next(starts, most)
        self._before = window[max(0, count - 256) : count].decode(errors="replace")
        self.start += count
