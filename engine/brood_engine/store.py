"""The core's state and the journal behind it: transitions are committed, and only then acted on.

Transitions made in one turn of the event loop share a commit. Nothing is answered, announced or
done to a process before that commit, so after a crash at any instant the journal holds all that was
done. If a commit fails, memory is rebuilt from the journal, as a new engine would build it.
"""

import asyncio
import os
import sqlite3
from collections.abc import Callable, Iterator
from typing import NoReturn

from msgspec import structs

from brood_engine.clock import Clock
from brood_engine.core import advance
from brood_engine.core.model import Limits, Now, is_failure
from brood_engine.core.registry import Changes, Registry
from brood_engine.core.streams import Part, StreamName
from brood_engine.core.worker import Worker
from brood_engine.journal import database
from brood_engine.journal.journal import Journal
from brood_engine.log import log
from brood_engine.notifier import Notifier
from brood_engine.output.outputs import Outputs
from brood_engine.output.segments import Segments
from brood_engine.settings import FAILED, CannotServe
from brood_protocol.errors import Expired, UnknownWorker
from brood_protocol.events import DoneEvent

_TRY_DISK_AGAIN = 1.0
_LONGEST_TIMER = 86400.0


class Store:
    """The registry and its journal. Make each transition inside `with store as registry:`."""

    def __init__(self, home: str, limits: Limits) -> None:
        self.home, self.limits = home, limits
        self.loop = asyncio.get_running_loop()
        self.journal = Journal(home, limits)
        self.outputs = Outputs(Segments(""), self._parts)
        self.clock = Clock(self.journal.meta.get("clock_offset"))
        self.activity: Notifier[int] = Notifier()
        """Notified with a worker's id when it has more output, or has changed."""
        self.before_commit: list[Callable[[Changes], None]] = []
        self.after_commit: list[Callable[[Changes], None]] = []
        self.after_replies: list[Callable[[Changes], None]] = []
        """Listeners that can wait until a commit's callers have been answered."""
        self.after_rollback: list[Callable[[str], None]] = []
        self.when_writable: list[Callable[[], None]] = []
        """Called once the journal can be written again, after a rollback."""
        self.is_running = False
        """Whether timers fire and waiting work starts. False until all keepers have reported."""
        self.may_start = True
        self._flush_due = False
        self._awaiting_commit: list[asyncio.Future[None]] = []
        self._timer: tuple[float, asyncio.TimerHandle] | None = None
        self._commit_error: str | None = None
        self.registry = self._load()

    def __enter__(self) -> Registry:
        return self.begin(self.clock.now())

    def __exit__(self, *_: object) -> None:
        advance.advance_all(self.registry)

    def begin(self, now: Now) -> Registry:
        self._plan_flush()
        self.registry.now = now
        return self.registry

    def run(self) -> None:
        """Start queued work, postponed work and timers. Apply the keepers' reports first."""
        self.is_running = True
        with self as registry:
            advance.resume(registry)
        self._pass_time()
        self.flush()

    async def committed(self) -> None:
        """Return once all that is in memory is in the journal, or has been rolled back."""
        if self.registry.changes:
            self._awaiting_commit.append(future := self.loop.create_future())
            await future

    def flush(self) -> None:
        """Commit now."""
        try:
            self._flush()
        except Exception as error:
            # Memory and the journal may now disagree, and only a new engine mends that.
            _give_up(error)
        for future in self._awaiting_commit:
            if not future.done():
                future.set_result(None)
        self._awaiting_commit.clear()

    def note_activity(self, worker: Worker) -> None:
        self.activity.send(worker.id)
        if worker.is_attempt and worker.owner:
            self.activity.send(worker.owner)

    def check_disk(self) -> None:
        """Let the core know whether new work can be stored."""
        error = self._commit_error
        if error is None and not self.journal.reserve.take():
            error = f"the disk is full; free some space under {self.home}"
        self.registry.disk_error = error

    def lookup(self, number: int) -> Worker | None:
        registry = self.registry
        found = registry.workers.get(number) or registry.changes.workers.get(number)
        return found or self.journal.past_worker(number)

    def find(self, number: int, session: str | None = None) -> Worker:
        """The worker or gather with this id. Raises if it is unknown or has expired."""
        found = self.lookup(number)
        if found and session in (None, found.session):
            return found
        if found is None and 0 < number <= self.registry.last_id:
            raise Expired(f"worker {number} ended long ago and is no longer stored", "list_workers")
        where = f" in session {session}" if session else ""
        raise UnknownWorker(f"there is no worker {number}{where}", "list_workers")

    def find_worker(self, number: int, session: str | None = None) -> Worker:
        found = self.find(number, session)
        if found.kind == "gather":
            raise UnknownWorker(f"{number} is a gather", "close_gather")
        return found

    def current(self, worker: Worker) -> Worker:
        """The worker itself or, while one with retries has not settled, its latest attempt."""
        if worker.last_attempt is None or worker.outcome:
            return worker
        return self.lookup(worker.last_attempt) or worker

    def holder(self, worker: Worker) -> Worker | None:
        """The worker that this one's output is counted and deleted with. None if that has gone.

        That is the worker itself, or the highest owner that has joined its output.
        """
        holder: Worker | None = worker
        while holder and holder.shared:
            holder = self.lookup(holder.owner or 0)
        return holder

    def check_stored(self, worker: Worker) -> Worker:
        """Gives the worker's `holder`. Raises Expired if the worker's output has been deleted."""
        holder = self.holder(worker)
        if holder is None or holder.output_deleted or worker.output_deleted:
            why = "expired unclaimed" if worker.expired else "has been deleted, for age or for room"
            raise Expired(f"the output of worker {worker.id} {why}; run it again if you need it")
        return holder

    def _parts(self, owner: int, stream: StreamName, offset: int) -> Iterator[Part]:
        yield from self.journal.parts(owner, stream, offset)
        yield from self.registry.changes.parts.get((owner, stream), ())

    def _load(self) -> Registry:
        registry = Registry(self.limits, len(os.sched_getaffinity(0)), self.clock.now())
        self.journal.restore(registry)
        return registry

    def _plan_flush(self) -> None:
        if not self._flush_due:
            self._flush_due = True
            self.loop.call_soon(self.flush)

    def _flush(self) -> None:
        self._flush_due = False
        registry = self.registry
        if self.is_running and (registry.queue or registry.backlog):
            registry.now = self.clock.now()
            self.check_disk()
            if advance.before_commit(registry, self.may_start):
                self._plan_flush()
        if not registry.changes:
            return
        for listener in self.before_commit:
            listener(registry.changes)
        self._add_tails(registry.changes)
        changes, registry.changes = registry.changes, Changes()
        try:
            self.journal.commit(changes, registry)
        except sqlite3.Error as error:
            self._roll_back(error)
            return
        for listener in self.after_commit:
            listener(changes)
        if self.activity:
            for worker in changes.workers.values():
                self.note_activity(worker)
        for worker in changes.deletions:
            sharing = self.journal.sharing_with(worker.id) if worker.has_children else []
            self.outputs.delete([worker.id, *sharing])
        self.loop.call_soon(self._follow_up, changes, registry)

    def _add_tails(self, changes: Changes) -> None:
        for index, event in enumerate(changes.events):
            if isinstance(event, DoneEvent) and is_failure(event.outcome):
                if tail := self.outputs.tail(changes.workers[event.id]):
                    changes.events[index] = structs.replace(event, tail=tail)

    def _follow_up(self, changes: Changes, registry: Registry) -> None:
        if registry is self.registry and self.is_running:
            for listener in self.after_replies:
                listener(changes)
            self._set_timer()

    def _set_timer(self) -> None:
        due = self.registry.next_timer()
        if due is None or (self._timer and self._timer[0] <= due[0]):
            return
        if self._timer:
            self._timer[1].cancel()
        delay = min(due[0] - self.clock.now().steady, _LONGEST_TIMER)
        self._timer = due[0], self.loop.call_later(max(delay, 0.001), self._pass_time)

    def _pass_time(self) -> None:
        self._timer = None
        if self.is_running:
            with self as registry:
                advance.pass_time(registry)
            self._set_timer()

    def _roll_back(self, error: sqlite3.Error) -> None:
        if not self._commit_error:
            log.error("the journal cannot be written (%s); changes are refused meanwhile", error)
            self.loop.call_later(_TRY_DISK_AGAIN, self._try_disk_again)
        way_out = database.advice(error, self.home)
        self._commit_error = f"the journal cannot be written ({error}); {way_out}"
        self.is_running = False
        self.registry = self._load()
        for listener in self.after_rollback:
            listener(self._commit_error)

    def _try_disk_again(self) -> None:
        if not self.journal.can_write():
            self.loop.call_later(_TRY_DISK_AGAIN, self._try_disk_again)
            return
        log.info("the journal can be written again")
        self._commit_error = None
        for listener in self.when_writable:
            listener()


def _give_up(error: Exception) -> NoReturn:
    details = None if isinstance(error, CannotServe | sqlite3.Error) else error
    log.error(
        "the engine cannot go on, and leaves its workers running: %s", error, exc_info=details
    )
    os._exit(FAILED)
