"""A body as text, for rows and errors, and the limits on a body's shape."""

import shlex

from brood_engine.core.model import Limits
from brood_protocol.bodies import (
    Body,
    FanBody,
    FirstOfBody,
    ParBody,
    PythonBody,
    ShellBody,
    Text,
    with_shared,
)
from brood_protocol.errors import InvalidParams

_LONGEST_COMMAND = 4096
_BODIES_SHOWN = 3
_DEEPEST_ARGUMENTS = 600  # inside the deepest par, they can still be journaled and read back


def command_of(body: Body) -> str:
    if isinstance(body, str):
        text = body
    elif isinstance(body, list):
        text = shlex.join(map(_readable, body[:_LONGEST_COMMAND]))
    elif isinstance(body, ShellBody):
        text = _readable(body.command)
    elif isinstance(body, PythonBody):
        text = f"python {body.function or body.name or '(pickled)'}"
    else:
        first = [with_shared(inner, _shared(body)) for inner in body.bodies[:_BODIES_SHOWN]]
        shown = [_shorten(command_of(inner), 60) for inner in first]
        more = "; …" if len(body.bodies) > _BODIES_SHOWN else ""
        if isinstance(body, ParBody) and body.open:
            return "par"
        text = f"{body.__struct_config__.tag} of {len(body.bodies)}: {'; '.join(shown)}{more}"
    return _shorten(text, _LONGEST_COMMAND)


def title_of(command: str, limits: Limits) -> str:
    return _shorten(" ".join(command.strip().splitlines()), limits.max_title) or "(blank)"


def workers_needed(body: Body) -> int:
    """A race starts all its bodies at once, so it is admitted whole or not at all."""
    return 1 + sum(map(workers_needed, body.bodies)) if isinstance(body, FirstOfBody) else 1


def largest_race(body: Body) -> int:
    """The most workers that any first_of in the body starts at once."""
    if not isinstance(body, FanBody):
        return 1
    return max([workers_needed(body), *map(largest_race, body.bodies)])


def check_shape(body: Body, depth: int, limits: Limits, earlier: int = 0) -> None:
    """Refuse a body, spawned at `depth`, that has too many bodies or is nested too deep."""
    if isinstance(body, PythonBody) and is_deeper([body.args, body.kwargs], _DEEPEST_ARGUMENTS + 1):
        raise InvalidParams(
            f"`args` or `kwargs` is nested more than {_DEEPEST_ARGUMENTS} deep; flatten it"
        )
    if not isinstance(body, FanBody):
        return
    if (count := earlier + len(body.bodies)) > limits.max_bodies:
        raise InvalidParams(
            f"{count} bodies are more than the limit of {limits.max_bodies}; "
            "split them over several calls, or raise --max-bodies"
        )
    if depth >= limits.max_depth:
        raise InvalidParams(
            f"its bodies would be more than {limits.max_depth} owners deep; "
            "flatten them, or raise --max-depth"
        )
    for inner in (*body.bodies, *_shared(body)):
        check_shape(inner, depth + 1, limits)


def is_deeper(value: object, levels: int) -> bool:
    """Whether JSON has more than this many lists and objects inside one another."""
    layer = [value]
    for _ in range(levels + 1):
        nested = [item for item in layer if isinstance(item, (dict, list))]
        if not nested:
            return False
        layer = [v for item in nested for v in (item.values() if isinstance(item, dict) else item)]
    return True


def _shared(body: FanBody) -> list[PythonBody]:
    return (body.shared or []) if isinstance(body, ParBody) else []


def _readable(text: Text) -> str:
    return text if isinstance(text, str) else text.base64.decode(errors="backslashreplace")


def _shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
