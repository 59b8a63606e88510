"""How a function and its arguments are copied to a worker: by name and as JSON, or as a pickle."""

import collections
import io
import marshal
import math
import sys
import types
from collections.abc import Callable
from typing import Any, ClassVar

import cloudpickle  # type: ignore[import-untyped]

from brood.body import find_function

_DEEPEST_ARGUMENT = 32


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
