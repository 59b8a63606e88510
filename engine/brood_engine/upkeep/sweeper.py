"""Deleting output, keys, events and history once they have been kept long enough."""

import asyncio
import math
import os
import sqlite3

from brood_engine.core import claims
from brood_engine.core.registry import Changes
from brood_engine.core.worker import Worker
from brood_engine.journal import expiry
from brood_engine.log import log
from brood_engine.store import Store


class Sweeper:
    """A task that deletes in short steps, and sleeps until something is due."""

    def __init__(self, store: Store) -> None:
        self._store, self._journal, self._limits = store, store.journal, store.limits
        limits = store.limits
        self._shortest = min(
            limits.claimed_retention, limits.event_retention, limits.history_retention
        )
        self._pause = min(max(self._shortest / 10, 0.05), 300)
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        store.after_replies.append(self._note_changes)

    def start(self) -> None:
        self._task = asyncio.create_task(self._run())

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    def _note_changes(self, changes: Changes) -> None:
        self._changed.set()

    async def _run(self) -> None:
        await self._delete_unknown_output()
        while True:
            self._changed.clear()
            try:
                sweeps = self._sweep_output, self._sweep_history, self._sweep_events
                delay = min([await sweep() for sweep in sweeps])
            except sqlite3.Error as error:
                log.warning("old records could not be deleted: %s", error)
                delay = 10
            if delay == math.inf:
                await self._changed.wait()
            # Nothing recorded from now on is due sooner than the shortest retention.
            await asyncio.sleep(max(self._pause, min(delay, self._shortest)))

    def _now(self) -> float:
        return self._store.clock.now().steady

    async def _yield_to_loop(self) -> None:
        await asyncio.sleep(0)
        self._store.flush()  # the journal is about to be read and written directly
        self._journal.catch_up()

    async def _delete_unknown_output(self) -> None:
        """Delete the files that are left if a crash came between a commit and its deletions."""
        store = self._store
        for count, name in enumerate(
            await asyncio.to_thread(os.listdir, store.outputs.segments.root)
        ):
            if not count % expiry.STEP:
                await asyncio.sleep(0)
            if name.isdecimal():
                worker = store.lookup(int(name))
                holder = worker and store.holder(worker)
                if holder is None or holder.output_deleted:
                    store.outputs.delete([int(name)])

    # Each sweep gives the seconds until it is next due.

    async def _sweep_output(self) -> float:
        while True:
            await self._yield_to_loop()
            now = self._now()
            if (due := expiry.next_due(self._journal)) > now:
                return due - now
            expiry.forget_keys(self._journal, now)
            workers = expiry.due_workers(self._journal, now)
            needed = {w.id: until for w in workers if (until := self._needed_until(w, now)) > now}
            expiry.postpone(self._journal, needed)
            await self._forget([worker for worker in workers if worker.id not in needed])

    def _needed_until(self, worker: Worker, now: float) -> float:
        """A joined child's output is kept as long as its owner's."""
        holder = self._store.holder(worker)
        if self._store.outputs.is_being_read(worker.id):
            return now + self._pause
        if holder is None or holder.output_deleted or holder is worker:
            return now
        if holder.purge is None:
            return now + max(self._limits.claimed_retention, self._pause)
        return max(holder.purge, now + self._pause)

    async def _forget(self, workers: list[Worker]) -> None:
        with self._store as registry:
            for worker in workers:
                if not worker.output_deleted:
                    claims.delete_output(registry, worker)
        self._store.flush()
        if self._store.registry is not registry:
            raise sqlite3.OperationalError("the journal cannot be written")
        for worker in workers:
            while worker.has_children and expiry.forget_children(self._journal, worker.id):
                await self._yield_to_loop()
        expiry.forget_workers(self._journal, workers)

    async def _sweep_history(self) -> float:
        keep, most = self._limits.history_retention, self._limits.max_history
        await self._yield_to_loop()
        while expiry.forget_history(self._journal, self._store.clock.now().wall - keep, most):
            await self._yield_to_loop()
        return self._journal.history.earliest_settlement() + keep - self._store.clock.now().wall

    async def _sweep_events(self) -> float:
        keep, due = self._limits.event_retention, math.inf
        for name in expiry.session_names(self._journal):
            oldest = -math.inf
            while oldest + keep <= self._now():
                await self._yield_to_loop()
                oldest = expiry.forget_events(self._journal, name, self._now() - keep)
            due = min(due, oldest + keep)
        return due - self._now()
