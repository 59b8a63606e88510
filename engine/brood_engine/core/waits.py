"""The calls that block (I1). A wait is answered in the transition that ends it.

So there is no moment between a settlement and its claim, and a wait that was withdrawn before
that transition has claimed nothing.
"""

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from msgspec import structs

from brood_engine.core import claims, sessions, transitions
from brood_engine.core.model import IdempotencyRecord
from brood_engine.core.registry import OpenSession, Registry
from brood_engine.core.worker import Worker
from brood_protocol.data import Ok, SessionReport
from brood_protocol.errors import Claimed, Expired, Refusal

T = TypeVar("T")


def unclaimable(worker: Worker) -> Refusal | None:
    if worker.claim and worker.kind == "gather":
        return Claimed(f"gather {worker.id} was already closed or halted")
    if worker.claim:
        return Claimed("this worker's result was already claimed", id=worker.id)
    if worker.expired or worker.output_deleted:
        return Expired(f"the result of worker {worker.id} expired unclaimed", "raise_retention")
    return None


class Wait(Generic[T]):
    """A blocked call. After `begin`, `answer` is called once, unless the wait is withdrawn."""

    def __init__(self, registry: Registry, workers: list[Worker]) -> None:
        self.registry, self.workers = registry, workers
        self.answer: Callable[[T | Refusal], None] | None = None

    def prepare(self) -> None:
        """The part of the call that takes effect even if its caller has already gone."""

    def begin(self, answer: Callable[[T | Refusal], None]) -> None:
        self.answer = answer
        for worker in self.workers:
            self.registry.waiters.setdefault(worker.id, {})[self] = None
        self.check_all()

    def withdraw(self) -> None:
        self.answer = None
        for worker in self.workers:
            if (waiters := self.registry.waiters.get(worker.id)) is not None:
                waiters.pop(self, None)
                if not waiters:
                    del self.registry.waiters[worker.id]

    def finish(self, value: T | Refusal) -> None:
        answer = self.answer
        self.withdraw()
        if answer:
            answer(value)

    def check_all(self) -> None:
        raise NotImplementedError

    def check(self, worker: Worker) -> None:
        self.check_all()

    def _record(
        self, record: IdempotencyRecord | None, workers: list[Worker], lasting: bool
    ) -> None:
        """A key that has started or claimed a worker is kept as long as the worker is."""
        if record:
            lasting = lasting or any(record.key in worker.keys for worker in workers)
            taken = structs.replace(record, ids=tuple(worker.id for worker in workers), taken=True)
            self.registry.record(taken, workers[0] if workers and lasting else None)


class Await(Wait[list[Worker]]):
    """Waits for all of its workers, and claims them in one step, or with `keep` observes them."""

    def __init__(
        self,
        registry: Registry,
        workers: list[Worker],
        keep: bool,
        record: IdempotencyRecord | None,
    ) -> None:
        super().__init__(registry, workers)
        self._keep, self._key = keep, record
        self._pending = {worker.id for worker in workers if worker.outcome is None}

    def check_all(self) -> None:
        self._decide(self.workers)

    def check(self, worker: Worker) -> None:
        if worker.outcome:
            self._pending.discard(worker.id)
        self._decide((worker,))

    def _decide(self, changed: Iterable[Worker]) -> None:
        for worker in changed:
            if refusal := unclaimable(worker):
                self.finish(refusal)
                return
        if not self._pending:
            self.finish(self.workers)
            self._record(self._key, self.workers, lasting=not self._keep)
            for worker in self.workers:
                (claims.observe if self._keep else claims.claim)(self.registry, worker)


class FirstSettled(Wait[int]):
    """Waits for the first unclaimed worker to settle. A tie goes to the earlier in the list."""

    def check_all(self) -> None:
        runners = [i for i, worker in enumerate(self.workers) if not unclaimable(worker)]
        if not runners:
            self.finish(unclaimable(self.workers[0]) or 0)
        elif (first := next((i for i in runners if self.workers[i].outcome), None)) is not None:
            self.finish(first)


class Race(Wait[list[Worker]]):
    """Claims the first to settle and cancels the rest. It answers with the winner first."""

    def __init__(
        self, registry: Registry, workers: list[Worker], record: IdempotencyRecord | None
    ) -> None:
        super().__init__(registry, workers)
        self._key = record

    def check_all(self) -> None:
        runners = self._runners()
        if not runners:
            self.finish(Claimed("every one of these workers' results was already claimed"))
        elif winner := next((worker for worker in runners if worker.outcome), None):
            self._award(winner, runners)

    def time_out(self) -> None:
        """The race's deadline has passed: stop all, and answer with the first one's timeout."""
        if self.answer:
            runners = self._runners()
            for worker in runners:
                transitions.stop(self.registry, worker, transitions.timing_out(worker))
            self._award(runners[0], runners)

    def _runners(self) -> list[Worker]:
        return list(
            {worker.id: worker for worker in self.workers if not unclaimable(worker)}.values()
        )

    def _award(self, winner: Worker, runners: list[Worker]) -> None:
        losers = [worker for worker in runners if worker is not winner]
        self.finish([winner, *losers])
        self._record(self._key, [winner, *losers], lasting=True)
        claims.claim(self.registry, winner)
        for worker in losers:
            transitions.cancel(self.registry, worker)


class Death(Wait[None]):
    """Waits until its workers have settled and, if they were stopped, their processes are gone."""

    def check_all(self) -> None:
        if all(map(_is_over, reversed(self.workers))):
            self.finish(None)


def _is_over(worker: Worker) -> bool:
    is_signalled = worker.processes is not None and worker.processes.signalled
    return worker.is_dead if is_signalled else worker.outcome is not None


class Settlement(Wait[None]):
    """Waits until all of its workers have settled. It neither claims nor observes them."""

    def check_all(self) -> None:
        if all(worker.outcome for worker in reversed(self.workers)):
            self.finish(None)


class CloseGather(Await):
    """Ends a gather's body, and claims the gather once it has joined its children."""

    def __init__(
        self, registry: Registry, gather: Worker, record: IdempotencyRecord | None
    ) -> None:
        super().__init__(registry, [gather], False, record)

    def prepare(self) -> None:
        transitions.end_body(self.registry, self.workers[0], Ok())


class CloseSession(Wait[SessionReport]):
    """Closes a session, and waits for its report."""

    def __init__(
        self, registry: Registry, session: OpenSession, wait: bool, record: IdempotencyRecord | None
    ) -> None:
        super().__init__(registry, [])
        self._session, self._wait, self._key = session, wait, record

    def prepare(self) -> None:
        if self._key:  # the report is recorded under it, even if the caller has gone by then
            self._session.session.closers.append(self._key)
            self.registry.record(self._key)
        sessions.begin_close(self.registry, self._session, self._wait)

    def check_all(self) -> None:
        self._session.closers.append(self)

    def withdraw(self) -> None:
        super().withdraw()
        if self in self._session.closers:
            self._session.closers.remove(self)

    def closed(self, report: SessionReport) -> None:
        self.finish(report)
