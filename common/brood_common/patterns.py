"""A user's regex, compiled and run at a bounded cost. Searching blocks, but releases the GIL."""

from __future__ import annotations

import itertools
import re
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import regex

_MOST_NODES = 20_000  # in a compiled pattern, at up to a kilobyte each

_TOKEN = re.compile(
    r"""(?P<class> \\[dDsSwW] | \. | \[\^?\]?(?:\\.|\[:\w+:\]|[^\]])*+\] )
      | \\.
      | (?P<flags> \(\?[aimsu]+\) )
      | (?P<group> \( (?:\?: | \?P?<\w+>)? )
      | \{(?P<least>\d+)(?:,\d*)?\}[?+]?
      | [*?+][?+]?
      | .""",
    re.VERBOSE | re.DOTALL,
)
# Backreferences, recursion, verbs, fuzzy matching and unusual flags.
_ADVANCED = re.compile(r"\\[1-9gKG]|\(\*|\(\?(?![:=!]|P?<|[aimsu]+\))|\{[^{}]*[deis]")


class BadPattern(ValueError):
    """The message goes after the name of the parameter that held the pattern."""


def compile_pattern(source: str) -> regex.Pattern[str]:
    """`^` and `$` match at each line. Raises BadPattern."""
    import regex  # here, since it is slow to import and the engine's start does not need it

    if _unrolled_size(source) > _MOST_NODES:
        raise BadPattern(
            "is too large once its repeats are multiplied out; "
            "use smaller counts, or nest fewer repeats"
        )
    try:
        regex.compile(source, cache_pattern=False)  # so that an error's position is in `source`
        return regex.compile(_anchor_leading_repeats(source), regex.MULTILINE, cache_pattern=False)
    except RecursionError:
        raise BadPattern("nests too deeply; use fewer groups") from None
    except Exception as error:  # its parser lets ValueError, KeyError and others through
        raise BadPattern(
            f"is not a regex ({error}); "
            "put a backslash before any of .^$*+?()[]{}|\\ that is meant as text"
        ) from None


def search(
    pattern: regex.Pattern[str], text: str, start: int = 0, seconds: float = 1.0
) -> regex.Match[str] | None:
    """Raises BadPattern if it takes more CPU time than `seconds`."""
    try:
        if seconds <= 0:
            raise TimeoutError
        return pattern.search(text, start, concurrent=True, timeout=seconds)
    except (TimeoutError, MemoryError):
        raise BadPattern(
            "backtracks too much on this output; "
            "avoid nested or overlapping repeats such as (a|aa)+"
        ) from None


def matching_lines(
    pattern: regex.Pattern[str], lines: list[str], seconds: float = 3.0
) -> list[tuple[int, int]]:
    """The index of each line that matches, and the match's column. `seconds` is for all of them."""
    deadline, found = time.thread_time() + seconds, []
    for index, line in enumerate(lines):
        if match := search(pattern, line, 0, deadline - time.thread_time()):
            found.append((index, match.start()))
    return found


def _unrolled_size(source: str) -> int:
    """`regex` copies a repeat's body for each required turn, with no timeout and the GIL held."""
    outer: list[int] = []
    size = last = 0
    for token in _TOKEN.finditer(source):
        text = token[0]
        if token["group"]:
            outer.append(size)
            size = last = 0
        elif text == ")" and outer:
            size, last = outer.pop() + size, size
        elif token["least"] or text[0] == "+":
            copies = int(token["least"] or 1)
            size, last = size + last * copies, last * (copies + 1)
        else:
            # A repeat passes over flags, and in verbose mode over spaces, to reach its body.
            size, last = size + 1, max(last, 1) if text.isspace() or token["flags"] else 1
    return size + sum(outer)


def _anchor_leading_repeats(source: str) -> str:
    r"""The same first match, but `\S+ on` is tried once in a long word, not from each character.

    If a match begins with `\S+` in the middle of a word, an earlier one begins at the word's start.
    """
    if _ADVANCED.search(source):
        return source
    tokens = list(_TOKEN.finditer(source))
    anchored: list[int] = []
    groups = [(True, 0)]  # whether a match can begin with it, and how many anchors came before it
    is_leading = True
    for index, (token, following) in enumerate(itertools.pairwise(tokens)):
        if token["group"]:
            groups.append((is_leading and following[0][0] != "?", len(anchored)))
        elif token[0] == "|":
            is_leading = groups[-1][0]
        elif not token["flags"]:
            if token[0] == ")" and len(groups) > 1:
                _, before = groups.pop()
                if following[0][0] in "*+{":  # its second turn does not begin the match
                    del anchored[before:]
            elif is_leading and token["class"] and following[0][0] in "*+":
                anchored.append(index)
            is_leading = False
    texts = [token[0] for token in tokens]
    for index in anchored:
        texts[index] = rf"(?:(?<!{texts[index]})|\G){texts[index]}"
    return "".join(texts)
