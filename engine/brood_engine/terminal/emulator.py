"""An xterm without colours: pyte's screen, with what programs use of xterm and pyte lacks.

Escapes are split up here and not by `pyte.Stream`, which prints the ones that it does not know,
raises on unexpected parameters, and cannot be paused.
"""

import codecs
import re
from collections.abc import Iterator

import pyte
from pyte.screens import Margins
from wcwidth import wcwidth

_TOKEN = re.compile(
    r"(?P<text>[ -~]{1,128}|[^\x00-\x9f])"
    r"|\x1b\[(?P<numbers>[0-?]*+)(?P<final>[ -/]*+[@-~])"
    r"|\x1b[\]PX^_][^\a\x1b]{0,65536}+(?:\a|\x1b\\)"
    r"|(?P<cut>\x1b(?:\[[ -?]{0,256}|[\]PX^_][^\a\x1b]{0,65536}\x1b?|[ -/]{0,8})\Z)"
    r"|\x1b(?P<escape>[ -/]*+[0-~])"
    r"|(?P<control>.)",
    re.DOTALL,
)
_CONTROLS = pyte.Stream.basic
_ESCAPES = {**pyte.Stream.escape, "E": "next_line"}
_ONE_NUMBER = {final: pyte.Stream.csi[final] for final in "@ABCDEFGLMPXadeg"} | {
    "`": "cursor_to_column",
    "S": "scroll_up",
    "T": "scroll_down",
    "Z": "tab_back",
    "b": "repeat",
}
_ALTERNATE_SCREEN = {47, 1047, 1049}
_APPLICATION_CURSOR, _ORIGIN, _WRAP, _INSERT, _NEW_LINE = 1, 6, 7, 4, 20
_LONGEST_CELL = 16  # a character with its accents
_TAB = 8


class Emulator(pyte.Screen):
    def __init__(self, rows: int, cols: int) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._cut = ""
        """The start of an escape whose end has not come."""
        super().__init__(cols, rows)

    def reset(self) -> None:
        super().reset()
        self.application_cursor = False
        """Whether the program has asked for the other codes of the arrow keys."""
        self._main: dict[int, pyte.screens.StaticDefaultDict[int, pyte.screens.Char]] | None = None
        """The lines of the main screen, while the alternate one is shown."""
        self._main_cursor = (0, 0)
        self._was_addressed = False
        """The cursor has been sent to a given row since a line was last added at the bottom."""
        self._last = " "

    @property
    def is_full_screen(self) -> bool:
        return self._main is not None or self._was_addressed

    @property
    def position(self) -> tuple[int, int]:
        return self.cursor.y, min(self.cursor.x, self.columns - 1)

    def line(self, row: int) -> str:
        line, text, column = self.buffer[row], [], 0
        end = min(max(line, default=-1) + 1, self.columns)
        while column < end:  # a wide character takes two cells, either of which may be overwritten
            cell = line[column].data or " "
            is_whole = wcwidth(cell[0]) != 2 or not line[column + 1].data or column + 1 == end
            text.append(cell if is_whole else " ")
            column += 2 if is_whole and wcwidth(cell[0]) == 2 else 1
        return "".join(text).rstrip(" ")

    def feed(self, data: bytes) -> Iterator[None]:
        """Yields after each small step, so that the caller can pause or give up."""
        text, self._cut = self._cut + self._decoder.decode(data), ""
        for token in _TOKEN.finditer(text):
            if token["text"]:
                self._print(token["text"])
            elif token["final"]:
                self._obey(token["numbers"], token["final"])
            elif token["cut"]:
                self._cut = token["cut"]
            elif (escape := token["escape"] or "")[:1] in ("(", ")"):
                self.define_charset(escape[1:], escape[0])
            elif method := _ESCAPES.get(escape) or _CONTROLS.get(token["control"]):
                getattr(self, method)()
            yield

    def note_gap(self) -> None:
        """What is fed next does not follow on from what was fed last."""
        self._cut = ""
        self._decoder.reset()

    def _print(self, text: str) -> None:
        if wcwidth(text[0]) > 0:
            self._last = text[-1]
        elif (x := self.cursor.x) == 0 or len(
            self.buffer[self.cursor.y][x - 1].data
        ) > _LONGEST_CELL:
            return
        if wcwidth(text[0]) == 2 and self.cursor.x == self.columns - 1:
            self.cursor.x += 1  # it does not fit, and so wraps
        self.draw(text)

    def _obey(self, parameters: str, final: str) -> None:
        digits = parameters.removeprefix("?")
        if final == "m" or len(digits) > 64 or digits.strip("0123456789;") or ":" in digits:
            return
        numbers = [min(int(n), 9999) if n.isdecimal() else 0 for n in digits.split(";")]
        first, second, is_private = numbers[0], [*numbers, 0][1], digits != parameters
        match final:
            case "h" | "l":
                for number in numbers:
                    self._switch(number, is_private, on=final == "h")
            case "J" if first <= 2:
                self.erase_in_display(first)
            case "K" if first <= 2:
                self.erase_in_line(first)
            case _ if is_private:
                pass
            case "H" | "f":
                self._was_addressed = True
                self.cursor_position(first, second)
            case "r":
                self.set_margins(first or 1, second or self.lines)
            case "s":
                self.save_cursor()
            case "u":
                self.restore_cursor()
            case _ if final in _ONE_NUMBER:
                self.margins = self.margins or Margins(0, self.lines - 1)
                getattr(self, _ONE_NUMBER[final])(first)

    def _switch(self, mode: int, is_private: bool, on: bool) -> None:
        if mode in ((_ORIGIN, _WRAP) if is_private else (_INSERT, _NEW_LINE)):
            (self.set_mode if on else self.reset_mode)(mode, private=is_private)
        elif is_private and mode == _APPLICATION_CURSOR:
            self.application_cursor = on
        elif is_private and mode in _ALTERNATE_SCREEN and on and self._main is None:
            self._main, self._main_cursor = dict(self.buffer), self.position
            self.buffer.clear()
        elif is_private and mode in _ALTERNATE_SCREEN and not on and self._main is not None:
            self.buffer.clear()
            self.buffer.update(self._main)
            self._main, self._was_addressed = None, False
            self._fit(*self._main_cursor)

    def set_size(self, rows: int, cols: int) -> None:
        """Lines are cut, not wrapped again, as in xterm."""
        if (rows, cols) != (self.lines, self.columns):
            position = self.position
            self.tabstops.update(range(self.columns + -self.columns % _TAB, cols, _TAB))
            self.lines, self.columns, self.margins = rows, cols, None
            self._fit(*position)

    def _fit(self, row: int, column: int) -> None:
        """Drop what is outside the screen: from the top, as far as the cursor's line needs."""
        excess = max(0, row + 1 - self.lines)
        kept = {y - excess: line for y, line in self.buffer.items() if 0 <= y - excess < self.lines}
        self.buffer.clear()
        self.buffer.update(kept)
        for line in kept.values():
            for x in [x for x in line if x >= self.columns]:
                del line[x]
        self.cursor.y, self.cursor.x = row - excess, min(column, self.columns - 1)

    def next_line(self) -> None:
        self.carriage_return()
        self.index()

    def scroll_up(self, count: int) -> None:
        self._scroll(self._region().top, count or 1)

    def scroll_down(self, count: int) -> None:
        self._scroll(self._region().top, -(count or 1))

    def tab_back(self, count: int) -> None:
        stops = sorted(stop for stop in self.tabstops if stop < self.cursor.x)
        self.cursor.x = stops[-(count or 1)] if len(stops) >= (count or 1) else 0

    def repeat(self, count: int) -> None:
        most = 128 if _INSERT in self.mode else self.columns  # each insertion moves the whole line
        self.draw(self._last * min(count or 1, most))

    def _region(self) -> Margins:
        return self.margins or Margins(0, self.lines - 1)

    def _scroll(self, top: int, count: int) -> None:
        """Move the lines from `top` to the region's bottom up, or down if `count` is negative."""
        rows = range(top, self._region().bottom + 1)
        lines = {y - count: self.buffer.pop(y) for y in rows if y in self.buffer}
        self.buffer.update({y: line for y, line in lines.items() if y in rows})

    # Where pyte differs from xterm, or takes long.

    def index(self) -> None:
        region = self._region()
        if self.cursor.y == region.bottom:
            self._scroll(region.top, 1)
            self._was_addressed &= region != (0, self.lines - 1)
        else:
            self.cursor.y = min(self.cursor.y + 1, self.lines - 1)

    def delete_lines(self, count: int | None = None) -> None:
        if self._region().top <= self.cursor.y <= self._region().bottom:
            self._scroll(self.cursor.y, count or 1)
            self.carriage_return()

    def erase_in_display(self, how: int = 0, *args: object, **kwargs: object) -> None:
        for y in (range(self.cursor.y + 1, self.lines), range(self.cursor.y), range(self.lines))[
            how
        ]:
            self.buffer.pop(y, None)
        self.erase_in_line(how)

    def save_cursor(self) -> None:
        self.savepoints.clear()
        super().save_cursor()

    def restore_cursor(self) -> None:
        """What was saved can be restored more than once, and also outside the region."""
        margins, self.margins = self.margins, None
        super().restore_cursor()
        self.margins = margins
        self.save_cursor()
