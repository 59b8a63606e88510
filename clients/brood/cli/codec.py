"""Values as the protocol carries them.

The `json` package compiles regular expressions when it is imported, which costs more than a call
does. Its work is done by the C module under it, which is used here directly.
"""

from __future__ import annotations

import _json

from brood._core.caller import to_text
from brood._core.refusal import Json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _Decoding:
    strict, parse_int, parse_float, parse_constant = True, int, float, float

    def __getattr__(self, hook: str) -> None:
        """No hooks, whichever ones this version of Python asks for."""


_scan = _json.make_scanner(_Decoding())  # type: ignore[arg-type]
_write = _json.make_encoder(
    None, repr, _json.encode_basestring_ascii, None, ":", ",", False, False, False
)


def encode(value: object) -> bytes:
    """ASCII JSON, so also safe to show on a terminal."""
    return "".join(_write(value, 0)).encode()


def decode(data: bytes) -> Any:
    return _scan(data.decode(), 0)[0]


def shell_body(command: str | bytes) -> str | Json:
    text = to_text(command)
    return text if isinstance(text, str) else {"kind": "shell", "command": text}


def command_body(words: list[str]) -> object:
    """One word is a shell command; several are an argv."""
    return shell_body(words[0]) if len(words) == 1 else [to_text(word) for word in words]
