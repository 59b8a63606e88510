"""Holding all output to `--max-output`.

At the limit, discarded output is deleted, then claimed output that its claimer has fetched, with
successes before failures and the oldest first. If that is not enough, the largest running streams
lose their middles. An unclaimed result is never touched; `admission` refuses new work instead.
"""

import sqlite3

from brood_engine.core import claims
from brood_engine.core.registry import Changes
from brood_engine.core.worker import Worker
from brood_engine.journal import expiry
from brood_engine.keepers.supervisor import Supervisor
from brood_engine.log import log
from brood_engine.output.outputs import FETCH_TIME
from brood_engine.store import Store
from brood_protocol.data import STREAMS

_SLACK = 16 << 20  # by which output may pass the limit before a running worker loses any
_SMALLEST_STREAM = 1 << 20
_RETRY_TIME = 2.0  # for a caller that lost its reply to ask again
_LOOK_AGAIN = 1.0


class Quota:
    def __init__(self, store: Store, keepers: Supervisor) -> None:
        self._store, self._keepers, self._limit = store, keepers, store.limits.max_output
        self._started = store.clock.now().steady
        self._discarded = {w.id: None for w in store.registry.workers.values() if w.discarded}
        self._is_due = self._has_timer = False
        store.after_replies.append(self._note_changes)
        keepers.after_report.append(self._check)

    def _note_changes(self, changes: Changes) -> None:
        for worker in changes.workers.values():
            if worker.discarded and worker.disk and worker.purge is None:
                self._discarded[worker.id] = None
            elif self._discarded:
                self._discarded.pop(worker.id, None)
        self._check()

    def _check(self) -> None:
        if self._store.registry.disk_used >= self._limit and not self._is_due:
            self._is_due = True
            self._store.loop.call_soon(self._make_room)

    def _look_again(self) -> None:
        self._has_timer = False
        self._check()

    def _make_room(self) -> None:
        self._is_due, store = False, self._store
        if not store.is_running:
            return
        store.flush()
        try:
            self._delete_discarded()
            is_done = self._delete_claimed(self._limit, _RETRY_TIME)
            is_done = is_done and self._delete_claimed(self._limit + _SLACK, 0)
        except sqlite3.Error as error:
            log.warning("claimed output could not be deleted: %s", error)
            is_done = True
        if is_done and store.registry.disk_used >= self._limit + _SLACK:
            self._trim_running(store.registry.disk_used - self._limit)

    def _delete_discarded(self) -> None:
        for number in list(self._discarded):
            registry = self._store.registry
            if registry.disk_used < self._limit:
                return
            worker = registry.workers.get(number)
            # Retention starts only if no owner will join it.
            if worker and worker.expires and not self._store.outputs.is_being_read(number):
                self._delete(worker)

    def _delete_claimed(self, target: int, wait: float) -> bool:
        """Delete claimed output down to `target` bytes, sparing any fetched in the last `wait` s.

        False if it stopped at the end of a batch; the commit of that batch calls it again.
        """
        store = self._store
        for number, due in expiry.on_disk(store.journal):
            if store.registry.disk_used < target:
                break
            if store.registry.is_batch_full:
                return False
            if number in store.registry.changes.workers:
                continue
            if not self._is_wanted(number, due - store.limits.claimed_retention, wait):
                if worker := store.lookup(number):
                    self._delete(worker)
            elif not self._has_timer:
                self._has_timer = True
                store.loop.call_later(_LOOK_AGAIN, self._look_again)
        return True

    def _is_wanted(self, worker: int, claimed: float, wait: float) -> bool:
        """Whether the worker's claimer may yet ask for its output."""
        age = self._store.clock.now().steady - claimed
        # An earlier engine's claimers may still be fetching, for all that this one knows.
        age, is_expected = self._store.outputs.last_fetch(worker) or (age, claimed < self._started)
        return age < (FETCH_TIME if is_expected else wait) or self._store.outputs.is_being_read(
            worker
        )

    def _delete(self, worker: Worker) -> None:
        with self._store as registry:
            claims.delete_output(registry, worker)

    def _trim_running(self, excess: int) -> None:
        """Cut the discarded streams, and then the largest others, all to the same size."""
        streams = [
            (size, stream, worker)
            for worker in self._store.registry.by_keeper.values()
            for stream in STREAMS
            if (size := worker.layout(stream).own.disk) > _SMALLEST_STREAM
        ]
        for discarded in (True, False):
            group = [found for found in streams if found[2].discarded == discarded]
            level = _level([size for size, _, _ in group], excess)
            for size, stream, worker in group:
                if size > level and (link := self._keepers.link_of(worker)):
                    link.limit(stream, level)
                    excess -= size - level


def _level(sizes: list[int], excess: int) -> int:
    """The highest size to which the larger ones can be cut, so as to free `excess`."""
    sizes, total, level = sorted(sizes, reverse=True), 0, 0
    for count, (size, following) in enumerate(zip(sizes, [*sizes[1:], 0], strict=False), 1):
        total += size
        if (level := (total - excess) // count) >= following:
            break
    return max(level, _SMALLEST_STREAM)
