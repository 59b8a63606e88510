"""The one printer of rows: any list of like records, in aligned columns."""

from __future__ import annotations

import os

from brood.cli import console
from brood_common.text import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_GAP = "  "
_NARROWEST = 12


class Styled(str):
    """Text with a style, which shows on a terminal."""

    style: str

    def __new__(cls, text: str, style: str) -> Styled:
        styled = super().__new__(cls, text)
        styled.style = style
        return styled


def print_rows(records: Sequence[Mapping[str, object]]) -> None:
    """One line each, under headings. A column that is None throughout is left out."""
    names = [name for name in records[0] if any(each[name] is not None for each in records)]
    headings = [Styled(name.upper(), "bold") for name in names]
    _print([headings, *([record[name] for name in names] for record in records)], fit=True)


def print_record(record: Mapping[str, object]) -> None:
    """One line for each field that is not None."""
    fields = [[Styled(name, "bold"), value] for name, value in record.items() if value is not None]
    _print(fields, fit=False)


def width_of(text: str) -> int:
    """The columns that printable text takes on a terminal."""
    if text.isascii():
        return len(text)
    from unicodedata import category, east_asian_width

    return sum(
        0 if category(c) in ("Mn", "Me") else 1 + (east_asian_width(c) in "WF") for c in text
    )


def _print(lines: Sequence[Sequence[object]], fit: bool) -> None:
    texts = [["-" if cell is None else printable(str(cell)) for cell in line] for line in lines]
    widths = [max(map(width_of, column)) for column in zip(*texts, strict=True)]
    if fit and os.isatty(console.STDOUT):
        _narrow(widths, console.terminal_size(console.STDOUT)[1] - len(_GAP) * (len(widths) - 1))
    colour, printed = console.in_colour(console.STDOUT), []
    for line, line_texts in zip(lines, texts, strict=True):
        parts = []
        for cell, text, width in zip(line, line_texts, widths, strict=True):
            text = _clip(text, width)
            padding = " " * (width - width_of(text))
            if colour and isinstance(cell, Styled):
                text = f"\x1b[{_STYLES[cell.style]}m{text}\x1b[0m"
            parts.append(text + padding)
        printed.append(_GAP.join(parts).rstrip(" "))
    console.print_line("\n".join(printed))


def _narrow(widths: list[int], room: int) -> None:
    """Take from the widest column until the lines fit."""
    widths[:] = [min(width, max(room, _NARROWEST)) for width in widths]
    while sum(widths) > room and max(widths) > _NARROWEST:
        widths[widths.index(max(widths))] -= 1


def _clip(text: str, width: int) -> str:
    if width_of(text) <= width:
        return text
    text = text[:width]
    while width_of(text) >= width:
        text = text[:-1]
    return text + "…"
