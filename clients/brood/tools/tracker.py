"""What the model has been told.

A client may cancel a tool call at any await, and then drops its reply. So a call only looks, and
gathers in a Draft what it means to tell; `deliver` records that after its last await, and only then
has the engine claim the results.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field

from brood.endpoint import Unreachable
from brood.errors import BroodError
from brood.tools import wording
from brood.tools.session import EngineSession, is_server, own
from brood_protocol.data import Done, Ok, Outcome, WorkerRow
from brood_protocol.events import DoneEvent

NOT_YET_KNOWN = 0
"""In `Draft.about` while a `run` waits for its id, since any new worker might be its own."""

_NOTICES = 1_500  # bytes of them in one reply
_LONG_POLL = 3600
_SHORT_PAGE = 100  # a page with fewer events is the last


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

    @classmethod
    def of_ending(cls, worker: int, title: str, outcome: Outcome, elapsed: float) -> "Notice":
        text = wording.notice(worker, title, outcome, elapsed)
        return cls(worker, text, failed=not isinstance(outcome, Ok))


@dataclass(eq=False)
class Draft:
    """The reply to a call that is under way."""

    key: str | None
    began: float = field(default_factory=time.monotonic)
    about: set[int] = field(default_factory=set)
    """The workers whose notices nobody else may give while this call lasts."""
    text: str = ""
    failed: bool = False
    seen: dict[int, int] = field(default_factory=dict)
    """How far it shows each worker's output."""
    asking: dict[int, bool] = field(default_factory=dict)
    """Whether the output that it shows of each worker ends at a prompt."""
    ended: list[Notice] = field(default_factory=list)
    """The endings that it reports."""
    cwd: str | None = None
    """The shell's directory, if it names that."""


class ReplyTracker:
    def __init__(self, engine: EngineSession, reply_timeout: float | None) -> None:
        self._engine, self._reply_timeout = engine, reply_timeout
        self._drafts: set[Draft] = set()
        self._claims: set[asyncio.Task[None]] = set()
        self._listeners: set[asyncio.Event] = set()
        self._closed = False
        self._forget()
        engine.on_new_journal.append(self._forget)

    def _forget(self) -> None:
        self.seen: dict[int, int] = {}
        """Has no entry for a worker that another toolbox started, until a reply has shown it."""
        self.collected: set[int] = set()
        self.cwd: str | None = None
        self._unended: set[int] = set()
        self._asking: dict[int, bool] = {}
        self._notices: dict[int, Notice] = {}
        self._repeats: dict[int, Notice] = {}
        self._after = 0

    @contextlib.contextmanager
    def drafting(self, key: str | None) -> Iterator[Draft]:
        self._drafts.add(draft := Draft(key))
        try:
            yield draft
        finally:
            self._drafts.discard(draft)
            self._wake_listeners()

    def started(self, worker: int) -> None:
        self.seen.setdefault(worker, 0)
        self._unended.add(worker)

    def will_end(self, row: WorkerRow) -> bool:
        """Whether it is on its way to an end, unlike a server, or a REPL that waits for input."""
        is_open = is_server(row) or self._asking.get(row.id, False)
        return not (isinstance(row.state, Done) or row.discarded or is_open)

    def note(self, worker: int, text: str) -> None:
        """Tell this next, unless the worker's ending is there to be told."""
        self._notices.setdefault(worker, Notice(worker, text))
        self._wake_listeners()

    async def deliver(self, draft: Draft, ask: bool = True) -> Reply:
        """The reply and the notices not yet told. `ask`: fetch new ones from the engine first."""
        # In a fresh session, news can come only of the commands whose ending is still unknown.
        if ask and (self._engine.is_kept or self._unended - {ending.id for ending in draft.ended}):
            with contextlib.suppress(BroodError, Unreachable):
                await self._catch_up()
        self.seen.update(draft.seen)
        self._asking.update(draft.asking)
        self.cwd = draft.cwd or self.cwd
        for worker in (ending.id for ending in draft.ended):
            self._unended.discard(worker)
            self._notices.pop(worker, None)
            self._repeats.pop(worker, None)
            if worker not in self.collected:
                self.collected.add(worker)
                self._claim(worker, keep=False)
        draft.about.clear()
        repeated = set(self._repeats)
        notices, more = self._take_notices()
        if self._reply_timeout and time.monotonic() - draft.began > self._reply_timeout:
            self._repeats |= {n.id: n for n in (*draft.ended, *notices) if n.id not in repeated}
        lines = [*self._engine.news, *(notice.text for notice in notices)]
        lines += [f"Notices held for the next reply: {more}."] if more else []
        self._engine.news.clear()
        return Reply("\n\n".join(filter(None, [draft.text, "\n".join(lines)])), draft.failed)

    async def notices(self, until_idle: bool) -> AsyncIterator[Notice]:
        self._listeners.add(woken := asyncio.Event())
        try:
            while not self._closed:
                woken.clear()
                reachable, idle = await self._look(until_idle)
                if self._closed:
                    return
                if due := self._due():
                    yield self._take(due[0])
                elif until_idle and idle:
                    return
                elif reachable:
                    await self._until_event_or(woken)
                else:
                    await woken.wait()  # only the model's next call opens a session
        finally:
            self._listeners.discard(woken)

    async def flush(self) -> None:
        """Return once the engine knows all that was delivered."""
        await asyncio.gather(*map(asyncio.shield, self._claims))

    async def close(self) -> None:
        self._closed = True
        self._wake_listeners()
        await self.flush()

    async def _look(self, at_rows: bool) -> tuple[bool, bool]:
        """Fetch new notices. Gives whether the session is there, and whether it is idle."""
        if self._engine.is_unused:
            return False, True
        try:
            # Rows come before events, so that a worker that ends between the two is not missed.
            rows = own(await self._engine.follow("workers")) if at_rows else []
            await self._catch_up()
        except (BroodError, Unreachable):
            return False, True
        return True, not any(map(self.will_end, rows))

    async def _until_event_or(self, woken: asyncio.Event) -> None:
        async def poll() -> None:
            with contextlib.suppress(BroodError, Unreachable):  # the next look meets it again
                await self._engine.follow("events", after=self._after, timeout=_LONG_POLL)
            woken.set()

        polling = asyncio.create_task(poll())
        try:
            await woken.wait()
        finally:
            polling.cancel()

    def _wake_listeners(self) -> None:
        for listener in self._listeners:
            listener.set()

    async def _catch_up(self) -> None:
        while not self._engine.is_unused:
            page = await self._engine.follow("events", after=self._after)
            for e in page.events:
                if e.seq > self._after and isinstance(e, DoneEvent) and e.id not in self.collected:
                    self._unended.discard(e.id)
                    # Someone else may have claimed or cancelled it, which is news to the model.
                    if e.wake or e.id in self.seen:
                        self._notices[e.id] = Notice.of_ending(e.id, e.title, e.outcome, e.elapsed)
            self._after = max(self._after, page.next)
            if len(page.events) < _SHORT_PAGE:
                return

    def _due(self) -> list[Notice]:
        held = set().union(*(draft.about for draft in self._drafts))
        known = self.seen if NOT_YET_KNOWN in held else self._notices
        return [n for n in self._notices.values() if n.id in known and n.id not in held]

    def _take(self, notice: Notice) -> Notice:
        if self._repeats.pop(notice.id, None) is not notice:
            del self._notices[notice.id]
            self._claim(notice.id, keep=True)  # so that a named session's next toolbox stays quiet
        return notice

    def _take_notices(self) -> tuple[list[Notice], int]:
        """Those that fit in a reply, and the count of the others."""
        due = [*self._repeats.values(), *self._due()]
        fitting = len(wording.fitting([notice.text for notice in due], _NOTICES))
        return [self._take(notice) for notice in due[:fitting]], len(due) - fitting

    def _claim(self, worker: int, keep: bool) -> None:
        async def claim() -> None:
            # The worker's own failure comes as an error too.
            with contextlib.suppress(BroodError, Unreachable):
                await self._engine.call("await", id=worker, keep=keep, timeout=0, limit=0)

        task = asyncio.create_task(claim())
        self._claims.add(task)
        task.add_done_callback(self._claims.discard)
