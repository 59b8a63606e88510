"""How a function and its arguments are copied to a worker: by name and as JSON, or as a pickle."""

import collections
import io
import marshal
import math
import os
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any, ClassVar

import cloudpickle  # type: ignore[import-untyped]

from brood.body import find_function

_DEEPEST_ARGUMENT = 32
_HEADER = 11  # the bytes of a pickle's protocol, and of its first frame's length


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    # cloudpickle blanks the file name of code, and a traceback needs it. The same interpreter
    # reads the pickle, so marshal can carry the code whole.
    dispatch_table: ClassVar = collections.ChainMap(
        {types.CodeType: lambda code: (marshal.loads, (marshal.dumps(code),))},
        cloudpickle.Pickler.dispatch_table,
    )

    def reducer_override(self, value: object) -> Any:
        """msgspec caches objects of its own on a dataclass that it restores; they do not pickle."""
        reduced = super().reducer_override(value)
        match reduced:
            case (_, _, (dict(attributes), _), *_) if isinstance(value, type):
                for name, attribute in list(attributes.items()):
                    if name.startswith("__") and type(attribute).__module__.startswith("msgspec"):
                        del attributes[name]
        return reduced


def pickled(value: object) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()


def pickled_together(values: list[object]) -> tuple[bytes, list[bytes]]:
    """A start, and for each value an end. Joined, they are two pickles; the second is the value.

    The first holds the objects that the first and last values both refer to. The second refers to
    them through the memo, as a later part of one pickle would, so what was one object stays one.
    """
    pickler = _Pickler(file := io.BytesIO())

    def dump(value: object) -> bytes:
        file.seek(0)
        file.truncate()
        pickler.dump(value)
        return file.getvalue()

    first, last = _objects_in(values[0]), _objects_in(values[-1])
    start = dump([each for _, each in sorted(first[key] for key in first.keys() & last.keys())])
    saved = pickle.Pickler(file)
    saved.memo, ends = pickler.memo, []
    for value in values:
        pickler.memo = saved.memo
        ends.append(_unframed(dump(value)))
    same = os.path.commonprefix(ends) or b""  # noqa: RUF071 (these are not paths)
    return start + same, [end[len(same) :] for end in ends]


def _objects_in(value: object) -> dict[int, tuple[int, object]]:
    """By id, each object that its pickle holds, and that object's place in the pickle."""
    (pickler := _Pickler(io.BytesIO())).dump(value)
    return dict(pickler.memo.copy())


def _unframed(data: bytes) -> bytes:
    """Frames are optional, and their lengths would keep short pickles from starting alike."""
    whole = pickle.FRAME + (len(data) - _HEADER).to_bytes(8, "little", signed=True)
    return data[:2] + data[_HEADER:] if data[2:_HEADER] == whole else data


def importable_name(function: Callable[..., Any]) -> str | None:
    """`package.module:name`, if importing that gives this very function."""
    module = getattr(function, "__module__", None)
    if module == "__main__" or not getattr(sys.modules.get(module or ""), "__spec__", None):
        return None
    if any(f"{module}.".startswith(f"{m}.") for m in cloudpickle.list_registry_pickle_by_value()):
        return None
    name = f"{module}:{getattr(function, '__qualname__', '')}"
    try:
        return name if find_function(name) is function else None
    except AttributeError:
        return None


def is_plain(value: object, depth_left: int = _DEEPEST_ARGUMENT) -> bool:
    """Whether `value` would come back from JSON with the same types and contents."""
    if value is None or type(value) is bool:
        return True
    if type(value) is int:
        return -(2**63) <= value < 2**63
    if type(value) is float:
        return math.isfinite(value)
    if type(value) is str:
        return value.isascii() or _is_utf8(value)
    if type(value) is list:
        return depth_left > 0 and all(is_plain(each, depth_left - 1) for each in value)
    if type(value) is dict:
        return depth_left > 0 and all(
            type(key) is str and is_plain(key) and is_plain(each, depth_left - 1)
            for key, each in value.items()
        )
    return False


def _is_utf8(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
