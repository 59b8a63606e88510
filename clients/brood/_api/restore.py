"""Gives a value that came back as JSON the type that its handle promises."""

import typing
from collections.abc import Callable
from typing import Any, TypeAlias

import msgspec

Restore: TypeAlias = Callable[[Any], Any]


def as_is(value: Any) -> Any:
    return value


def as_checked(worker: int, expected: Any) -> Restore:
    """Converts to `expected`, or raises TypeError."""
    msgspec.json.Decoder(expected)  # refuses an unsupported type now, not after the claim

    def restore(value: Any) -> Any:
        try:
            return msgspec.convert(value, expected)
        except msgspec.ValidationError as error:
            raise TypeError(
                f"the value of worker {worker} is not of the type asked for ({error}); "
                f"it is {value!r:.200}"
            ) from None

    return restore


def as_annotated(function: Callable[..., Any]) -> Restore:
    """Rebuilds the tuples, dataclasses and Structs that a return annotation names.

    Python does not enforce annotations, so a value that does not fit exactly is left as it came.
    """

    def restore(value: Any) -> Any:
        if not isinstance(value, list | dict):
            return value
        try:
            expected = function if isinstance(function, type) else _returns(function)
            restored = msgspec.convert(value, expected)
            intact = msgspec.json.decode(msgspec.json.encode(restored)) == value
        except Exception:  # evaluating an annotation runs the user's code
            return value
        return restored if intact else value

    return restore


def _returns(function: Callable[..., Any]) -> Any:
    return typing.get_type_hints(function).get("return", Any)


class AsEach:
    """For a par, whose value has one item for each body."""

    def __init__(self, restores: list[Restore]) -> None:
        self.restores = restores

    def __call__(self, values: Any) -> Any:
        if not isinstance(values, list) or len(values) != len(self.restores):
            return values
        return [each(value) for each, value in zip(self.restores, values, strict=True)]


def as_first(restores: list[Restore]) -> Restore:
    """For a first_of, whose value is that of any one body."""

    def restore(value: Any) -> Any:
        return next((found for each in restores if (found := each(value)) != value), value)

    return restore
