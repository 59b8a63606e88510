"""Reads a command line by the verb table."""

from __future__ import annotations

import os

from brood.cli.failure import Failure
from brood.cli.grammar import Operand, Option, Verb
from brood.cli.verbs import EVERYWHERE, VERBS, VERSION

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any


class Arguments:
    """One attribute for each option and operand of the verb."""

    def __init__(self, **values: Any) -> None:
        vars(self).update(values)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"this verb has no option {name}")


class Misuse(Failure):
    def __init__(self, verb: str, problem: str) -> None:
        where = f"{verb}: " if verb else ""
        super().__init__(f"{where}{problem} (see: {f'brood {verb}'.strip()} --help)")


class Line:
    """A command line sorted into its verb, its options' words and its operands' words."""

    def __init__(self, words: list[str]) -> None:
        self.name = ""
        self.verb: Verb | None = None
        self.given: list[tuple[Option, str]] = []
        self.operands: list[str] = []
        self.unfinished: Option | None = None
        self.takes_options = True
        for word in words:
            self._take(word)

    def options(self) -> dict[str, Option]:
        own = self.verb.options if self.verb else [VERSION]
        return {flag: option for option in (*own, *EVERYWHERE) for flag in option.flags}

    def next_words(self) -> list[str]:
        """What can come next in the verb's name."""
        start = f"{self.name} ".lstrip()
        rests = (name.removeprefix(start) for name in VERBS if name.startswith(start))
        return list(dict.fromkeys(rest.split()[0] for rest in rests))

    def next_operand(self) -> Operand | None:
        for index, operand in enumerate(self.verb.operands if self.verb else ()):
            if operand.many or index == len(self.operands):
                return operand
        return None

    def _take(self, word: str) -> None:
        if self.unfinished:
            self.given.append((self.unfinished, word))
            self.unfinished = None
        elif self.takes_options and word == "--":
            self.takes_options = False
        elif self.takes_options and word.startswith("-") and not _is_value(word):
            self._take_option(word)
        elif self.verb:
            self._take_operand(word)
        elif word == "help" and not self.name:
            self._take_option("--help")
        elif word in (known := self.next_words()):
            self.name = f"{self.name} {word}".lstrip()
            self.verb = VERBS.get(self.name)
        else:
            raise Misuse(self.name, f"there is no verb {word!r}{_guess(word, known)}")

    def _take_operand(self, word: str) -> None:
        if (operand := self.next_operand()) is None:
            raise Misuse(self.name, f"{word!r} is one argument too many")
        self.operands.append(word)
        if operand.command:
            # A first word with a space in it is a whole shell command, unless it is a file's name.
            is_whole = len(self.operands) == 1 and " " in word and not os.path.exists(word)
            self.takes_options &= is_whole

    def _take_option(self, word: str) -> None:
        long, options = word.startswith("--"), self.options()
        flag, joined, value = word.partition("=") if long else (word[:2], word[2:], word[2:])
        if (option := options.get(flag)) is None:
            if self.name == "serve":  # the engine reads its own flags
                self.operands.append(word)
                self.takes_options = False
                return
            hint = _guess(flag, options) if self.verb else "; a verb's options come after it"
            raise Misuse(self.name, f"there is no option {flag}{hint}")
        if option.value is None:
            if long and joined:
                raise Misuse(self.name, f"{flag} takes no value")
            self.given.append((option, ""))
            if joined:
                self._take_option(f"-{value}")
        elif joined:
            self.given.append((option, value))
        else:
            self.unfinished = option


def parse(words: list[str]) -> tuple[str, Arguments]:
    """The handler to call, and its arguments."""
    line = Line(words)
    if line.unfinished:
        flag = line.unfinished.flags[-1]
        raise Misuse(line.name, f"{flag} needs a value, as in {flag} {line.unfinished.value}")
    values: dict[str, Any] = {"verb": line.name, "version": False}
    for option in line.options().values():
        values[option.name] = [] if option.repeated else None if option.value else False
    for option, word in line.given:
        value = _read(line.name, option.flags[-1], option, word) if option.value else True
        values[option.name] = [*values[option.name], value] if option.repeated else value
    if values["version"]:
        return "help:version", Arguments(**values)
    if values["help"] or not words:
        return "help:show", Arguments(**values)
    if line.verb is None:
        raise Misuse(line.name, f"name a verb: {', '.join(line.next_words())}")
    rest = line.operands
    for operand in line.verb.operands:
        mine, rest = (rest, []) if operand.many else (rest[:1], rest[1:])
        label = operand.spelling.strip("[]…")
        if not (mine or operand.optional):
            raise Misuse(line.name, f"{label} is missing, as in: {line.verb.example}")
        read = [_read(line.name, label, operand, word) for word in mine]
        values[operand.name] = read if operand.many else next(iter(read), None)
    return line.verb.handler, Arguments(**values)


def _is_value(word: str) -> bool:
    """`-` and negative numbers are not options. `-0` is one of `par`."""
    return word == "-" or (word[1:].isdecimal() and word != "-0")


def _read(verb: str, label: str, part: Option | Operand, word: str) -> Any:
    try:
        return part.read(word)
    except ValueError as error:
        raise Misuse(verb, f"{label}: {error}") from None


def _guess(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    bare = {name.lstrip("-"): name for name in known}  # dashes would make all options look alike
    near = get_close_matches(word.lstrip("-"), bare, 1, cutoff=0.7)
    return "".join(f"; did you mean {bare[name]}?" for name in near)
