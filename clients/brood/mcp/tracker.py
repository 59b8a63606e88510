"""What the model has been told.

A client may cancel a tool call at any await, and then drops its reply. So a call only looks, and
gathers in a Reply what it means to tell; `deliver` books that after its last await, and only then
has the engine claim the results.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from mcp.types import CallToolResult, TextContent

from brood.endpoint import Unreachable
from brood.errors import BroodError
from brood.mcp import wording
from brood.mcp.session import EngineSession
from brood_protocol.events import DoneEvent

_LARGEST_REPLY = 16_000
_NOTICES = 1_500
ROOM = _LARGEST_REPLY - _NOTICES - 100
"""Bytes for a Reply's text."""


@dataclass
class Reply:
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
        self._notices: dict[int, str] = {}
        self._held: Counter[int] = Counter()
        self._after = 0
        self._claims: set[asyncio.Task[None]] = set()
        engine.on_new_journal.append(self._forget)

    def _forget(self) -> None:
        self.seen, self.collected, self._notices, self._after = {}, set(), {}, 0

    @contextlib.contextmanager
    def holding_notices(self, workers: list[int]) -> Iterator[None]:
        """While one call is about these workers, no other call's reply gives their notices."""
        self._held += Counter(workers)
        for worker in workers:
            self.seen.setdefault(worker, 0)
        try:
            yield
        finally:
            self._held -= Counter(workers)

    def note(self, worker: int, notice: str) -> None:
        """Tell this in the next reply, unless the worker's ending is there to be told."""
        self.seen.setdefault(worker, 0)
        self._notices.setdefault(worker, notice)

    async def deliver(self, reply: Reply, ask: bool = True) -> CallToolResult:
        """The reply and the notices not yet told. `ask`: fetch new ones from the engine first."""
        if ask:
            with contextlib.suppress(BroodError, Unreachable):
                await self._catch_up()
        self.seen.update(reply.seen)
        for worker in reply.ended:
            self._notices.pop(worker, None)
            if worker not in self.collected:
                self.collected.add(worker)
                self._claim(worker, keep=False)
        text = "\n\n".join(filter(None, [reply.text, self._take_notices()]))
        return CallToolResult(content=[TextContent(type="text", text=text)], is_error=reply.failed)

    async def flush(self) -> None:
        """Return once the engine knows all that was delivered."""
        await asyncio.gather(*map(asyncio.shield, self._claims))

    async def _catch_up(self) -> None:
        while (page := await self._engine.call("events", after=self._after)).events:
            for event in page.events:
                if event.seq > self._after and isinstance(event, DoneEvent):
                    # Someone else may have claimed or cancelled it, which is news to the model.
                    ours = event.id in self.seen
                    if (event.wake or ours) and event.id not in self.collected:
                        self._notices[event.id] = wording.notice(event)
            self._after = max(self._after, page.next)

    def _take_notices(self) -> str:
        due = [worker for worker in self._notices if worker not in self._held]
        lines: list[str] = []
        room = _NOTICES
        for worker in due:
            room -= len(self._notices[worker].encode()) + 1
            if room < 0 and lines:
                lines.append(f"Notices held for the next reply: {len(due) - len(lines)}.")
                break
            lines.append(self._notices.pop(worker))
            self._claim(worker, keep=True)  # so that a kept session's next server stays quiet
        return "\n".join(lines)

    def _claim(self, worker: int, keep: bool) -> None:
        async def claim() -> None:
            # The worker's own failure comes as an error too.
            with contextlib.suppress(BroodError, Unreachable):
                await self._engine.call("await", id=worker, keep=keep, timeout=0, limit=0)

        task = asyncio.create_task(claim())
        self._claims.add(task)
        task.add_done_callback(self._claims.discard)
