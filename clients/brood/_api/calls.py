"""Python calls on the wire: one by itself, or many in a par with what they share sent once."""

import functools
import os
import sys
import types
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from msgspec import structs

from brood._api import pickling
from brood._api.channel import directory
from brood.body import call_named
from brood_protocol.bodies import PythonBody, Text, to_text

_SHORT_TEXT = 32


class Call(Protocol):
    function: Callable[..., Any] | str
    args: list[Any]
    kwargs: dict[str, Any]


def alone(call: Call, preload: list[str] | None) -> PythonBody:
    python, path = _interpreter(sys.executable, directory(), *sys.path)
    return structs.replace(_own_part(call), python=python, path=path, preload=preload)


def together(
    calls: Sequence[Call], preload: list[str] | None
) -> tuple[list[PythonBody], list[PythonBody]]:
    """A par's `shared`, and a body for each call."""
    python, path = _interpreter(sys.executable, directory(), *sys.path)
    shared = [PythonBody(python=python, path=path, preload=preload)]
    groups: defaultdict[object, list[int]] = defaultdict(list)
    for place, call in enumerate(calls):
        groups[_code_of(call.function)].append(place)
    bodies: dict[int, PythonBody] = {}
    for places in groups.values():
        if len(places) == 1:
            bodies[places[0]] = structs.replace(_own_part(calls[places[0]]), like=0)
        else:
            common, own = _split([calls[place] for place in places], like=len(shared))
            shared.append(structs.replace(common, python=python, path=path, preload=preload))
            bodies.update(zip(places, own, strict=True))
    return shared, [bodies[place] for place in range(len(calls))]


def name_of(function: Callable[..., Any] | str) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    if isinstance(function, str):
        return function
    return str(getattr(function, "__name__", type(function).__name__))


def _own_part(call: Call) -> PythonBody:
    if (name := _importable(call.function)) and _has_plain_arguments(call):
        return PythonBody(name, args=call.args or None, kwargs=call.kwargs or None)
    try:
        return PythonBody(pickle=pickling.pickled(_bound(call)), name=name_of(call.function))
    except Exception as error:
        raise _unpicklable(call, error) from error


def _split(calls: list[Call], like: int) -> tuple[PythonBody, list[PythonBody]]:
    """What several calls of the same code share, and the rest of each."""
    first, last = calls[0], calls[-1]
    is_one_function = all(call.function == first.function for call in calls)
    name = is_one_function and _importable(first.function)
    shares_data = not {*_large_arguments(first)}.isdisjoint(_large_arguments(last))
    if name and not shares_data and all(map(_has_plain_arguments, calls)):
        own = [PythonBody(args=c.args or None, kwargs=c.kwargs or None, like=like) for c in calls]
        return PythonBody(name), own
    try:
        start, ends = pickling.pickled_together([_bound(call) for call in calls])
    except Exception as error:
        raise _unpicklable(first, error) from error
    common = PythonBody(pickle=start, name=name_of(first.function))
    return common, [PythonBody(pickle=end, like=like) for end in ends]


def _code_of(function: object) -> object:
    """Equal for the closures, partials and bound methods that come of one definition."""
    while isinstance(function, functools.partial | types.MethodType):
        function = function.func if isinstance(function, functools.partial) else function.__func__
    if isinstance(function, str):
        return function
    return id(function.__code__ if isinstance(function, types.FunctionType) else function)


def _large_arguments(call: Call) -> Iterator[int]:
    """The ids of those that may be large."""
    for value in (*call.args, *call.kwargs.values()):
        if isinstance(value, list | dict) or (isinstance(value, str) and len(value) > _SHORT_TEXT):
            yield id(value)


def _importable(function: Callable[..., Any] | str) -> str | None:
    return function if isinstance(function, str) else pickling.importable_name(function)


def _has_plain_arguments(call: Call) -> bool:
    return pickling.is_plain(call.args) and pickling.is_plain(call.kwargs)


def _bound(call: Call) -> Callable[[], object]:
    if isinstance(call.function, str):
        return functools.partial(call_named, call.function, call.args, call.kwargs)
    return functools.partial(call.function, *call.args, **call.kwargs)


def _unpicklable(call: Call, error: Exception) -> TypeError:
    return TypeError(
        f"brood.call: {name_of(call.function)}, what it closes over or an argument cannot be "
        f"pickled ({error}); pass plain data and make the rest inside the function, "
        "as in brood.call(count_lines, path)"
    )


@functools.lru_cache(maxsize=1)
def _interpreter(executable: str, cwd: str, *path: object) -> tuple[Text, list[Text]]:
    """`sys.path` may hold relative entries, and the worker may start somewhere else."""
    entries = (os.path.normpath(os.path.join(cwd, e)) for e in path if isinstance(e, str))
    return to_text(executable), [to_text(entry) for entry in dict.fromkeys(entries)]
