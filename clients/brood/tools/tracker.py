"""What the model has been told.

A client may cancel a tool call at any await, and then drops its reply. So a call only looks, and
gathers in a Draft what it means to tell; `deliver` records that after its last await, and only then
has the engine claim the results.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field

from brood.endpoint import Unreachable
from brood.errors import BroodError
from brood.tools import wording
from brood.tools.session import EngineSession
from brood_protocol.data import Done, Ok, SessionOwner, WorkerRow
from brood_protocol.events import DoneEvent

_LARGEST_REPLY = 16_000
_NOTICES = 1_500
ROOM = _LARGEST_REPLY - _NOTICES - 100
"""Bytes for a Draft's text."""

_LONG_POLL = 3600


@dataclass(frozen=True)
class Reply:
    """What to give the model. `failed`: the call was wrong, or a command that it reports failed."""

    text: str
    failed: bool = False

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Notice:
    """News of the worker `id`, in a line for the model. `failed`: it ended, and not well."""

    id: int
    text: str
    failed: bool = False

    def __str__(self) -> str:
        return self.text


@dataclass
class Draft:
    text: str
    failed: bool = False
    seen: dict[int, int] = field(default_factory=dict)
    """How far it shows each worker's output."""
    ended: list[int] = field(default_factory=list)
    """The workers whose result it gives."""


class ReplyTracker:
    def __init__(self, engine: EngineSession) -> None:
        self._engine = engine
        self.seen: dict[int, int] = {}
        self.collected: set[int] = set()
        self._notices: dict[int, Notice] = {}
        self._held: Counter[int] = Counter()
        self._after = 0
        self._claims: set[asyncio.Task[None]] = set()
        self._listeners: set[asyncio.Event] = set()
        self._closed = False
        engine.on_new_journal.append(self._forget)

    def _forget(self) -> None:
        self.seen, self.collected, self._notices, self._after = {}, set(), {}, 0

    @contextlib.contextmanager
    def holding_notices(self, workers: list[int]) -> Iterator[None]:
        """While one call is about these workers, their notices are given to nobody else."""
        self._held += Counter(workers)
        for worker in workers:
            self.seen.setdefault(worker, 0)
        try:
            yield
        finally:
            self._held -= Counter(workers)
            self._wake_listeners()

    def note(self, worker: int, text: str) -> None:
        """Tell this next, unless the worker's ending is there to be told."""
        self.seen.setdefault(worker, 0)
        self._notices.setdefault(worker, Notice(worker, text))
        self._wake_listeners()

    async def deliver(self, draft: Draft, ask: bool = True) -> Reply:
        """The reply and the notices not yet told. `ask`: fetch new ones from the engine first."""
        if ask:
            with contextlib.suppress(BroodError, Unreachable):
                await self._catch_up()
        self.seen.update(draft.seen)
        for worker in draft.ended:
            self._notices.pop(worker, None)
            if worker not in self.collected:
                self.collected.add(worker)
                self._claim(worker, keep=False)
        return Reply("\n\n".join(filter(None, [draft.text, self._take_notices()])), draft.failed)

    async def own_rows(self) -> list[WorkerRow]:
        """The session's own workers. Those that a command spawns are part of that command."""
        await self._flush()
        rows: list[WorkerRow] = await self._engine.call("workers")
        return [row for row in rows if isinstance(row.owner, SessionOwner)]

    async def notices(self, until_idle: bool) -> AsyncIterator[Notice]:
        while not self._closed:
            # Rows come before events, so that a worker that ends between the two is not missed.
            idle = until_idle and not any(map(_will_end, await self.own_rows()))
            await self._catch_up()
            if due := self._due():
                yield self._take(due[0])
            elif idle:
                return
            else:
                await self._until_news()

    async def close(self) -> None:
        self._closed = True
        self._wake_listeners()
        await self._flush()

    async def _flush(self) -> None:
        """Return once the engine knows all that was delivered."""
        await asyncio.gather(*map(asyncio.shield, self._claims))

    async def _until_news(self) -> None:
        async def poll() -> None:
            with contextlib.suppress(BroodError, Unreachable):  # the next look meets it again
                await self._engine.call("events", after=self._after, timeout=_LONG_POLL)
            woken.set()

        if self._closed:
            return
        self._listeners.add(woken := asyncio.Event())
        polling = asyncio.create_task(poll())
        try:
            await woken.wait()
        finally:
            polling.cancel()
            self._listeners.discard(woken)

    def _wake_listeners(self) -> None:
        for listener in self._listeners:
            listener.set()

    async def _catch_up(self) -> None:
        while True:
            page = await self._engine.call("events", after=self._after)
            for event in page.events:
                if event.seq > self._after and isinstance(event, DoneEvent):
                    # Someone else may have claimed or cancelled it, which is news to the model.
                    ours = event.id in self.seen
                    if (event.wake or ours) and event.id not in self.collected:
                        failed = not isinstance(event.outcome, Ok)
                        self._notices[event.id] = Notice(event.id, wording.notice(event), failed)
            self._after = max(self._after, page.next)
            if not page.events:
                return

    def _due(self) -> list[int]:
        return [worker for worker in self._notices if worker not in self._held]

    def _take(self, worker: int) -> Notice:
        self._claim(worker, keep=True)  # so that a named session's next toolbox stays quiet
        return self._notices.pop(worker)

    def _take_notices(self) -> str:
        due = self._due()
        lines: list[str] = []
        room = _NOTICES
        for worker in due:
            room -= len(self._notices[worker].text.encode()) + 1
            if room < 0 and lines:
                lines.append(f"Notices held for the next reply: {len(due) - len(lines)}.")
                break
            lines.append(self._take(worker).text)
        return "\n".join(lines)

    def _claim(self, worker: int, keep: bool) -> None:
        async def claim() -> None:
            # The worker's own failure comes as an error too.
            with contextlib.suppress(BroodError, Unreachable):
                await self._engine.call("await", id=worker, keep=keep, timeout=0, limit=0)

        task = asyncio.create_task(claim())
        self._claims.add(task)
        task.add_done_callback(self._claims.discard)


def _will_end(row: WorkerRow) -> bool:
    return not (isinstance(row.state, Done) or row.service or row.discarded)
