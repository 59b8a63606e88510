"""What a worker runs, as Python callers write it, and its form on the wire."""

import os
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeAlias, overload

import msgspec

from brood._api import calls
from brood._api.restore import AsEach, Restore, as_annotated, as_first, as_is
from brood_protocol import bodies as wire

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    # A command leaves these unsolved, and its value is None.
    T = TypeVar("T", default=None)
    U = TypeVar("U", default=None)
    T_co = TypeVar("T_co", covariant=True, default=None)
else:
    from typing import TypeVar

    T, U, T_co = TypeVar("T"), TypeVar("U"), TypeVar("T_co", covariant=True)

P = ParamSpec("P")


class Task(Generic[T_co]):
    """A body that has a value."""

    def encode(self, preload: list[str] | None) -> tuple[wire.Body, Restore]:
        raise NotImplementedError


Argument: TypeAlias = str | bytes | os.PathLike[str]
Command: TypeAlias = Argument | Sequence[Argument]
Body: TypeAlias = Command | Task[T] | Mapping[str, Any]
"""A string for the shell, an argv, `brood.call`, `brood.Par`, `brood.FirstOf` or their JSON."""


class Call(Task[T_co]):
    """A function and its arguments, to run in a process of its own. `brood.call` makes one."""

    def __init__(
        self, function: Callable[..., Any] | str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self.function, self.args, self.kwargs = function, list(args), dict(kwargs)

    def __repr__(self) -> str:
        return f"<brood.call of {calls.name_of(self.function)}>"

    def encode(self, preload: list[str] | None) -> tuple[wire.Body, Restore]:
        return calls.alone(self, preload), self.restore

    @property
    def restore(self) -> Restore:
        return as_is if isinstance(self.function, str) else as_annotated(self.function)


@overload
def call(
    function: Callable[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs
) -> Call[T]: ...
@overload
def call(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Call[T]: ...
@overload
def call(function: str, /, *args: Any, **kwargs: Any) -> Call[Any]: ...
def call(function: Callable[..., Any] | str, /, *args: Any, **kwargs: Any) -> Call[Any]:
    """A body that calls a function, lambda, closure or `"pkg.mod:name"` in a process of its own.

    The arguments are copied at the spawn. The value comes back as JSON.
    """
    if isinstance(function, str):
        if not all(function.partition(":")):
            raise ValueError(
                f"brood.call: {function!r} does not name a function; write it like "
                'brood.call("package.module:name"), or spawn a shell command as a plain string'
            )
    elif not callable(function):
        raise TypeError(
            f"brood.call: {_a(function)} cannot be called; pass the function and its arguments "
            "apart, as in brood.call(f, x), not brood.call(f(x))"
        )
    return Call(function, args, kwargs)


class Par(Task[list[T]]):
    """A body that runs `bodies`, `jobs` at a time. Its value is the list of theirs.

    `titles` has one for each body. An `open` par takes more bodies from its handle's `add`.
    """

    def __init__(
        self,
        bodies: Iterable[Body[T]],
        *,
        jobs: int | None = None,
        keep_going: bool = False,
        titles: Iterable[str] | None = None,
        open: bool = False,
    ) -> None:
        self.bodies, self.jobs, self.keep_going = _listed("par", bodies), jobs, keep_going
        self.titles, self.open = None if titles is None else list(titles), open

    def encode(self, preload: list[str] | None) -> tuple[wire.ParBody, AsEach]:
        own_calls = [body for body in self.bodies if isinstance(body, Call)]
        shared, encoded = calls.together(own_calls, preload) if own_calls else (None, [])
        next_call = iter(encoded).__next__
        pairs = [
            (next_call(), body.restore) if isinstance(body, Call) else encode(body, preload)
            for body in self.bodies
        ]
        options = self.jobs, self.keep_going or None, self.titles, self.open or None
        par = wire.ParBody([body for body, _ in pairs], *options, shared)
        return par, AsEach([restore for _, restore in pairs])


class FirstOf(Task[T]):
    """A body that races `bodies`, and ends as the first to settle did."""

    def __init__(self, bodies: Iterable[Body[T]]) -> None:
        self.bodies = _listed("first_of", bodies)
        if not self.bodies:
            raise ValueError('first_of: the list is empty; give bodies, as in first_of(["a", "b"])')

    def encode(self, preload: list[str] | None) -> tuple[wire.Body, Restore]:
        bodies, restores = zip(*(encode(body, preload) for body in self.bodies), strict=True)
        return wire.FirstOfBody([*bodies]), as_first([*restores])


def encode(body: Body[Any], preload: list[str] | None = None) -> tuple[wire.Body, Restore]:
    """The body as it is sent, and how to give its value the type that the caller expects."""
    if isinstance(body, str | bytes):
        command = wire.to_text(body)
        return (command if isinstance(command, str) else wire.ShellBody(command)), as_is
    if isinstance(body, Task):
        return body.encode(preload)
    if isinstance(body, os.PathLike):
        return [wire.to_text(body)], as_is
    if isinstance(body, Sequence):
        return [_argument(each) for each in body], as_is
    if isinstance(body, Mapping):
        try:
            return msgspec.convert(body, wire.Body), as_is
        except msgspec.ValidationError as error:
            raise TypeError(f"this is not one of the protocol's bodies: {error}") from None
    if callable(body):
        name = getattr(body, "__name__", "function")
        raise TypeError(f"a bare function is not a body; wrap it, as in brood.call({name}, *args)")
    raise TypeError(
        f'{_a(body)} is not a body; give a shell command ("make -j8"), an argv (["make", "-j8"]) '
        "or brood.call(function, *args)"
    )


def modules(preload: object) -> list[str] | None:
    """A session's `preload`, checked."""
    if not isinstance(preload, list | tuple) or not all(isinstance(m, str) for m in preload):
        raise TypeError(
            f'preload takes a list of names, as in preload=["pandas"], not {preload!r:.60}'
        )
    wire.check_preload(names := list(preload))
    return names or None


def _argument(value: object) -> wire.Text:
    if isinstance(value, str | bytes | os.PathLike):
        return wire.to_text(value)
    raise TypeError(
        f'an argv holds strings and paths, not {_a(value)}; write it like ["sleep", "5"], '
        "and run a list of bodies with par([...])"
    )


def _listed(verb: str, bodies: Iterable[Body[T]]) -> list[Body[T]]:
    if isinstance(bodies, str | bytes) or not isinstance(bodies, Iterable):
        raise TypeError(
            f"{verb} takes a list of bodies, not {_a(bodies)}; "
            f'write it like {verb}(["make docs", "make test"])'
        )
    return list(bodies)


def _a(value: object) -> str:
    return f"a value of type {type(value).__name__}"
