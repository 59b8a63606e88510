"""What is in memory, the indexes over it, and what has changed since the last commit."""

import heapq
from collections import OrderedDict, deque
from collections.abc import Iterable
from typing import Protocol

from msgspec import Struct, structs

from brood_engine.core.model import IdempotencyRecord, Limits, Now, Session, ShellState
from brood_engine.core.queue import Queue
from brood_engine.core.streams import Part, Source, StreamName
from brood_engine.core.worker import Settled, Waiting, Worker
from brood_protocol.bodies import Body, PythonBody
from brood_protocol.data import Outcome, SessionReport, WorkerRow
from brood_protocol.errors import UnknownSession
from brood_protocol.events import Event


class Waiter(Protocol):
    def check(self, worker: Worker) -> None:
        """Called when the worker settles, is claimed, or dies."""


class Closer(Protocol):
    def closed(self, report: SessionReport) -> None: ...


class Bodies(Struct, frozen=True):
    """Some bodies of a par or first_of, from the index `first`."""

    owner: int
    first: int
    bodies: list[Body]
    titles: list[str] | None
    shared: list[PythonBody] | None


class Changes(Struct, eq=False):
    """What to commit, and what to do to processes and files once it is committed."""

    workers: dict[int, Worker] = {}
    sessions: dict[int, Session] = {}
    pools: dict[str, int | None] = {}
    shells: dict[tuple[int, str], ShellState | None] = {}
    """By the session's serial and the shell's name."""
    events: list[Event] = []
    keys: dict[tuple[str, str], IdempotencyRecord | None] = {}
    bodies: list[Bodies] = []
    parts: dict[tuple[int, StreamName], list[Part]] = {}
    named: list[Worker] = []
    """Children that their owners' results now list."""
    born: list[Worker] = []
    settled: list[Worker] = []
    starts: list[Worker] = []
    stops: list[Worker] = []
    deletions: list[Worker] = []
    reports_to_log: list[tuple[str, SessionReport]] = []
    """The reports of sessions that closed with no caller to tell."""

    def __bool__(self) -> bool:
        return bool(self.workers or self.sessions or self.keys or self.pools or self.shells)


class Family:
    """An owner's children, oldest first."""

    def __init__(self) -> None:
        # A plain dict is slow to find its first item after many have left from the front.
        self.listed: OrderedDict[int, Worker] = OrderedDict()
        self.alive: OrderedDict[int, Worker] = OrderedDict()
        """The children that have not settled, or still have processes to wait for."""
        self.bodies: list[Body] = []
        self.titles: list[str | None] = []
        self.shared: list[list[PythonBody] | None] = []
        """For each body, the `shared` that came with it."""
        self.values: dict[int, Source] = {}
        """By index, the values of a par's bodies that settled before an earlier body did."""


class OpenSession:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.workers: dict[int, Worker] = {}
        self.live: OrderedDict[int, Worker] = OrderedDict()
        self.counted: set[int] = set()
        """The workers that count against its cap."""
        self.queued: set[int] = set()
        self.shells: dict[str, ShellState] = {}
        self.shell_writers: dict[str, Worker] = {}
        """For each shell, the command that may still change it."""
        self.disk = 0
        self.closers: list[Closer] = []
        self.unreported: list[Worker] | None = None
        """While it closes: the failures for which `report` has no row yet."""
        self.report: list[tuple[Worker, WorkerRow]] = []


class Pool:
    def __init__(self, jobs: int) -> None:
        self.jobs = jobs
        self.running: set[int] = set()
        self.queued: set[int] = set()


class Registry:
    def __init__(self, limits: Limits, cpus: int, now: Now, batch: int = 64) -> None:
        """Long work is spread over commits, each of which changes about `batch` workers."""
        self.limits, self.cpus, self.now, self.batch = limits, cpus, now, batch
        self.last_id = self.last_seq = self.last_serial = 0
        self.disk_used = 0
        """Bytes of output, including that of the workers that have left memory."""
        self.disk_error: str | None = None
        """Why nothing new can be stored, if that is so."""
        self.sessions: dict[str, OpenSession] = {}
        self.workers: dict[int, Worker] = {}
        self.pools: dict[str, Pool] = {}
        self.changes = Changes()

        # The rest is derived from the above, and is not in the journal.
        self.by_serial: dict[int, OpenSession] = {}
        """Includes the sessions that have closed, until their workers have all left memory."""
        self.by_keeper: dict[str, Worker] = {}
        self.families: dict[int, Family] = {}
        self.culprits: dict[int, Worker] = {}
        self.waiters: dict[int, dict[Waiter, None]] = {}
        self.dependents: dict[int, dict[int, Worker]] = {}
        self.dependencies: dict[int, dict[int, Worker]] = {}
        self.running: set[int] = set()
        """The workers that count against `max_workers`."""
        self.queued: set[int] = set()
        self.gathers: set[int] = set()
        self.loans: dict[int, int] = {}
        """For each worker that has lent its place, the descendant that runs in it."""
        self.queue = Queue()
        self.pending_stops: dict[int, Outcome] = {}
        """Waiting workers that were stopped, and whose turn to settle has not come."""
        self.to_advance: deque[Worker] = deque()
        self.sessions_to_advance: dict[OpenSession, None] = {}
        self.backlog: OrderedDict[Worker | OpenSession, None] = OrderedDict()
        """Workers and sessions to be advanced in later commits."""
        self._timers: list[tuple[float, int]] = []

    def session(self, name: str) -> OpenSession:
        if found := self.sessions.get(name):
            return found
        raise UnknownSession(f"no session named {name} is open", "open_session")

    def session_of(self, worker: Worker) -> OpenSession | None:
        """The worker's session, or None once that has closed."""
        found = self.by_serial.get(worker.session_serial)
        return found if found and found.session.closed is None else None

    def owner_of(self, worker: Worker) -> Worker | None:
        """The worker's owner. None if that is the session, or has settled."""
        return self.workers[worker.owner] if worker.owner in self.families else None

    def lineage(self, worker: Worker | None) -> Iterable[Worker]:
        """The worker, its owner, and so on up."""
        while worker:
            yield worker
            worker = self.owner_of(worker)

    def worker_around(self, owner: Worker | None) -> Worker | None:
        """`owner` if it is a worker, or else the nearest worker above that gather."""
        while owner and owner.kind == "gather":
            owner = self.owner_of(owner)
        return owner

    def children_of(self, worker: Worker) -> Iterable[Worker]:
        family = self.families.get(worker.id)
        return family.listed.values() if family else ()

    def has_place_in(self, pool: str | None, worker: Worker | None) -> bool:
        """Whether a started worker has a place in the pool, of its own or on loan."""
        while worker and worker.schedule.pool != pool:
            worker = self.workers.get(worker.lender or 0)
        return pool is not None and worker is not None

    def add_session(self, session: Session) -> OpenSession:
        added = self.sessions[session.name] = self.by_serial[session.serial] = OpenSession(session)
        return added

    def add(self, worker: Worker) -> None:
        """Add a worker. Its owner must have been added first."""
        session = self.by_serial[worker.session_serial]
        self.workers[worker.id] = session.workers[worker.id] = worker
        session.disk += worker.disk
        if worker.fan and worker.outcome is None:
            self.families[worker.id] = Family()
        owner = None if worker.owner is None else self.workers.get(worker.owner)
        if owner and owner.outcome is None and worker.is_listed:
            if owner.id not in self.families:
                self.families[owner.id] = Family()
            self.families[owner.id].listed[worker.id] = worker
        self.index(worker)
        self.set_timer(worker)

    def restore(self, worker: Worker) -> None:
        """Add a worker from the journal. Its session may have closed without releasing it yet."""
        if worker.session_serial not in self.by_serial:
            closed = Session(worker.session, worker.session_serial, 0.0, 0, closed=self.now.steady)
            self.by_serial[closed.serial] = OpenSession(closed)
        self.add(worker)
        if worker.shell and worker.may_change_shell and worker.outcome is None:
            self.by_serial[worker.session_serial].shell_writers[worker.shell] = worker

    def add_bodies(self, more: Bodies) -> None:
        family = self.families[more.owner]
        family.bodies += more.bodies
        family.titles += more.titles or [None] * len(more.bodies)
        family.shared += [more.shared] * len(more.bodies)

    def index(self, worker: Worker) -> None:
        """Bring the indexes up to date with the worker's state and processes."""
        number, session = worker.id, self.by_serial[worker.session_serial]
        live, started = worker.is_live, worker.has_started
        # This runs five times for each worker, and mostly finds nothing to change.
        if worker.owner in self.families:
            _mark_worker(self.families[worker.owner].alive, worker, not worker.is_dead)
        if live != (number in session.live):
            _mark_worker(session.live, worker, live)
        if worker.kind == "gather":
            _mark(self.gathers, number, live)
            return
        queued = not started and isinstance(worker.state, Waiting)
        running = worker.processes is not None or (started and worker.kind != "retry")
        counted = started and worker.lender is None
        if running != (number in self.running):
            _mark(self.running, number, running)
        if counted != (number in session.counted):
            _mark(session.counted, number, counted)
        if queued != (number in self.queued):
            _mark(self.queued, number, queued)
            _mark(session.queued, number, queued)
        if (name := worker.schedule.pool) and (pool := self.pools.get(name)):
            on_loan = self.has_place_in(name, self.workers.get(worker.lender or 0))
            _mark(pool.running, number, started and not on_loan)
            _mark(pool.queued, number, queued)
        if worker.lender is not None:
            self.loans[worker.lender] = number
        if worker.processes and worker.processes.keeper:
            self.by_keeper[worker.processes.keeper] = worker

    def changed(self, worker: Worker) -> None:
        """Note a change, and drop the worker from memory if nothing there needs it any more."""
        self.changes.workers[worker.id] = worker
        if worker.is_listed or worker.id not in self.workers:
            return
        if worker.owner in self.families:
            self.families[worker.owner].listed.pop(worker.id, None)
        if not worker.failed_unobserved:
            self.release(worker)

    def release(self, worker: Worker) -> None:
        """Drop a worker from memory. From here on only the journal has it."""
        session = self.by_serial[worker.session_serial]
        del self.workers[worker.id], session.workers[worker.id]
        session.disk -= worker.disk
        self.culprits.pop(worker.id, None)
        worker.purge = self.now.steady + self.limits.claimed_retention
        self.changes.workers[worker.id] = worker

    def count_disk(self, worker: Worker, more: int) -> None:
        worker.disk += more
        self.disk_used += more
        if worker.id in self.workers:
            self.by_serial[worker.session_serial].disk += more

    @property
    def is_batch_full(self) -> bool:
        return len(self.changes.workers) + len(self.to_advance) >= self.batch

    def advance_soon(self, worker: Worker) -> None:
        """Advance a worker in this commit if the batch has room, and else in a later one."""
        if self.is_batch_full:
            self.backlog[worker] = None
        else:
            self.to_advance.append(worker)

    def notify(self, worker: Worker) -> None:
        """Let the worker's waiters react, earliest first, and then its owner and its session."""
        if waiters := self.waiters.get(worker.id):
            for waiter in list(waiters):
                if waiter in waiters:
                    waiter.check(worker)
        if owner := self.owner_of(worker):
            self.to_advance.append(owner)
        if (session := self.session_of(worker)) and session.session.closing:
            self.sessions_to_advance[session] = None

    def stamp(self) -> tuple[int, float]:
        """The `seq` and `at` of a new event."""
        self.last_seq += 1
        return self.last_seq, self.now.wall

    def record(self, record: IdempotencyRecord, worker: Worker | None = None) -> None:
        """Keep a key for as long as the worker's output, or else as long as a claimed result."""
        if worker is None or record.scope != worker.key_scope:
            purge = self.now.steady + self.limits.claimed_retention
            record = structs.replace(record, purge=purge)
        elif record.key not in worker.keys:
            worker.keys += (record.key,)
            self.changes.workers[worker.id] = worker
        self.changes.keys[record.scope, record.key] = record

    def set_timer(self, worker: Worker) -> None:
        if (when := _due(worker)) is None:
            return
        heapq.heappush(self._timers, (when, worker.id))
        if len(self._timers) > 2 * len(self.workers) + 64:  # mostly timers that no longer count
            due = ((_due(worker), worker.id) for worker in self.workers.values())
            self._timers = sorted((when, number) for when, number in due if when is not None)

    def next_timer(self) -> tuple[float, Worker] | None:
        """The earliest deadline, retry or expiry. It is given again until it has been acted on."""
        while self._timers:
            when, number = self._timers[0]
            if (worker := self.workers.get(number)) and _due(worker) == when:
                return when, worker
            heapq.heappop(self._timers)
        return None


def _mark(members: set[int], number: int, is_member: bool) -> None:
    (members.add if is_member else members.discard)(number)


def _mark_worker(members: dict[int, Worker], worker: Worker, is_member: bool) -> None:
    if is_member:
        members[worker.id] = worker
    else:
        members.pop(worker.id, None)


def _due(worker: Worker) -> float | None:
    state = worker.state
    if isinstance(state, Settled):
        return None if worker.claim or worker.expired else worker.expires
    if isinstance(state, Waiting) and state.until is not None:
        return state.until if worker.deadline is None else min(state.until, worker.deadline)
    return worker.deadline
