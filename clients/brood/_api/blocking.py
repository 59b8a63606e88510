"""The blocking API. It adds no logic: each method runs its `brood.aio` twin to the end."""

import functools
from collections.abc import Callable, Coroutine, Generator, Iterable
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, overload

from brood._api import events, handle, scope
from brood._api import session as sessions
from brood._api.bodies import Body, T, T_co, U
from brood._api.options import GatherOptions, SessionOptions, SpawnOptions, WatchOptions
from brood._core.transport import run_sync
from brood._result import Piece, Result
from brood._transport.blocking import BlockingTransport
from brood.errors import BroodError
from brood_protocol.data import Stream
from brood_protocol.events import Event, LineEvent

P = ParamSpec("P")
R = TypeVar("R")


def _drive(coroutine: Coroutine[Any, Any, R]) -> R:
    try:
        return run_sync(coroutine)
    except BroodError as error:
        raise error.with_traceback(None)  # noqa: B904 - our own frames would bury the message


def _blocking(
    twin: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate[Any, P], R]:
    """Type checkers lose a type variable here, so generic methods are written out instead."""

    @functools.wraps(twin)
    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return _drive(twin(self._twin, *args, **kwargs))

    return method


class Handle(handle.AnyHandle[T_co]):
    """A worker whose value is a `T`."""

    def __init__(self, twin: handle.Handle[T_co]) -> None:
        self._twin = twin
        self.id, self._channel, self._restore = twin.id, twin._channel, twin._restore

    def wait(
        self,
        timeout: float | None = None,
        *,
        keep: bool = False,
        key: str | None = None,
        by: str | None = None,
    ) -> T_co:
        """Claim the result, write its stdout and stderr to ours, and return its value."""
        return _drive(self._twin.wait(timeout, keep=keep, key=key, by=by))

    def capture(
        self,
        timeout: float | None = None,
        *,
        keep: bool = False,
        check: bool = True,
        key: str | None = None,
        by: str | None = None,
    ) -> Result[T_co]:
        """Like `wait`, but return the bytes. With `check=False`, a failure is returned too."""
        return _drive(self._twin.capture(timeout, keep=keep, check=check, key=key, by=by))

    def stream(self, stream: Stream = "stdout", offset: int = 0) -> Generator[Piece, None, None]:
        """Its output as it comes, from `offset` (negative: from the end) until it has settled."""
        pieces = self._twin.stream(stream, offset)
        try:
            while True:
                yield _drive(pieces.__anext__())
        except StopAsyncIteration:
            return
        finally:
            _drive(pieces.aclose())

    poll = _blocking(handle.Handle.poll)
    is_done = _blocking(handle.Handle.is_done)
    row = _blocking(handle.Handle.row)
    attempts = _blocking(handle.Handle.attempts)
    cancel = _blocking(handle.Handle.cancel)
    discard = _blocking(handle.Handle.discard)
    read = _blocking(handle.Handle.read)
    write = _blocking(handle.Handle.write)
    screen = _blocking(handle.Handle.screen)
    resize = _blocking(handle.Handle.resize)
    signal = _blocking(handle.Handle.signal)
    add = _blocking(handle.Handle.add)
    wait_for = _blocking(handle.Handle.wait_for)


class _Block:
    _twin: Any

    def __enter__(self) -> Self:
        _drive(self._twin.__aenter__())
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        _drive(self._twin.__aexit__(kind, error, trace))


class Events(_Block):
    __doc__ = events.Events.__doc__

    def __init__(self, twin: events.Events) -> None:
        self._twin: events.Events = twin

    @property
    def after(self) -> int:
        return self._twin.after

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event | LineEvent:
        try:
            return _drive(self._twin.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None

    close = _blocking(events.Events.close)


class _Scope(_Block):
    _twin: scope.Scope

    def spawn(self, body: Body[T], **options: Unpack[SpawnOptions]) -> Handle[T]:
        """Start a worker. A string is run by the shell, a list directly, `brood.call` by Python."""
        return Handle(_drive(self._twin.spawn(body, **options)))

    def watch(self, body: Body[T], *, title: str, **options: Unpack[WatchOptions]) -> Handle[T]:
        """Start a worker whose lines also go, live, to `events(lines=True)`."""
        return Handle(_drive(self._twin.watch(body, title=title, **options)))

    def gather(self, **options: Unpack[GatherOptions]) -> "Gather":
        """A block that owns the workers started in it, and that none of them outlives."""
        return Gather(self._twin.gather(**options))

    def run(
        self, body: Body[T], *, timeout: float | None = None, **options: Unpack[SpawnOptions]
    ) -> T:
        """`spawn` and `wait` in one call. If this is interrupted, the worker is cancelled."""
        return _drive(self._twin.run(body, timeout=timeout, **options))

    def capture(
        self,
        body: Body[T],
        *,
        timeout: float | None = None,
        check: bool = True,
        **options: Unpack[SpawnOptions],
    ) -> Result[T]:
        """Like `run`, but return the bytes instead of writing them."""
        return _drive(self._twin.capture(body, timeout=timeout, check=check, **options))

    def par(
        self,
        bodies: Iterable[Body[T]],
        *,
        jobs: int | None = None,
        keep_going: bool = False,
        timeout: float | None = None,
        **options: Unpack[SpawnOptions],
    ) -> list[T]:
        """Run `bodies`, `jobs` at a time. Output and values come in input order."""
        return _drive(
            self._twin.par(bodies, jobs=jobs, keep_going=keep_going, timeout=timeout, **options)
        )

    def first_of(
        self,
        bodies: Iterable[Body[T]],
        *,
        timeout: float | None = None,
        **options: Unpack[SpawnOptions],
    ) -> T:
        """Run `bodies` at once, and end as the first to settle does. The others are cancelled."""
        return _drive(self._twin.first_of(bodies, timeout=timeout, **options))

    def both(
        self,
        first: Body[T],
        second: Body[U],
        *,
        timeout: float | None = None,
        **options: Unpack[SpawnOptions],
    ) -> tuple[T, U]:
        """Run two bodies at once, and give both values. A failure of one cancels the other."""
        return _drive(self._twin.both(first, second, timeout=timeout, **options))


class Gather(_Scope):
    __doc__ = scope.Gather.__doc__

    def __init__(self, twin: scope.Gather) -> None:
        self._twin: scope.Gather = twin

    @property
    def id(self) -> int:
        return self._twin.id

    @property
    def results(self) -> list[Result[Any]]:
        return self._twin.results


class Session(_Scope):
    __doc__ = sessions.Session.__doc__

    def __init__(self, twin: sessions.Session) -> None:
        self._twin: sessions.Session = twin
        self.name = twin.name

    def __repr__(self) -> str:
        return repr(self._twin)

    @overload
    def worker(self, id: int, *, type: type[T]) -> Handle[T]: ...
    @overload
    def worker(self, id: int, *, type: Any = ...) -> Handle[Any]: ...
    def worker(self, id: int, *, type: Any = Any) -> Handle[Any]:
        """A handle from an id. Its value is checked against `type`, and converted to it."""
        return Handle(self._twin.worker(id, type=type))

    def events(
        self,
        after: int = 0,
        *,
        timeout: float | None = None,
        lines: bool = False,
        session: str | None = None,
    ) -> Events:
        """The session's events after the one numbered `after`, each once, across restarts too.

        The stream ends when the session closes, or after `timeout` seconds without an event.
        With `lines`, the lines of `watch` workers come too, from now on.
        `session` names another session, or is "*" for all of them.
        """
        twin = self._twin.events(after, timeout=timeout, lines=lines, session=session)
        return Events(twin).__enter__()

    close = _blocking(sessions.Session.close)
    disconnect = _blocking(sessions.Session.disconnect)
    call = _blocking(sessions.Session.call)
    detach = _blocking(sessions.Session.detach)
    poll = _blocking(sessions.Session.poll)
    is_done = _blocking(sessions.Session.is_done)
    cancel = _blocking(sessions.Session.cancel)
    discard = _blocking(sessions.Session.discard)
    await_all = _blocking(sessions.Session.await_all)
    race = _blocking(sessions.Session.race)
    first_settled = _blocking(sessions.Session.first_settled)
    workers = _blocking(sessions.Session.workers)
    stats = _blocking(sessions.Session.stats)
    history = _blocking(sessions.Session.history)
    set_pool = _blocking(sessions.Session.set_pool)
    pools = _blocking(sessions.Session.pools)
    reset_shell = _blocking(sessions.Session.reset_shell)
    shells = _blocking(sessions.Session.shells)
    gathers = _blocking(sessions.Session.gathers)


def session(name: str | None = None, **options: Unpack[SessionOptions]) -> Session:
    """A fresh session that ends with this process at the latest, or the one called `name`."""
    return Session(sessions.new_session(BlockingTransport, name, options)).__enter__()


def current() -> Session:
    """The scope of the worker that this code runs in: what it spawns are that worker's children."""
    return Session(sessions.current_session(BlockingTransport))
