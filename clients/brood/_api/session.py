"""A session: its opening and closing, and the calls that are about several of its workers."""

import functools
import os
from collections.abc import Callable, Generator, Iterable
from typing import Any, Literal, Self, TypeAlias, Unpack, cast, overload

import msgspec

from brood._api import bodies, delivery, options
from brood._api.bodies import Command, T
from brood._api.channel import Channel, Codec, directory
from brood._api.events import Events
from brood._api.handle import AnyHandle, Handle
from brood._api.options import Address, HistoryFilters, Policy, ProcessOptions, SessionOptions
from brood._api.restore import Restore, as_checked, as_is
from brood._api.scope import Scope
from brood._core.cleanup import clean_up, close_session, or_abandon
from brood._core.client import Request, new_key
from brood._core.history import HistoryReader
from brood._core.transport import Transport
from brood.endpoint import Endpoint, Unreachable
from brood.errors import BroodError, UnobservedFailures, translated
from brood_protocol import data
from brood_protocol.bodies import to_text

Worker: TypeAlias = AnyHandle[Any] | int
TransportClass: TypeAlias = Callable[[Endpoint, Codec], Transport]


class Session(Scope):
    """Workers that end together, with no failure unseen. Threads and tasks may share it.

    Leaving the block of a fresh session waits for its workers, or cancels them if an exception
    leaves it, and closes it. Leaving that of a named one leaves it open.
    """

    def __init__(self, channel: Channel, fresh: bool) -> None:
        super().__init__(channel)
        self.name = channel.session
        self._closer = os.getpid() if fresh else None  # a forked child must not close it

    def __repr__(self) -> str:
        return f"<brood session {self.name}>"

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        try:
            await self._channel.ready()
        except BaseException:
            await self.disconnect()
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if self._closer != os.getpid() or isinstance(error, Unreachable):
            await self.disconnect()
        elif error is None:
            await self.close("wait")
        else:
            await clean_up(self._channel.client, self._abort(error))

    async def close(self, running: Literal["cancel", "wait"] = "cancel") -> data.SessionReport:
        """End the session, named or not. Raises UnobservedFailures if there are any.

        If waiting for the `running` workers is interrupted, they are cancelled.
        """
        try:
            report = await self._channel.call("session.close", {"running": running})
            self._closer = None
        except BaseException as error:
            if not isinstance(error, BroodError | Unreachable | GeneratorExit):
                await clean_up(self._channel.client, self._abort(error))
            raise
        finally:
            await self.disconnect()
        if report.unobserved:
            raise UnobservedFailures(report.unobserved)
        return cast(data.SessionReport, report)

    async def _abort(self, error: BaseException) -> None:
        """Close the session because of `error`, which then also tells of unobserved failures."""
        try:
            report = await close_session(self._channel.client, self.name)
        finally:
            await self.disconnect()
        self._closer = None
        if unobserved := msgspec.convert(report, data.SessionReport).unobserved:
            failures = str(UnobservedFailures(unobserved))
            if isinstance(error, SystemExit) and not error.code:
                raise SystemExit(failures) from None  # a clean exit would print no note
            error.add_note(failures)

    async def disconnect(self) -> None:
        """Close the connections, and leave the session as it is. Later calls reconnect."""
        await self._channel.transport.close()

    async def call(self, method: str, /, **params: Any) -> Any:
        """Call any method of the protocol, and give its result in the types of `brood_protocol`.

        `session`, `key`, `owner` and `caller` are filled in where the method takes them and they
        are not given. A lost engine is waited for. Nothing is replayed.
        """
        return await self._channel.call(method, params)

    @overload
    def worker(self, id: int, *, type: type[T]) -> Handle[T]: ...
    @overload
    def worker(self, id: int, *, type: Any = ...) -> Handle[Any]: ...
    def worker(self, id: int, *, type: Any = Any) -> Handle[Any]:
        """A handle from an id. Its value is checked against `type`, and converted to it."""
        if not isinstance(id, int) or isinstance(id, bool):
            raise TypeError(f"worker takes an id, as in worker(handle.id), not {id!r:.60}")
        return Handle(self._channel, id, as_is if type is Any else as_checked(id, type))

    async def poll(self, worker: Worker) -> data.Sample:
        """A handle's `poll`, also by id."""
        return cast(data.Sample, await self._about("poll", worker))

    async def is_done(self, worker: Worker) -> bool:
        """A handle's `is_done`, also by id."""
        return cast(bool, await self._about("is_done", worker))

    async def cancel(
        self, worker: Worker, *, keep: bool = False, wait: bool | None = None, by: str | None = None
    ) -> data.WorkerRow:
        """A handle's `cancel`, also by id."""
        row = await self._about("cancel", worker, keep=keep, wait=wait, by=by)
        return cast(data.WorkerRow, row)

    async def discard(self, worker: Worker) -> data.WorkerRow:
        """A handle's `discard`, also by id."""
        return cast(data.WorkerRow, await self._about("discard", worker))

    async def _about(self, method: str, worker: Worker, **params: Any) -> Any:
        if not (isinstance(worker, AnyHandle) or type(worker) is int):
            raise TypeError(f"{method} takes one handle or id, as in {method}(s.spawn(a))")
        return await self._channel.call(method, {"id": worker, **params})

    async def detach(
        self, body: Command, *, title: str, **given: Unpack[options.CommandOptions]
    ) -> data.Detached:
        """Start a process that belongs to nobody, and that outlives the session and the engine."""
        if isinstance(body, bodies.Task):
            raise TypeError('detach takes a command, as in detach(["redis-server"], title="db")')
        params = options.encode("detach", given, options.CommandOptions)
        params.update(body=bodies.encode(body)[0], title=title)
        return cast(data.Detached, await self._channel.call("detach", params))

    async def await_all(
        self,
        workers: Iterable[AnyHandle[T]],
        *,
        timeout: float | None = None,
        keep: bool = False,
        by: str | None = None,
    ) -> list[T]:
        """Wait for them all, claim them in one step, write their output, and give their values.

        Cancels none. Raises the first failure in list order, with all the results.
        """
        ids, restores = _named("await_all", workers, may_be_empty=True)
        with self._channel.resumable((tuple(ids), keep, by)) as key:
            params = {"ids": ids, "timeout": timeout, "keep": keep, "key": key, "by": by}
            results = await delivery.claim(self._channel, "await_all", params)
        return [restore(result.value) for restore, result in zip(restores, results, strict=True)]

    async def race(
        self,
        workers: Iterable[AnyHandle[T]],
        *,
        timeout: float | None = None,
        deadline: float | None = None,
    ) -> T:
        """`wait` for the first to settle, and cancel the others.

        A `timeout` harms nothing. A `deadline` or an interruption cancels them all.
        """
        ids, restores = _named("race", workers)
        params = {"ids": ids, "timeout": timeout, "deadline": deadline}
        [result] = await delivery.claim(self._channel, "race", params)
        winner = [getattr(each, "id", each) for each in ids].index(result.id)
        return cast(T, restores[winner](result.value))

    async def first_settled(
        self, workers: Iterable[AnyHandle[Any]], *, timeout: float | None = None
    ) -> int:
        """The index of the first to settle. Claims nothing and cancels nothing."""
        params = {"ids": _named("first_settled", workers)[0], "timeout": timeout}
        return cast(int, await self._channel.call("first_settled", params))

    async def workers(
        self, *, all: bool = False, session: str | None = None
    ) -> list[data.WorkerRow]:
        """The session's workers, by id; with `all`, also the claimed ones that are still stored.

        `session` names another session, or is "*" for all of them.
        """
        params = {"all": all, "session": session or self.name}
        return cast(list[data.WorkerRow], await self._channel.call("workers", params))

    async def history(
        self, *, limit: int | None = 100, **filters: Unpack[HistoryFilters]
    ) -> list[data.WorkerRow]:
        """The settled workers of every session, newest id first. `limit=None` gives all."""
        params = options.encode("history", filters, HistoryFilters)
        await self._channel.ready()
        reader, rows = HistoryReader(self._channel.client, params, limit), []
        with translated():
            while page := await reader.page():
                rows += msgspec.convert(page, list[data.WorkerRow])
        return rows

    async def set_pool(self, pool: str, jobs: int) -> data.PoolRow:
        """Let `jobs` of a pool's workers run at once, in all sessions together. 0 pauses it."""
        row = await self._channel.call("pool.set", {"pool": pool, "jobs": jobs})
        return cast(data.PoolRow, row)

    async def pools(self) -> list[data.PoolRow]:
        """The engine's pools, with how many workers run and wait in each."""
        return cast(list[data.PoolRow], await self._channel.call("pools", {}))

    async def reset_shell(
        self, shell: str, *, login: bool = False, **given: Unpack[ProcessOptions]
    ) -> None:
        """Forget a shell's state. With `login`, then read the user's start-up files into it."""
        params = options.encode("reset_shell", given, ProcessOptions)
        await self._channel.call("shell.reset", {**params, "shell": shell, "login": login})

    async def shells(self) -> list[data.ShellRow]:
        """The session's shells, with the directory of each."""
        return cast(list[data.ShellRow], await self._channel.call("shells", {}))

    async def stats(self, workers: Iterable[Worker] | None = None) -> list[data.Stats]:
        """The CPU, memory and ports of those that are live; by default, of all that run."""
        ids = None if workers is None else list(workers)
        return cast(list[data.Stats], await self._channel.call("stats", {"ids": ids}))

    async def gathers(self) -> list[data.GatherRow]:
        """The session's open gathers."""
        return cast(list[data.GatherRow], await self._channel.call("gathers", {}))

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
        With `lines`, the lines of `watch` workers come too, from the moment it is opened.
        `session` names another session, or is "*" for all of them.
        """
        return Events(self._channel, after, timeout, lines, session)


def _named(
    verb: str, workers: Iterable[AnyHandle[Any]], may_be_empty: bool = False
) -> tuple[list[Worker], list[Restore]]:
    """The list of `workers`, and how to restore each value. An id does as well as a handle."""
    right = f"as in {verb}([s.spawn(a), s.spawn(b)])"
    if isinstance(workers, str | bytes) or not isinstance(workers, Iterable):
        raise TypeError(f"{verb} takes a list of handles, {right}, not {workers!r:.60}")
    ids: list[Worker] = list(workers)
    for worker in ids:
        if not (isinstance(worker, AnyHandle) or type(worker) is int):
            raise TypeError(
                f"{verb} takes handles, {right}, not {worker!r:.60}; par and first_of take bodies"
            )
    if not ids and not may_be_empty:
        raise ValueError(f"{verb}: the list is empty; name at least one worker, {right}")
    return ids, [getattr(worker, "_restore", as_is) for worker in ids]


def new_session(connect: TransportClass, name: str | None, given: SessionOptions) -> Session:
    """A session that opens at its first use."""
    params = options.encode("session", given, SessionOptions)
    home, url, token = (params.pop(field, None) for field in Address.__annotations__)
    endpoint = Endpoint(home and os.fspath(home), url, token)
    if name is None:
        # Named here, not by the engine, so that a repeated `session.open` finds the same one.
        channel = Channel(
            connect(endpoint, Codec()), f"py-{os.getpid()}-{os.urandom(5).hex()}", None
        )
    else:
        channel = Channel(
            connect(endpoint, Codec()), name, endpoint.scope(name)[1] if name else None
        )
    channel.preload = bodies.modules(params.pop("preload", ()))
    if (cwd := given.get("cwd")) is not None:
        params["cwd"] = to_text(os.path.join(directory(), os.fsdecode(cwd)))
    policy = {rule: params.pop(rule) for rule in Policy.__annotations__ if rule in params}
    policy.update(params.get("policy", {}))
    tether = params.pop("tether", name is None)
    params.update(session=channel.session, key=new_key(), policy=policy or None)

    async def open_session() -> None:
        request = Request("session.open", {**params, "tether": await channel.tether(tether)})
        sending = channel.client.send(request)
        await (or_abandon(channel.client, request, sending) if name is None else sending)

    channel.opening = open_session
    return Session(channel, fresh=name is None)


def current_session(connect: TransportClass) -> Session:
    endpoint = Endpoint()
    name, owner = endpoint.scope()
    if name is None:
        raise RuntimeError(
            "brood.current() is for code that runs in a worker, or under `brood gather` or "
            "`brood session run`; elsewhere, write: with brood.session() as s"
        )
    return _joined(connect, endpoint.address, name, owner)


@functools.lru_cache(maxsize=4)
def _joined(connect: TransportClass, address: str, name: str, owner: int | None) -> Session:
    """Kept, so that calling `current()` in a loop does not connect each time."""
    return Session(Channel(connect(Endpoint(), Codec()), name, owner), fresh=False)
