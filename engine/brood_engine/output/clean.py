"""Output as a terminal would leave it.

The terminal is endlessly wide and keeps all that scrolls off it. Escapes that only change how
text looks are removed by regex; the screen below is run only if the cursor ever moves.
"""

import re
import sys
import unicodedata
from collections.abc import Iterator

from brood_engine.output.redraws import keep_hidden_text

_ROWS = 24  # a stream does not say how tall its terminal was; this grows as rows are addressed
_FARTHEST = 1000  # rows or columns that one escape can open up
_TAB = 8
_PIECE = 1 << 16  # characters in one call into C, during which no other thread runs

_MOVE = r"\[[0-9;]*+[@A-HJKLMPX`adefsu]|\[\?1049[hl]|[78DEMc]"
# Each may lack its end, as where a slice stops. A newline ends an unterminated string.
_CSI = r"\[[0-?]*+[ -/]*+"
_STRING = r"[\]PX^_][^\a\x1b\n]*+"
_ANY = rf"{_CSI}[@-~]?|{_STRING}(?:\a|\x1b\\)?|[ -/]*+[0-~]?"

_ESCAPE = re.compile(rf"\x1b(?:{_ANY})")
_INERT_ESCAPE = re.compile(rf"\x1b(?:\[[0-9;]*+m|(?!{_MOVE})(?:{_ANY}))")
_INERT_CONTROL = re.compile(r"[\x00-\x07\x0e-\x1a\x1c-\x1f\x7f-\x9f]")
_MOVEMENT = re.compile(rf"([\r\b]|\x1b(?:{_MOVE}))")


def clean(text: str, before: str = "", terminal: bool = True) -> str:
    """`text` without escapes, and with its redraws applied. Time and memory are linear.

    If `text` is a slice, pass what came just `before` it, so that an escape that the cut went
    through is recognised. If it was not written to a `terminal`, only redraws hide other text.
    """
    opened = before.rfind("\x1b")
    if opened >= 0 and (cut := _ESCAPE.match(before + text[:4096], opened)):
        text = text[max(0, cut.end() - len(before)) :]
    text = "".join(_INERT_CONTROL.sub("", _INERT_ESCAPE.sub("", p)) for p in _pieces(text))
    for newline in ("\r\n", "\r\n", "\v", "\f"):  # a terminal makes a program's CRLF into CR CRLF
        text = text.replace(newline, "\n")
    if not terminal:
        text = keep_hidden_text(text)
    # gcc and grep follow each colour with "erase to the right", where there is nothing yet.
    plain = text.replace("\x1b[K", "")
    if not any(control in plain for control in "\r\b\x1b"):
        return plain
    screen = _Screen(allowance=min(8 * len(text), len(text) // 4 + (1 << 21)) + 64 * _FARTHEST)
    for piece in _pieces(text):
        *pairs, rest = _MOVEMENT.split(piece)
        for written, movement in zip(pairs[::2], pairs[1::2], strict=True):
            if written:
                screen.write(written)
            screen.move(movement)
        screen.write(rest)
        screen.pack_old_lines()
    return screen.text()


def _pieces(text: str) -> Iterator[str]:
    """Slices that cut through no escape."""
    start = 0
    while start < len(text):
        end = start + _PIECE
        if (opened := text.rfind("\x1b", start, end)) >= 0 and (
            last := _ESCAPE.match(text, opened)
        ):
            end = max(end, last.end())
        yield text[start:end]
        start = end


def _cells(text: str, column: int, wide_tabs: bool) -> list[str]:
    """One string a column. A tab or a wide character is followed by empty ones."""
    if text.isascii() and not wide_tabs:
        return list(text)
    cells: list[str] = []
    base = -1
    for character in text:
        if unicodedata.category(character) in ("Mn", "Me", "Cf") and 0 <= base:
            if len(cells[base]) < 32:
                cells[base] += character
            continue
        base = len(cells)
        cells.append(sys.intern(character))
        if character == "\t" and wide_tabs:
            cells += [""] * (-(column + len(cells)) % _TAB)
        elif unicodedata.east_asian_width(character) in "WF":
            cells.append("")
    return cells


def _split_cell(line: list[str], column: int) -> None:
    """Blank the tab or wide character that an edit at `column` would cut in two."""
    if column < len(line) and not line[column]:
        start = end = column
        while not line[start]:
            start -= 1
        while end < len(line) and not line[end]:
            end += 1
        line[start:end] = " " * (end - start)


class _Screen:
    """Lines and a cursor. A line stays a string until the cursor edits it.

    A short escape can ask for much work: a wide gap, or a shift of a huge line. Such work is paid
    from `allowance`, which real programs never exhaust, and is skipped once that is spent.
    """

    def __init__(self, allowance: int) -> None:
        self._allowance = allowance
        self._lines: list[str | list[str]] = [""]
        self._redrawn: set[int] = set()
        self._row = self._column = self._packed = 0
        self._saved = (0, 0)
        self._height = _ROWS
        self._floor = 0  # the first line of the alternate screen, while that is shown
        self._saved_main = (0, 0)

    def text(self) -> str:
        lines = self._lines
        while len(lines) > self._row + 1 and not "".join(lines[-1]).strip(" "):
            lines.pop()
        for row, line in enumerate(lines):
            # Trailing spaces on a redrawn line only erased something, unless they end a prompt.
            if row in self._redrawn and line and line[-1] == " ":
                kept = self._column if row == self._row else 0
                cells = line if isinstance(line, list) else _cells(line, 0, kept > 0)
                lines[row] = "".join(cells[:kept]) + "".join(cells[kept:]).rstrip(" ")
        return "\n".join(line if isinstance(line, str) else "".join(line) for line in lines)

    def pack_old_lines(self) -> None:
        """Turn the lines that have scrolled far away back into strings, which are much smaller."""
        end = len(self._lines) - _FARTHEST
        for row in range(self._packed, end):
            if isinstance(line := self._lines[row], list):
                text = "".join(line)
                self._lines[row] = text.rstrip(" ") if row in self._redrawn else text
                self._redrawn.discard(row)
        self._packed = max(self._packed, end)

    def write(self, text: str) -> None:
        first, *rest = text.split("\n")
        self._draw(first)
        for index, piece in enumerate(rest):
            self._reach()
            self._row, self._column = self._row + 1, 0
            if self._row == len(self._lines):
                self._lines += [*rest[index:-1], ""]
                self._row = len(self._lines) - 1
                self._draw(rest[-1])
                return
            self._draw(piece)

    def move(self, movement: str) -> None:
        match movement:
            case "\r":
                self._column = 0
            case "\b":
                self._column = max(0, self._column - 1)
            case "\x1b7" | "\x1b[s":
                self._saved = self._row, self._column
            case "\x1b8" | "\x1b[u":
                self._go(*self._saved)
            case "\x1bD":
                self._row += 1
            case "\x1bE":
                self.write("\n")
            case "\x1bM":
                self._go(self._row - 1, self._column)
            case "\x1bc":
                self._go(self._top(), 0)
                self._erase_screen(0)
            case "\x1b[?1049h" if not self._floor:
                self._saved_main, self._floor = (self._row, self._column), len(self._lines)
                self._lines.append("")
                self._go(self._floor, 0)
            case "\x1b[?1049l" if self._floor:
                del self._lines[self._floor :]
                self._floor = 0
                self._go(*self._saved_main)
            case _ if "?" not in movement:
                first, second, *_ = *movement[2:-1].split(";", 2), ""
                self._control(movement[-1], int(first[:9] or 0), int(second[:9] or 0))

    def _control(self, final: str, first: int, second: int) -> None:
        row, column, count = self._row, self._column, first or 1
        match final:
            case "A" | "F":
                self._go(row - count, column if final == "A" else 0)
            case "B" | "e" | "E":
                self._go(row + count, 0 if final == "E" else column)
            case "C" | "a":
                self._go(row, column + count)
            case "D":
                self._go(row, column - count)
            case "G" | "`":
                self._go(row, count - 1)
            case "d":
                self._go(self._top() + count - 1, column)
            case "H" | "f":
                self._go(self._top() + count - 1, second - 1)
            case "J":
                self._erase_screen(first)
            case "K" if row < len(self._lines):
                self._erase_line(first)
            case "@" | "P" | "X" if row < len(self._lines):
                self._edit_line(final, count)
            case "L" | "M":
                self._shift_lines(final, count)
                self._column = 0

    def _go(self, row: int, column: int) -> None:
        self._row, self._column = max(self._floor, row), max(0, column)

    def _top(self) -> int:
        return max(self._floor, len(self._lines) - self._height)

    def _afford(self, work: int) -> bool:
        if work > self._allowance:
            return False
        self._allowance -= work
        return True

    def _afford_tabs(self, text: str) -> bool:
        return "\t" in text and self._afford(_TAB * text.count("\t"))

    def _gap(self, wanted: int) -> int:
        gap = min(wanted, _FARTHEST)
        return gap if self._afford(gap) else 1

    def _reach(self) -> None:
        """Make the cursor's line exist. Moving there does not, since programs probe the size."""
        missing = self._row + 1 - len(self._lines)
        if missing > 0:
            top = self._top()
            self._lines += [""] * self._gap(missing)
            self._row = len(self._lines) - 1
            self._height = min(max(self._height, len(self._lines) - top), _FARTHEST)

    def _line(self) -> list[str]:
        self._reach()
        line = self._lines[self._row]
        if isinstance(line, str):
            line = self._lines[self._row] = _cells(line, 0, self._afford_tabs(line))
        return line

    def _draw(self, text: str) -> None:
        if not text:
            return
        line = self._line()
        if self._column > len(line):
            line += " " * self._gap(self._column - len(line))
            self._column = len(line)
        start = self._column
        cells = _cells(text, start, wide_tabs := self._afford_tabs(text))
        end = self._column = start + len(cells)
        if start < len(line):
            self._redrawn.add(self._row)
            if wide_tabs:  # a tab passes over what is there
                self._keep_under_tabs(line, start, cells)
            _split_cell(line, start)
            _split_cell(line, end)
        line[start:end] = cells

    @staticmethod
    def _keep_under_tabs(line: list[str], start: int, cells: list[str]) -> None:
        for index in range(min(len(cells), len(line) - start)):
            if cells[index] == "\t":
                width = _TAB - (start + index) % _TAB
                _split_cell(line, start + index)
                _split_cell(line, start + index + width)
                under = line[start + index : start + index + width]
                cells[index : index + width] = under + [" "] * (width - len(under))

    def _erase_line(self, mode: int) -> None:
        if mode == 2 or (mode == 0 and not self._column):
            self._lines[self._row] = ""
            self._redrawn.discard(self._row)
        elif mode == 0:
            line = self._line()
            _split_cell(line, self._column)
            del line[self._column :]
        elif mode == 1:
            self._blank(0, self._column + 1)

    def _blank(self, start: int, end: int) -> None:
        line = self._line()
        _split_cell(line, start)
        _split_cell(line, end)
        if end >= len(line):
            del line[start:]
        elif self._afford(end - start):
            line[start:end] = " " * (end - start)

    def _edit_line(self, final: str, count: int) -> None:
        line, column = self._line(), self._column
        if final == "X":
            self._blank(column, column + count)
        elif column < len(line) and self._afford((len(line) - column) // 64):
            _split_cell(line, column)
            if final == "@":
                line[column:column] = " " * self._gap(count)
            else:
                _split_cell(line, column + count)
                del line[column : column + count]

    def _shift_lines(self, final: str, count: int) -> None:
        lines, row = self._lines, self._row
        if row < len(lines) and self._afford((len(lines) - row) // 64):
            if final == "L":
                lines[row:row] = [""] * self._gap(count)
            else:
                lines[row : row + count] = [] if row + count < len(lines) else [""]

    def _erase_screen(self, mode: int) -> None:
        """Mode 3 erases what has scrolled off. That is the log, so it is ignored."""
        lines, row, top = self._lines, self._row, self._top()
        if mode == 0 and row < len(lines):
            self._erase_line(0)
            # Without its blank rows the screen would slide up over older lines. `text` trims them.
            keep = len(lines) - row - 1 if top and row >= top else 0
            lines[row + 1 :] = [""] * (keep if self._afford(keep) else 0)
        elif mode in (1, 2):
            end = len(lines) if mode == 2 else min(row, len(lines))
            if end > top and self._afford(end - top):
                lines[top:end] = [""] * (end - top)
            if mode == 1 and row < len(lines):
                self._erase_line(1)
