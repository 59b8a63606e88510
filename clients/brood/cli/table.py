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
    width = console.terminal_size(console.STDOUT)[1] if os.isatty(console.STDOUT) else None
    console.print_line("\n".join(format_rows(records, width)))


def format_rows(
    records: Sequence[Mapping[str, object]],
    width: int | None,
    missing: str = "-",
    cut_first: Sequence[str] = (),
) -> list[str]:
    """One line each, under headings. A column that is None throughout is left out."""
    names = [name for name in records[0] if any(each[name] is not None for each in records)]
    columns = [[Styled(n.upper(), "bold"), *(record[n] for record in records)] for n in names]
    return _align(columns, width, missing, [names.index(n) for n in cut_first if n in names])


def format_line(cells: Sequence[object], width: int) -> str:
    return _align([[cell] for cell in cells], width)[0]


def print_record(record: Mapping[str, object]) -> None:
    """One line for each field that is not None."""
    names = [Styled(name, "bold") for name, value in record.items() if value is not None]
    console.print_line("\n".join(_align([names, [record[name] for name in names]], None)))


def width_of(text: str) -> int:
    """The columns that printable text takes on a terminal."""
    return len(text) if text.isascii() else sum(map(_WIDTHS.__getitem__, text))


class _Widths(dict[str, int]):
    """Of each character, worked out when it is first met."""

    def __missing__(self, character: str) -> int:
        from unicodedata import category, east_asian_width

        is_mark, is_wide = category(character) in ("Mn", "Me"), east_asian_width(character) in "WF"
        return self.setdefault(character, 0 if is_mark else 1 + is_wide)


_WIDTHS = _Widths()


def clip(text: str, width: int, mark: str = "…") -> str:
    if width_of(text) <= width:
        return text
    text = text[:width]
    while text and width_of(text + mark) > width:
        text = text[:-1]
    return text + mark


def _align(
    columns: Sequence[Sequence[object]],
    width: int | None,
    missing: str = "-",
    cut_first: Sequence[int] = (),
) -> list[str]:
    texts = [[missing if c is None else printable(str(c)) for c in column] for column in columns]
    widths = [max(map(width_of, set(column))) for column in texts]
    if width is not None:
        for among in (cut_first, range(len(widths))):
            _narrow(widths, width - len(_GAP) * (len(widths) - 1), among)
    colour, padded = console.in_colour(console.STDOUT), []
    for cells, column, room in zip(columns, texts, widths, strict=True):
        fitted = {text: _pad(clip(text, room), room) for text in set(column)}
        parts = [fitted[text] for text in column]
        padded.append(list(map(_paint, cells, parts)) if colour else parts)
    return [_GAP.join(parts).rstrip(" ") for parts in zip(*padded, strict=True)]


def _narrow(widths: list[int], room: int, among: Sequence[int]) -> None:
    """Take from the widest of some columns until the lines fit."""
    widths[:] = [min(width, max(room, _NARROWEST)) for width in widths]
    while among and sum(widths) > room:
        if widths[widest := max(among, key=widths.__getitem__)] <= _NARROWEST:
            return
        widths[widest] -= 1


def _pad(text: str, width: int) -> str:
    return text + " " * (width - width_of(text))


def _paint(cell: object, padded: str) -> str:
    if not isinstance(cell, Styled):
        return padded
    text = padded.rstrip(" ")
    return f"\x1b[{_STYLES[cell.style]}m{text}\x1b[0m{padded[len(text) :]}"
