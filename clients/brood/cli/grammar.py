"""What the verb table is made of, and how each kind of value is read. Readers raise ValueError."""

from __future__ import annotations

import os

from brood_common.text import parse_duration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def text(word: str) -> str:
    """Words for people, such as a title. JSON cannot hold bytes that are not UTF-8."""
    return os.fsencode(word).decode(errors="replace")


def count(word: str) -> int:
    if not word.strip().isdecimal() or len(word) > 20:
        raise ValueError(f"{word!r} is not a whole number of 0 or more")
    return int(word)


def port(word: str) -> int:
    if (number := count(word)) > 65535:
        raise ValueError(f"{word!r} is not a port; the highest is 65535")
    return number


def integer(word: str) -> int:
    return -count(word[1:]) if word[:1] == "-" and word[1:].isdecimal() else count(word)


def worker_id(word: str) -> int:
    try:
        return count(word)
    except ValueError:
        raise ValueError(f"{word!r} is not a worker's id; `brood workers` lists them") from None


def amount(word: str) -> float:
    try:
        if 0 <= (number := float(word)) < float("inf"):
            return number
    except ValueError:
        pass
    raise ValueError(f"{word!r} is not an amount; write it like 2 or 0.5")


def umask(word: str) -> int:
    if not word or word.strip("01234567") or int(word, 8) > 0o777:
        raise ValueError(f"{word!r} is not a umask; write it in octal, like 022")
    return int(word, 8)


def variable(word: str) -> tuple[str, str]:
    name, equals, value = word.partition("=")
    if not (name and equals):
        raise ValueError(f"{name!r} sets nothing; write it like NAME=value")
    return text(name), value


def resource(word: str) -> tuple[str, float]:
    name, equals, value = word.partition("=")
    if not (name and equals):
        raise ValueError(f"{word!r} asks for nothing; write it like tpu=1")
    return text(name), amount(value)


def json_value(word: str) -> object:
    import json

    try:
        value = json.loads(text(word))
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"""this is not JSON ({error}); write it like '{{"turn": 3}}'""") from None
    return value


def json_object(word: str) -> object:
    if not isinstance(value := json_value(word), dict):
        raise ValueError("""this is not a JSON object; write it like '{"turn": 3}'""")
    return value


def instant(word: str) -> float:
    """Unix seconds, from how long ago it was, or from an ISO 8601 time (by default local)."""
    from datetime import datetime

    try:
        if "-" in word:
            return datetime.fromisoformat(word.strip()).timestamp()
        return datetime.now().timestamp() - parse_duration(word)
    except (ValueError, OverflowError):
        raise ValueError(
            f"{word!r} is not a time; write it like 2h or '2027-01-31 14:00'"
        ) from None


def signal_name(word: str) -> str:
    from signal import Signals

    name = "SIG" + word.strip().upper().removeprefix("SIG")
    try:
        return Signals(int(word)).name if word.isdecimal() else Signals[name].name
    except (KeyError, ValueError):
        raise ValueError(f"{word!r} is not a signal; name one like INT, SIGHUP or 15") from None


class OneOf:
    def __init__(self, *choices: str) -> None:
        self.choices = choices

    def __call__(self, word: str) -> str:
        if word not in self.choices:
            raise ValueError(f"{word!r} is not one of {', '.join(self.choices)}")
        return word


class Option:
    """`spelling` is as help shows it: `-t --title TITLE`, or `--keep` for a switch.

    A switch is False unless given, a repeated option a list, and any other None.
    """

    def __init__(
        self,
        spelling: str,
        about: str,
        read: Callable[[str], object] = text,
        repeated: bool = False,
    ) -> None:
        self.flags = spelling.split()
        self.value = None if self.flags[-1][0] == "-" else self.flags.pop()
        self.name = self.flags[-1][2:].replace("-", "_")
        self.about, self.read, self.repeated = about, read, repeated


class Operand:
    """`spelling` is `ID`, `[ID]`, `ID…` or `[ID…]`. Options stop at one that is a `command`."""

    def __init__(
        self, spelling: str, name: str, read: Callable[[str], object] = str, command: bool = False
    ) -> None:
        self.spelling, self.name, self.read, self.command = spelling, name, read, command
        self.optional, self.many = "[" in spelling, "…" in spelling


class Verb:
    """`handler` is `module:function` in this package. `about` starts with a one-line summary."""

    def __init__(
        self, name: str, handler: str, about: str, example: str, *parts: Option | Operand
    ) -> None:
        self.name, self.handler, self.about, self.example = name, handler, about, example
        self.options = [part for part in parts if isinstance(part, Option)]
        self.operands = [part for part in parts if isinstance(part, Operand)]
