"""Forgetting what has been kept long enough, a little at a time, and making room on the disk."""

from __future__ import annotations

import asyncio
import math
import os
import sqlite3
from typing import TYPE_CHECKING

from brood_engine.core import transitions
from brood_engine.core.model import Node
from brood_engine.log import log

if TYPE_CHECKING:
    from brood_engine.engine import Engine

_STEP = 200


class Sweeper:
    """It sleeps until something is due, so an engine with nothing to forget does nothing."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._journal, self._limits = engine, engine.journal, engine.limits
        self._shortest = min(self._limits.claimed_retention, self._limits.event_retention)
        self._pause = max(self._shortest / 10, 0.05)
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._task = asyncio.create_task(self._run())

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    def expect_work(self) -> None:
        self._changed.set()
        self._make_room()

    def _make_room(self) -> None:
        """At the limit on all output, delete that of claimed results, oldest first."""
        engine = self._engine
        excess, skip = engine.outputs.used - self._limits.max_output, 0
        while excess >= 0 and (oldest := self._journal.oldest_on_disk(skip, 16)):
            skip += len(oldest)
            for node in oldest:
                if excess >= 0 and self._can_be_wiped(node):
                    excess -= node.disk
                    with engine as registry:
                        transitions.wipe(registry, node)
            if skip > _STEP and not engine.registry.changes.wipes:
                return

    def _can_be_wiped(self, node: Node) -> bool:
        registry, is_being_read = self._engine.registry, self._engine.outputs.is_being_read
        owner = node.owner or 0
        # A gather's answer is its children's results; any other owner has its own copy.
        in_answer = (
            node.joined and node.in_gather and (owner in registry.nodes or is_being_read(owner))
        )
        return not (in_answer or node.id in registry.changes.nodes or is_being_read(node.id))

    async def _run(self) -> None:
        await self._delete_unknown_output()
        while True:
            self._changed.clear()
            try:
                due = min(await self._sweep_nodes(), await self._sweep_the_rest())
            except sqlite3.Error as error:
                log.warning("old records could not be deleted: %s", error)
                due = self._now() + max(self._pause, 10)
            if due == math.inf:
                await self._changed.wait()
            # Nothing recorded from now on is due sooner than the shortest retention.
            await asyncio.sleep(max(self._pause, min(due - self._now(), self._shortest)))

    def _now(self) -> float:
        return self._engine.clock.now().steady

    async def _breathe(self) -> None:
        await asyncio.sleep(0)
        self._engine.flush()  # the journal is about to be read and written directly

    async def _delete_unknown_output(self) -> None:
        """A crash can come between a commit and the deletion that it allowed."""
        engine = self._engine
        for count, name in enumerate(await asyncio.to_thread(os.listdir, engine.outputs.root)):
            if not count % _STEP:
                await self._breathe()
            if name.isdecimal():
                node = engine.registry.lookup(int(name))
                if node is None or node.wiped:
                    engine.outputs.delete([int(name)])

    async def _sweep_nodes(self) -> float:
        """Say when the next is due. Ids are in order of birth, so the scan can stop early."""
        engine, keep = self._engine, self._limits.claimed_retention
        after, next_due = 0, math.inf
        while True:
            await self._breathe()
            now, times = self._now(), self._journal.purge_times(after, _STEP)
            next_due = min([next_due, *(purge for _, _, purge in times if purge > now)])
            due = [self._journal.past_node(number) for number, _, purge in times if purge <= now]
            nodes = [node for node in due if node and not self._is_needed(node, now)]
            if len(nodes) < len(due):
                next_due = min(next_due, now + keep)
            if nodes:
                self._journal.forget_nodes(nodes, engine.registry)
                engine.outputs.delete(engine.outputs.give_up(nodes))
            if not times:
                return next_due
            after, born, _ = times[-1]
            if born + keep > now:
                return min(next_due, born + keep)

    def _is_needed(self, node: Node, now: float) -> bool:
        """A joined child lives as long as its owner's result."""
        if self._engine.outputs.is_being_read(node.id):
            return True
        owner = self._engine.registry.lookup(node.owner) if node.joined and node.owner else None
        return bool(owner and not owner.wiped and (owner.purge or math.inf) > now)

    async def _sweep_the_rest(self) -> float:
        keep = self._limits.event_retention
        await self._breathe()
        while (due := self._journal.forget_receipts(self._now(), _STEP) or math.inf) <= self._now():
            await self._breathe()
        for name in self._journal.session_names():
            oldest: float | None = -math.inf
            while oldest is not None and oldest + keep <= self._now():
                await self._breathe()
                before = self._now() - keep
                oldest = self._journal.forget_events(name, before, _STEP, self._engine.registry)
            due = due if oldest is None else min(due, oldest + keep)
        return due
