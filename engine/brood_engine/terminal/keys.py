"""What xterm sends for a named key."""

import re
from typing import NamedTuple

from brood_protocol.errors import InvalidParams

_MODIFIER = re.compile(r"(?i)(c|ctrl|control|m|alt|meta|s|shift)[-+](?=.)|(\^)(?=.)", re.DOTALL)
_SHIFT, _ALT, _CONTROL = 1, 2, 4
_BITS = {"s": _SHIFT, "m": _ALT, "a": _ALT, "c": _CONTROL, "^": _CONTROL}

_CHARACTERS = {"enter": "\r", "tab": "\t", "space": " ", "backspace": "\x7f", "escape": "\x1b"}
_CURSOR_KEYS = {"up": "A", "down": "B", "right": "C", "left": "D", "home": "H", "end": "F"}
_FIRST_FUNCTION_KEYS = {"f1": "P", "f2": "Q", "f3": "R", "f4": "S"}
_NUMBERED = {"insert": 2, "delete": 3, "pageup": 5, "pagedown": 6} | {
    f"f{key}": number for key, number in enumerate((15, 17, 18, 19, 20, 21, 23, 24), 5)
}
_SYNONYMS = {"return": "enter", "esc": "escape", "del": "delete", "pgup": "pageup"}
_SYNONYMS |= {"pgdn": "pagedown", **{f"arrow{name}": name for name in _CURSOR_KEYS}}
_WITH_CONTROL = {" ": "\0", "?": "\x7f", "/": "\x1f", "\x7f": "\b", "\r": "\r", "\t": "\t"}


class Key(NamedTuple):
    normal: bytes
    application: bytes | None = None
    """What it sends instead once the program has asked for application cursor keys."""


def parse(name: str) -> Key:
    """Raises InvalidParams."""
    rest, bits = name, 0
    while modifier := _MODIFIER.match(rest[:16]):
        bits, rest = bits | _BITS[modifier[0][0].lower()], rest[modifier.end() :]
    word = re.sub("[-_ ]", "", rest.lower())
    word = _SYNONYMS.get(word, word)
    modifiers = f";{bits + 1}" if bits else ""
    if word in _NUMBERED:
        return Key(f"\x1b[{_NUMBERED[word]}{modifiers}~".encode())
    if final := (_CURSOR_KEYS | _FIRST_FUNCTION_KEYS).get(word):
        if bits:
            return Key(f"\x1b[1{modifiers}{final}".encode())
        other = f"\x1bO{final}".encode()
        return Key(f"\x1b[{final}".encode(), other) if word in _CURSOR_KEYS else Key(other)
    if (word, bits) == ("tab", _SHIFT):
        return Key(b"\x1b[Z")
    if sent := _character(rest if len(rest) == 1 else _CHARACTERS.get(word, ""), bits):
        return Key(sent.encode())
    raise InvalidParams(
        f"{name[:40]!r} is not a key, so nothing was sent; give one character, or Enter, Tab, "
        "Space, Backspace, Escape, Up, Down, Left, Right, Home, End, Insert, Delete, PageUp, "
        "PageDown or F1 to F12, perhaps after C-, M- or S-, and send words as text"
    )


def _character(character: str, bits: int) -> str:
    """Empty if there is no such key."""
    if bits & _SHIFT:
        character = character.upper()
    if bits & _CONTROL:
        is_letter = character.isascii() and "@" <= character.upper() <= "_"
        character = chr(ord(character) & 31) if is_letter else _WITH_CONTROL.get(character, "")
    return "\x1b" + character if bits & _ALT and character else character
