"""The one readiness check, for `wait_for` and for services: output, a port, HTTP, or silence.

Each check runs until it holds, or gives None once the worker has ended. Cancel its task to stop it.
"""

import asyncio
import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from brood_engine.core.worker import Worker
from brood_engine.keepers.link import Link
from brood_engine.keepers.supervisor import Supervisor
from brood_engine.output.search import WINDOW, Search, compile_pattern
from brood_engine.output.views import just_before
from brood_engine.store import Store
from brood_protocol.data import STREAMS, Match, Stream
from brood_protocol.params import Service

_FIRST_PORT_PAUSE, _LAST_PORT_PAUSE = 0.005, 0.1

# Not the loop's own pool, which runaway patterns could fill.
_searchers = ThreadPoolExecutor(32, "search")


async def check_pattern(pattern: str) -> None:
    """Raises InvalidParams."""
    await asyncio.get_running_loop().run_in_executor(_searchers, compile_pattern, pattern)


class Probe:
    """A worker with retries is checked by its latest attempt."""

    def __init__(self, store: Store, keepers: Supervisor, worker: Worker) -> None:
        self._store, self._keepers, self._worker = store, keepers, worker
        self.has_looked = asyncio.Event()
        """Set once a check has seen all that there was when it began."""

    async def is_serving(self, service: Service) -> bool:
        worker = self._worker
        while worker.pid is None and not worker.body_is_over:
            await self._until_activity()
        if service.pattern is not None and not await self.pattern(service.pattern):
            return False
        if service.port is None and service.http is None:
            return True
        return await self.port(service.port or 0, service.http) is not None

    async def pattern(self, source: str, offset: int | None = None) -> Match | None:
        store = self._store
        pattern = await store.loop.run_in_executor(_searchers, compile_pattern, source)
        searches: dict[Stream, Search] = {}
        searched = None
        while True:
            if (worker := store.current(self._worker)).id != searched:
                await self._keepers.refresh(worker)
                searches = {stream: Search(pattern, 0, b"", worker.has_pty) for stream in STREAMS}
                if offset is not None and searched is None:
                    before = just_before(store.outputs, worker.source("stdout"), offset)
                    searches = {"stdout": Search(pattern, offset, before, worker.has_pty)}
                searched = worker.id
            # A window of each in turn, so that a flood on one stream does not hide the other.
            behind = [s for s in searches if searches[s].searched < worker.layout(s).size]
            for stream in behind:
                if found := await self._scan(worker, stream, searches[stream]):
                    return Match(found[1] if stream == "stdout" else worker.stdout.size, found[0])
            if not behind and store.current(self._worker).id == searched:
                if self._worker.output_is_final:
                    return None
                self.has_looked.set()
                await self._until_activity()

    async def _scan(self, worker: Worker, stream: Stream, search: Search) -> tuple[str, int] | None:
        source = worker.source(stream)
        start, window = self._store.outputs.read(source, search.start, WINDOW)
        if start > search.start:
            search.skip_to(start)
        end, size = start + len(window), source.layout.size
        more = end < size and len(window) == WINDOW
        found = await self._store.loop.run_in_executor(_searchers, search.scan, window, more)
        if not more and end < size:
            search.skip_to(end)  # the next read starts in a gap, and so passes over it
            await self._keepers.refresh(worker)  # a gap may be newer than the last report
        return found

    async def port(self, wanted: int, http: str | None = None) -> Match | None:
        """The kernel announces no `listen`, so this looks, more and more seldom. 0 is any port."""
        loop, pause = self._store.loop, _FIRST_PORT_PAUSE
        while self._worker.is_live:  # what a settled worker left running is still its own
            began = loop.time()
            found = [one for one in await self.listeners() if wanted in (0, one[0])]
            cost = loop.time() - began
            for port, address, link in found:
                if http is None or await link.answers_http(address, port, http):
                    await self._keepers.refresh(worker := self._store.current(self._worker))
                    return Match(worker.stdout.size, port=port)
            self.has_looked.set()
            await asyncio.sleep(max(pause, 4 * cost))
            pause = min(pause * 1.5, _LAST_PORT_PAUSE)
        return None

    async def listeners(self) -> list[tuple[int, str, Link]]:
        """Each port and address on which it or a descendant listens, lowest port first."""
        links = [link for w in self._tree(self._worker) if (link := self._keepers.link_of(w))]
        found = [(port, address, k) for k in links for address, port in await k.listeners()]
        return sorted(found, key=lambda one: one[:2])

    def _tree(self, worker: Worker) -> Iterator[Worker]:
        yield worker
        if family := self._store.registry.families.get(worker.id):
            for child in family.alive.values():
                yield from self._tree(child)

    async def silence(self, seconds: float) -> Match | None:
        """Counted from the call, so that silence before a `write` is not taken for its answer."""
        heard, quiet_at = None, 0.0
        while not self._worker.output_is_final:
            await self._keepers.refresh(worker := self._store.current(self._worker))
            now = self._store.loop.time()
            has_started = worker.has_started or worker.holds_streams
            size = worker.id, has_started, worker.stdout.size + worker.stderr.size
            if self._worker.output_is_final:
                break
            if size != heard:
                heard, quiet_at = size, now + seconds
            if now >= quiet_at and has_started:
                return Match(worker.stdout.size)
            self.has_looked.set()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(max(quiet_at - now, 0.001) if has_started else None):
                    await self._until_activity()
        return None

    async def _until_activity(self) -> None:
        store, woken = self._store, asyncio.Event()
        self._keepers.arm(store.current(self._worker))
        store.activity.listen(self._worker.id, woken.set)
        try:
            await woken.wait()
        finally:
            store.activity.forget(self._worker.id, woken.set)
