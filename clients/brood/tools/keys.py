"""What a terminal sends when someone types."""

from brood.tools.arguments import BadCall

_NAMED = {
    "enter": "\r",
    "return": "\r",
    "tab": "\t",
    "space": " ",
    "backspace": "\x7f",
    "escape": "\x1b",
    "esc": "\x1b",
    "up": "\x1b[A",
    "down": "\x1b[B",
    "right": "\x1b[C",
    "left": "\x1b[D",
    "home": "\x1b[H",
    "end": "\x1b[F",
    "delete": "\x1b[3~",
    "pageup": "\x1b[5~",
    "pagedown": "\x1b[6~",
}
_CONTROL = {
    f"{prefix}{chr(code + 64).lower()}": chr(code)
    for prefix in ("c-", "ctrl-", "ctrl+", "^")
    for code in range(32)
}


def keystrokes(text: str | None, keys: list[str]) -> str:
    """`text` and then `keys`. Text with no keys after it is a whole line, so it ends in Enter."""
    typed = (text or "").replace("\r\n", "\r").replace("\n", "\r")
    if text is not None and not keys and not typed.endswith("\r"):
        typed += "\r"
    return typed + "".join(map(_key, keys))


def _key(name: str) -> str:
    if len(name) == 1:
        return name
    word = name.lower().removeprefix("arrow")
    if sent := _NAMED.get(word) or _CONTROL.get(word):
        return sent
    raise BadCall(
        f"{name[:40]!r} is not a key, so nothing was sent; use one character, C-c and the like, "
        "Enter, Tab, Space, Backspace, Escape, Up, Down, Left, Right, Home, End, Delete, PageUp "
        "or PageDown, and put words in `text`"
    )
