"""JSON for the CLI.

Importing `json` compiles regular expressions, which would add half to the time of a command. So
`jiter` decodes, and `json` is imported only for unusual values.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_DEEPEST = 50


def encode(value: object) -> bytes:
    """ASCII JSON, so also safe to show on a terminal."""
    return _encode(value, _DEEPEST).encode()


def load_decoder() -> None:
    """This takes as long as the engine does to answer, so it is done during the first call."""
    __import__("jiter")


def decode(data: bytes) -> Any:
    import jiter

    try:
        return jiter.from_json(data)
    except ValueError:  # it refuses 200 levels of nesting, which a Python body's value may have
        import json

        return json.loads(data)


def _encode(value: object, depth_left: int) -> str:
    if isinstance(value, str):
        text = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
        if text.isascii() and text.isprintable():
            return f'"{text}"'
    elif value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    elif isinstance(value, int | float):
        return repr(value)
    elif isinstance(value, dict) and depth_left:
        members = (f"{_encode(k, 0)}:{_encode(v, depth_left - 1)}" for k, v in value.items())
        return f"{{{','.join(members)}}}"
    elif isinstance(value, list) and depth_left and len(value) < 100:  # past that, `json` wins
        return f"[{','.join(_encode(each, depth_left - 1) for each in value)}]"
    import json

    return json.dumps(value, separators=(",", ":"))
