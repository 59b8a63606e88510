"""Keeping the emulators of the terminals in use, and answering what programs ask of them."""

import asyncio
import functools
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from brood_engine.core.worker import Worker
from brood_engine.keepers.link import Link
from brood_engine.keepers.supervisor import Supervisor
from brood_engine.store import Store
from brood_keeper.contract import QUERIES
from brood_protocol.data import Cursor, Screen
from brood_protocol.errors import Conflict

if TYPE_CHECKING:
    from brood_engine.terminal.replay import Replay

_TIME_SLICE = 0.001
_MOST_CELLS = 500_000  # in all the emulators that are kept; any other is replayed when it is needed


class Terminals:
    def __init__(self, store: Store, keepers: Supervisor) -> None:
        self._store, self._keepers = store, keepers
        self._kept: OrderedDict[int, tuple[Replay, asyncio.Lock]] = OrderedDict()
        self._turn = asyncio.Lock()
        """Taken for each slice of work, so that a turn of the loop has at most one."""
        self._answering: dict[Link, asyncio.Task[None]] = {}
        keepers.on_queries.append(self._answer_soon)

    async def screen(self, worker: Worker) -> Screen:
        await self._keepers.refresh(worker)
        async with self._replayed(worker, worker.stdout.size) as replay:
            emulator, (_, rows, cols) = replay.emulator, worker.sizes[-1]
            if rows > emulator.lines or cols > emulator.columns:
                raise Conflict(
                    f"the terminal of worker {worker.id} has {rows} rows of {cols} columns, and "
                    f"a screen can have {emulator.lines} of {emulator.columns}; resize it"
                )
            lines: list[str] = []
            await self._in_slices(map(lines.append, map(emulator.line, range(rows))))
            return Screen(lines, Cursor(*emulator.position), emulator.is_full_screen, replay.offset)

    async def wants_application_keys(self, worker: Worker) -> bool:
        await self._keepers.refresh(worker)
        async with self._replayed(worker, worker.stdout.size) as replay:
            return replay.emulator.application_cursor

    def close(self) -> None:
        for task in self._answering.values():
            task.cancel()

    @asynccontextmanager
    async def _replayed(self, worker: Worker, end: int) -> AsyncIterator["Replay"]:
        from brood_engine.terminal.replay import Replay  # pyte is slow to import, and seldom needed

        if worker.id not in self._kept:
            self._kept[worker.id] = Replay(*worker.sizes[0][1:]), asyncio.Lock()
        self._kept.move_to_end(worker.id)
        replay, lock = self._kept[worker.id]
        sizes = [max(r.emulator.lines * r.emulator.columns, 2000) for r, _ in self._kept.values()]
        while sum(sizes) > _MOST_CELLS:
            del sizes[0]
            self._kept.popitem(last=False)
        async with lock:
            read = functools.partial(self._store.outputs.read, worker.source("stdout"))
            await self._in_slices(replay.advance(read, end, worker.sizes))
            yield replay

    async def _in_slices(self, steps: Iterable[None]) -> None:
        steps, is_done = iter(steps), False
        while not is_done:
            async with self._turn:
                pause_at = time.monotonic() + _TIME_SLICE
                is_done = all(time.monotonic() < pause_at for _ in steps)
                if not is_done:
                    await asyncio.sleep(0)

    def _answer_soon(self, link: Link, worker: Worker) -> None:
        if link not in self._answering:
            task = self._answering[link] = asyncio.create_task(self._answer(link, worker))
            task.add_done_callback(lambda _: self._answering.pop(link))

    async def _answer(self, link: Link, worker: Worker) -> None:
        """Answer queries in order, since programs send a last one to see that the rest are done."""
        answered = 0
        while (report := link.report) and report.worker == worker.id:
            waiting = [query for query in report.queries if query[0] > answered]
            if not waiting:
                return
            answered, offset, query = waiting[0]
            answer = QUERIES.get(query, b"")
            if b"{" in answer:
                async with self._replayed(worker, offset) as replay:
                    (row, col), (_, rows, cols) = replay.emulator.position, worker.sizes[-1]
                text = answer.decode().format(row=row + 1, col=col + 1, rows=rows, cols=cols)
                answer = text.encode()
            if link.began == worker.id:  # else the keeper has moved on to another worker
                link.send(("answer", answered, answer))
