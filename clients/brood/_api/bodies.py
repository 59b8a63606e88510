"""What a worker runs, as Python callers write it, and its form on the wire."""

import functools
import os
import sys
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeAlias, overload

import msgspec

from brood._api.channel import directory
from brood._api.pickling import importable_name, is_plain, pickled
from brood._api.restore import AsEach, Restore, as_annotated, as_first, as_is
from brood.body import call_named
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
        return f"<brood.call of {self._name()}>"

    def encode(self, preload: list[str] | None) -> tuple[wire.Body, Restore]:
        function, args, kwargs = self.function, self.args, self.kwargs
        restore = as_is if isinstance(function, str) else as_annotated(function)
        python, path = _interpreter(sys.executable, directory(), *sys.path)
        body = functools.partial(wire.PythonBody, python=python, path=path, preload=preload)
        name = function if isinstance(function, str) else importable_name(function)
        if name and is_plain(args) and is_plain(kwargs):
            return body(name, args=args or None, kwargs=kwargs or None), restore
        if isinstance(function, str):
            bound = functools.partial(call_named, function, args, kwargs)
        else:
            bound = functools.partial(function, *args, **kwargs)
        try:
            pickle = pickled(bound)
        except Exception as error:
            raise TypeError(
                f"brood.call: {self._name()}, what it closes over or an argument cannot be "
                f"pickled ({error}); pass plain data and make the rest inside the function, "
                "as in brood.call(count_lines, path)"
            ) from error
        return body(pickle=pickle, name=self._name()), restore

    def _name(self) -> str:
        function = self.function
        while isinstance(function, functools.partial):
            function = function.func
        if isinstance(function, str):
            return function
        return str(getattr(function, "__name__", type(function).__name__))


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
        bodies, restores = _encode_all(self.bodies, preload)
        keep_going, is_open = self.keep_going or None, self.open or None
        return wire.ParBody(bodies, self.jobs, keep_going, self.titles, is_open), AsEach(restores)


class FirstOf(Task[T]):
    """A body that races `bodies`, and ends as the first to settle did."""

    def __init__(self, bodies: Iterable[Body[T]]) -> None:
        self.bodies = _listed("first_of", bodies)
        if not self.bodies:
            raise ValueError('first_of: the list is empty; give bodies, as in first_of(["a", "b"])')

    def encode(self, preload: list[str] | None) -> tuple[wire.Body, Restore]:
        bodies, restores = _encode_all(self.bodies, preload)
        return wire.FirstOfBody(bodies), as_first(restores)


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


def _encode_all(
    bodies: list[Body[Any]], preload: list[str] | None
) -> tuple[list[wire.Body], list[Restore]]:
    pairs = [encode(body, preload) for body in bodies]
    return [body for body, _ in pairs], [restore for _, restore in pairs]


def _listed(verb: str, bodies: Iterable[Body[T]]) -> list[Body[T]]:
    if isinstance(bodies, str | bytes) or not isinstance(bodies, Iterable):
        raise TypeError(
            f"{verb} takes a list of bodies, not {_a(bodies)}; "
            f'write it like {verb}(["make docs", "make test"])'
        )
    return list(bodies)


def _a(value: object) -> str:
    return f"a value of type {type(value).__name__}"


@functools.lru_cache(maxsize=1)
def _interpreter(executable: str, cwd: str, *path: object) -> tuple[wire.Text, list[wire.Text]]:
    """`sys.path` may hold relative entries, and the worker may start somewhere else."""
    entries = (os.path.normpath(os.path.join(cwd, e)) for e in path if isinstance(e, str))
    return wire.to_text(executable), [wire.to_text(entry) for entry in dict.fromkeys(entries)]
