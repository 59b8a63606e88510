"""Starting workers: what a session and a gather both offer."""

import os
from collections.abc import Iterable
from typing import Any, NoReturn, Self, Unpack

from brood._api import bodies, delivery, options
from brood._api.bodies import Body, FirstOf, Par, T, U
from brood._api.channel import Channel, Identified, current_gathers
from brood._api.handle import Handle, restored
from brood._api.options import GatherOptions, SpawnOptions, WatchOptions
from brood._api.restore import Restore
from brood._core.cleanup import clean_up, halt_gather
from brood._core.refusal import Json
from brood._result import Result
from brood.endpoint import Unreachable
from brood.errors import WorkerFailed


class Scope:
    """A session or a gather, as the owner of new workers."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def __reduce__(self) -> NoReturn:
        raise TypeError("a session stays in its process; inside a body, use brood.current()")

    async def spawn(self, body: Body[T], **options: Unpack[SpawnOptions]) -> Handle[T]:
        """Start a worker. A string is run by the shell, a list directly, `brood.call` by Python."""
        return await self._start("spawn", body, options)

    async def watch(
        self, body: Body[T], *, title: str, **options: Unpack[WatchOptions]
    ) -> Handle[T]:
        """Start a worker whose lines also go, live, to `events(lines=True)`."""
        return await self._start("watch", body, {"title": title, **options})

    async def run(
        self, body: Body[T], *, timeout: float | None = None, **options: Unpack[SpawnOptions]
    ) -> T:
        """`spawn` and `wait` in one call. If this is interrupted, the worker is cancelled.

        After a Timeout the worker runs on, and the exception's `sample` has its id.
        """
        return (await self._run("run", body, options, timeout)).value

    async def capture(
        self,
        body: Body[T],
        *,
        timeout: float | None = None,
        check: bool = True,
        **options: Unpack[SpawnOptions],
    ) -> Result[T]:
        """Like `run`, but return the bytes instead of writing them."""
        return await self._run("capture", body, options, timeout, capture=True, check=check)

    async def par(
        self,
        bodies: Iterable[Body[T]],
        *,
        jobs: int | None = None,
        keep_going: bool = False,
        timeout: float | None = None,
        **options: Unpack[SpawnOptions],
    ) -> list[T]:
        """Run `bodies`, `jobs` at a time (default: the CPU count; 0: all at once).

        Output and values come in input order. The first failure cancels the rest, unless
        `keep_going`.
        """
        body = Par(bodies, jobs=jobs, keep_going=keep_going)
        return await self.run(body, timeout=timeout, **options)

    async def first_of(
        self,
        bodies: Iterable[Body[T]],
        *,
        timeout: float | None = None,
        **options: Unpack[SpawnOptions],
    ) -> T:
        """Run `bodies` at once, and end as the first to settle does. The others are cancelled."""
        return await self.run(FirstOf(bodies), timeout=timeout, **options)

    async def both(
        self,
        first: Body[T],
        second: Body[U],
        *,
        timeout: float | None = None,
        **options: Unpack[SpawnOptions],
    ) -> tuple[T, U]:
        """Run two bodies at once, and give both values. A failure of one cancels the other."""
        pair: list[Body[Any]] = [first, second]
        one, other = await self.par(pair, jobs=0, timeout=timeout, **options)
        return one, other

    def gather(self, **options: Unpack[GatherOptions]) -> "Gather":
        """A block that owns the workers started in it, and that none of them outlives.

        Leaving it waits for those not yet collected, writes their output, and raises the first
        failure. An exception cancels them instead.
        """
        return Gather(self._channel, self._params("gather", options, GatherOptions))

    def _params(self, verb: str, given: Any, allowed: Any) -> dict[str, Any]:
        return options.encode(verb, given, allowed)

    def _encode(self, verb: str, body: Body[Any], given: Any) -> tuple[dict[str, Any], Restore]:
        params = self._params(verb, given, SpawnOptions)
        params["body"], restore = bodies.encode(body, self._channel.preload)
        return params, restore

    async def _start(self, method: str, body: Body[T], given: Any) -> Handle[T]:
        params, restore = self._encode(method, body, given)
        # Without a key, nobody could find the worker of an interrupted spawn again.
        row = await self._channel.call(method, params, undo="key" not in params)
        return Handle(self._channel, row.id, restore)

    async def _run(
        self, verb: str, body: Body[T], given: Any, timeout: float | None, **how: bool
    ) -> Result[T]:
        params, restore = self._encode(verb, body, given)
        [result] = await delivery.claim(self._channel, "run", {**params, "timeout": timeout}, **how)
        return restored(result, restore)


class Gather(Scope, Identified):
    """An owner for the length of a block. Afterwards, `results` holds what it collected.

    Tasks started in the block spawn into it. Threads do not inherit it: they use its own `spawn`.
    """

    def __init__(self, channel: Channel, params: dict[str, Any]) -> None:
        super().__init__(channel)
        self.results: list[Result[Any]] = []
        self._opening = params

    async def __aenter__(self) -> Self:
        if hasattr(self, "id"):
            raise RuntimeError("a gather is entered once; call gather() again for another")
        row = await self._channel.call("gather.open", {"tether": True, **self._opening}, undo=True)
        self.id, self._pid, self._outer = row.id, os.getpid(), current_gathers.get()
        current_gathers.set({**self._outer, self._channel.scope: self})
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        current_gathers.set(self._outer)
        if self._pid != os.getpid():  # a forked child is leaving its parent's block
            return
        client = self._channel.client
        if error is None:
            self.results = await delivery.claim(self._channel, "gather.close", {"id": self.id})
        elif not isinstance(error, Unreachable):

            def explain(service: Json) -> None:
                failure = WorkerFailed("")
                failure.result = Result.from_wire(service, None)
                error.add_note(f"the gather was stopped because {failure}")

            await clean_up(client, halt_gather(client, self.id, explain))

    def _params(self, verb: str, given: Any, allowed: Any) -> dict[str, Any]:
        if not hasattr(self, "id"):
            raise RuntimeError("a gather opens with its block: with s.gather() as g: g.spawn(...)")
        return {"owner": self.id, **super()._params(verb, given, allowed)}
