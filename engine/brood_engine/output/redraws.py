"""For output that no terminal was there to show: telling a redraw from text that it would hide.

A carriage return in a pipe is as often data, such as a CRLF file's, as it is a progress line. So
text is given up only for what looks like a later version of itself. Otherwise the control
character is shown, as `^M` or `^H`.
"""

import io
import re

_WHOLE_SCREEN = re.compile(r"(?:\x1b(?:\[[0-9;]*+[Hdf]|\[[123]J|\[\?1049[hl]|c))++")
_OVERTYPED = re.compile(r"([^\W\d_])(\x08++)(?!\1)(?=[^\W\d_])")
# A line with an escape was written for a terminal, and what it erases is meant to go.
_LINE_WITH_RETURN = re.compile(r"^[^\r\n\x1b]*+\r[^\n\x1b]*+$", re.MULTILINE)
_VERSION = re.compile(r"[^\r]+")
_PROGRESS = re.compile(r"\d ?%|(?<![\d/])\d++/\d++(?!/)|[▀-▟⠀-⣿━]|[=#]{3}")
_NOT_WORDS = re.compile(r"\d ?[kKMGT]?i?B\b|\d[a-zA-Z]{1,2}\b|[\W\d_]")
_FIELD_SEPARATOR = re.compile(r"[;\t]|,\S")


def keep_hidden_text(text: str) -> str:
    """Takes text that has only newlines as line ends, and no escapes but those that move."""
    if "\x1b" in text:
        text = _WHOLE_SCREEN.sub(_line_break, text)
    if "\b" in text:
        text = _OVERTYPED.sub(lambda found: found[1] + "^H" * len(found[2]), text)
    return _LINE_WITH_RETURN.sub(_without_redraws, text) if "\r" in text else text


def _line_break(found: re.Match[str]) -> str:
    return "" if found.string[found.start() - 1 : found.start()] in ("", "\n") else "\n"


def _without_redraws(line: re.Match[str]) -> str:
    kept, old = io.StringIO(), ""
    is_redrawing = line[0].startswith("\r")
    for version in _VERSION.finditer(line[0]):
        if old.strip() and not (is_redrawing := _replaces(version[0], old, is_redrawing)):
            kept.write(old + "^M")
        old = version[0]
    return kept.getvalue() + (old.rstrip(" ") if is_redrawing and line.end() < line.endpos else old)


def _replaces(new: str, old: str, is_redrawing: bool) -> bool:
    """`is_redrawing`: `old` itself replaced something, or was drawn from the start of the line."""
    if new.isspace():
        return len(new) >= len(old.rstrip())
    if old_mark := _PROGRESS.search(old):
        new_mark = _PROGRESS.search(new)
        if is_redrawing and not new_mark:  # a closing message
            return True
        if new_mark and _words(old[: old_mark.end()]) == _words(new[: new_mark.end()]):
            return is_redrawing or not _FIELD_SEPARATOR.search(old)
    is_alike = new.startswith(old) or _words(old) == _words(new)
    return is_alike and (is_redrawing or not _FIELD_SEPARATOR.search(old))


def _words(text: str) -> str:
    """The text's letters, less the units of its numbers."""
    return _NOT_WORDS.sub("", text)
