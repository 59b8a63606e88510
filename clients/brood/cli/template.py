"""The template of `brood par`: puts an item where {} stands, so that it stays text.

In a shell command the item is assigned to a variable, and each {} becomes a reference to it. The
shell never reads an expansion as code, so a template that fools the scanner here can get its
quoting wrong, but cannot run the item.
"""

import os
import re

from brood._core.caller import to_text
from brood.cli.failure import Failure
from brood.cli.spawn import shell_body

_VALUE = b"${brood_item}"
_QUOTED = b'"' + _VALUE + b'"'
_REFERENCE = {
    b"'": b"'" + _QUOTED + b"'",
    b"$'": b"'" + _QUOTED + b"$'",
    b'"': _VALUE,
    b"<<": _VALUE,
    b"((": _VALUE,
}
_CLOSER = {b"'": b"'", b"$'": b"'", b'"': b'"', b"`": b"`", b"(": b")", b"((": b"))"}
_EXPANSIONS = rb"\\.|\$?\{\}|\$\(\(?|`"
_HERE_DOCUMENT = rb"<<-?[ \t]*(?P<delimiter>(?:'[^']*'|\"[^\"]*\"|[^\s;&|<>()'\"])+)"
_CODE = rb"|\$?'|\"|\(\(?|\)|(?<![^\s;&|(])#[^\n]*|<<<|\n|" + _HERE_DOCUMENT
_TOKENS = {
    b"'": rb"\{\}|'",
    b"$'": rb"\\.|\{\}|'",
    b'"': _EXPANSIONS + rb'|"',
    b"<<": _EXPANSIONS,
    b"((": _EXPANSIONS + rb"|\)\)?|\(",
}
_PLAIN_ITEM = re.compile(rb"[\w./,:@%+-]+")
_PLAIN_SCRIPT = re.compile(rb"""(?:[\w./,:@%+'" |;-]|\{\}|&&|\b=|(?:(?<= )|(?<= \d))[<>]+)*""")
_SHELLS = (b"sh", b"bash", b"dash", b"zsh", b"ksh")


class Template:
    """One word is a shell command, and several are an argv. Without {}, the item comes last."""

    def __init__(self, words: list[str]) -> None:
        self._words = [os.fsencode(word) for word in words]
        if words and not any(b"{}" in word for word in self._words):
            whole = len(words) == 1
            self._words = [self._words[0].rstrip() + b" {}"] if whole else [*self._words, b"{}"]
        self._script_at = _script_index(self._words)
        if self._script_at is not None:
            self._script = _Script(self._words[self._script_at])

    def body(self, item: bytes) -> object:
        if not self._words:
            return shell_body(item)
        words = [
            self._script.fill(item) if index == self._script_at else word.replace(b"{}", item)
            for index, word in enumerate(self._words)
        ]
        return shell_body(words[0]) if len(words) == 1 else [to_text(word) for word in words]


def _script_index(words: list[bytes]) -> int | None:
    """Which word a shell will read: the only one, or the one after the -c of `sh -c`."""
    if len(words) == 1:
        return 0
    shell = False
    for index, word in enumerate(words[:-1]):
        if shell and re.fullmatch(rb"-[a-z]*c[a-z]*", word):
            return index + 1
        shell = shell or os.path.basename(word) in _SHELLS
    return None


class _Script:
    def __init__(self, source: bytes) -> None:
        self._source, self._plain = source, _PLAIN_SCRIPT.fullmatch(source)
        self._arithmetic = False
        self._text = self._rewrite(source, b"")

    def fill(self, item: bytes) -> bytes:
        if self._arithmetic and not re.fullmatch(rb"\s*[-+]?\d+\s*", item):
            raise Failure(
                f"par: the item {item.decode(errors='replace')!r} is not a whole number, and "
                "inside (( )) the shell would run it as code; remove it, or move {} out"
            )
        if not _PLAIN_ITEM.fullmatch(item):
            item = b"'" + item.replace(b"'", b"'\\''") + b"'"
        elif self._plain:  # nothing in either needs quoting, and rows read better without it
            return self._source.replace(b"{}", item)
        return b"brood_item=" + item + b"; " + self._text

    def _rewrite(self, source: bytes, outermost: bytes) -> bytes:
        """`source` with each {} replaced by the reference that suits the quotes around it."""
        inside, delimiters, text, at = [outermost], [], b"", 0
        while found := _next_token(inside[-1], source, at):
            token, context = found[0], inside[-1]
            text, at = text + source[at : found.start()], found.end()
            if token in (b"{}", b"${}"):
                self._arithmetic |= context == b"(("
                token = token[:-2].replace(b"$", b"\\$") + _REFERENCE.get(context, _QUOTED)
            elif token == _CLOSER.get(context):
                inside.pop()
            elif (opener := token if token == b"$'" else token.removeprefix(b"$")) in _CLOSER:
                inside.append(b"((" if (context, token) == (b"((", b"(") else opener)
            elif context == b"((" and token == b")":
                inside.pop()
            elif found.lastgroup:
                delimiters.append(found["delimiter"])
            elif token == b"\n":
                while delimiters:
                    document, at = self._here_document(source, at, delimiters.pop(0))
                    token += document
            text += token
        return text + source[at:]

    def _here_document(self, source: bytes, start: int, delimiter: bytes) -> tuple[bytes, int]:
        bare = re.sub(rb"['\"\\]", b"", delimiter)
        last_line = re.compile(rb"^\t*" + re.escape(bare) + rb"$\n?", re.MULTILINE)
        end = found.end() if (found := last_line.search(source, start)) else len(source)
        if bare == delimiter:
            return self._rewrite(source[start:end], b"<<"), end
        if b"{}" in source[start:end]:
            raise Failure(
                "par: {} cannot stand in a here-document whose delimiter is quoted; "
                f"write <<{bare.decode(errors='replace')} without quotes"
            )
        return source[start:end], end


def _next_token(context: bytes, source: bytes, at: int) -> re.Match[bytes] | None:
    return re.compile(_TOKENS.get(context, _EXPANSIONS + _CODE), re.DOTALL).search(source, at)
