"""A body's value as JSON, or an error that says what JSON would lose, and where.

The `json` module silently turns keys into strings, and importing it would add half to the time of
a short body, so it is used only for strings that hold unusual characters.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LARGEST = (16 << 20) - 64  # the reply around it needs room too
DEEPEST = 200

_CONSTANTS = {None: "null", True: "true", False: "false"}
_WAY_OUT = "return None, booleans, numbers, strings, lists and dicts with string keys"


class _NotJson(Exception):
    """`path` grows, innermost step first, as this passes out through the containers."""

    def __init__(self, kind: type[Exception], fault: str) -> None:
        self.kind, self.fault = kind, fault
        self.path: list[object] = []


def encode(value: object) -> bytes:
    """Raises TypeError or ValueError."""
    try:
        encoded = _encode(value, DEEPEST).encode()
        if len(encoded) <= LARGEST:
            return encoded
        error: Exception = _too_large()
    except _NotJson as problem:
        steps = [f"[{step!r:.60}]" for step in reversed(problem.path)]
        where = "".join(steps if len(steps) <= 10 else [*steps[:10], "..."])
        error = problem.kind(
            f"the body's value is not JSON: value{where} {problem.fault}; {_WAY_OUT}"
        )
    raise error


def _too_large() -> ValueError:
    return ValueError(
        "the body's value is larger than 16 MiB as JSON; write it to a file and return the path"
    )


def _encode(value: "Any", depth_left: int) -> str:
    if isinstance(value, str):
        return _string(value)
    if value is None or value is True or value is False:
        return _CONSTANTS[value]
    if isinstance(value, int):
        if value.bit_length() > 14_000:  # Python converts no more than 4,300 digits
            raise _NotJson(ValueError, "is an integer of too many digits")
        return int.__repr__(value)
    if isinstance(value, float):
        if value - value != 0:
            raise _NotJson(ValueError, f"is {float.__repr__(value)}")
        return float.__repr__(value)
    if not depth_left:
        raise _NotJson(ValueError, f"is nested more than {DEEPEST} levels deep, or holds itself")
    if not isinstance(value, list | tuple | dict):
        value = _fields(value)
    keyed, parts, size = isinstance(value, dict), [], 0
    for step, item in value.items() if keyed else enumerate(value):
        if keyed and not isinstance(step, str):
            raise _NotJson(TypeError, f"has the key {step!r:.60}, which is not a string")
        try:
            part = _encode(item, depth_left - 1)
            parts.append(f"{_encode(step, depth_left)}:{part}" if keyed else part)
        except _NotJson as problem:
            problem.path.append(step)
            raise
        size += len(part)
        if size > LARGEST:
            raise _too_large()
    return f"{{{','.join(parts)}}}" if keyed else f"[{','.join(parts)}]"


def _string(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    if escaped.isprintable():
        return f'"{escaped}"'
    import json

    try:
        text.encode()
    except UnicodeEncodeError:
        raise _NotJson(ValueError, "holds a lone surrogate, which is not Unicode text") from None
    return json.dumps(text, ensure_ascii=False)


def _fields(value: "Any") -> "Any":
    """The contents of a dataclass or a Struct. If there is one, its module is imported already."""
    if hasattr(type(value), "__dataclass_fields__"):
        fields = sys.modules["dataclasses"].fields(value)
        return {field.name: getattr(value, field.name) for field in fields}
    if "msgspec" in sys.modules and isinstance(value, sys.modules["msgspec"].Struct):
        try:
            return sys.modules["msgspec"].to_builtins(value, str_keys=True)
        except TypeError as error:
            raise _NotJson(TypeError, f"has a field that cannot be encoded ({error})") from None
    raise _NotJson(TypeError, f"is of type {type(value).__name__}")
