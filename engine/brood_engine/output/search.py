"""A caller's regex over a growing stream, at a cost that neither of them can run up.

The stream is searched in windows that overlap. Each is cleaned afresh, so a redraw or a match that
spans writes is seen whole, and nothing is remembered but where the next window starts.
"""

import bisect
import codecs
import re

import regex

from brood_engine.output.clean import clean
from brood_protocol.errors import InvalidParams

WINDOW = 256 << 10
OVERLAP = 32 << 10
"""A match is sure to be found if it takes up no more bytes than this."""

_PATIENCE = 1.0  # CPU seconds for one window
_LARGEST = 20_000  # nodes in a compiled pattern, at up to a kilobyte each

_PIECE = re.compile(
    r"""\\.
      | \[\^?\]?(?:\\.|\[:\w+:\]|[^\]])*+\]
      | \{(?P<least>\d+)(?:,\d*)?\}[?+]?
      | [*?+][?+]?
      | .""",
    re.VERBOSE | re.DOTALL,
)


def compile_pattern(source: str) -> regex.Pattern[str]:
    """Raises InvalidParams for a pattern that is wrong, or too large to compile safely."""
    if _unrolled_size(source) > _LARGEST:
        raise InvalidParams(
            "`pattern` is too large once its repeats are multiplied out; "
            "use smaller counts, or nest fewer repeats"
        )
    try:
        return regex.compile(source, regex.MULTILINE, cache_pattern=False)
    except RecursionError:
        raise InvalidParams("`pattern` nests too deeply; use fewer groups") from None
    except Exception as error:  # its parser lets ValueError, KeyError and others through
        raise InvalidParams(
            f"`pattern` is not a regex ({error}); "
            "put a backslash before any of .^$*+?()[]{}|\\ that is meant as text"
        ) from None


def _unrolled_size(source: str) -> int:
    """`regex` copies a repeat's body for each required turn, with no timeout and the GIL held."""
    outer: list[int] = []
    size = last = 0
    for piece in _PIECE.finditer(source):
        text = piece[0]
        if text == "(":
            outer.append(size)
            size = last = 0
        elif text == ")" and outer:
            size, last = outer.pop() + size, size
        elif piece["least"] or text[0] == "+":
            copies = int(piece["least"] or 1)
            size, last = size + last * copies, last * (copies + 1)
        else:
            # In verbose mode a repeat passes over spaces to reach its body.
            size, last = size + 1, max(last, 1) if text.isspace() else 1
    return size + sum(outer)


class Search:
    """One stream's search. Pass `scan` up to WINDOW bytes from `start`, for as long as it grows."""

    def __init__(self, pattern: regex.Pattern[str], start: int, before: bytes = b"") -> None:
        self._pattern = pattern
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
        if found and not (more and found.end() == len(text) and self._recurs(window)):
            return found[0], self.start + self._length(window, text[: found.end()])
        self.searched = self.start + len(window)
        if len(window) > OVERLAP:
            self._drop(window, len(window) - OVERLAP)
        return None

    def _clean(self, data: bytes) -> str:
        whole_characters, _ = codecs.utf_8_decode(data, "replace", False)
        return self._edge + clean(whole_characters, self._before)

    def _find(self, text: str) -> regex.Match[str] | None:
        try:
            return self._pattern.search(text, len(self._edge), concurrent=True, timeout=_PATIENCE)
        except (TimeoutError, MemoryError):
            raise InvalidParams(
                f"`pattern` backtracks too much: it spent over {_PATIENCE:.0f} s on one piece of "
                "output; avoid nested or overlapping repeats such as (a|aa)+"
            ) from None

    def _recurs(self, window: bytes) -> bool:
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
