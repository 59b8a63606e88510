"""Workers, sessions and pools as the protocol describes them (I8, I9, I10)."""

from msgspec import structs

from brood_common.text import format_duration
from brood_engine.core.model import Now, round_seconds
from brood_engine.core.registry import OpenSession, Registry
from brood_engine.core.worker import Settled, Waiting, Worker
from brood_protocol import data
from brood_protocol.endings import describe
from brood_protocol.events import DoneEvent

_SESSION = data.SessionOwner()
_RUNNING = data.Running()


def owner(worker: Worker) -> data.Owner:
    if worker.owner is None:
        return _SESSION
    return data.GatherOwner(worker.owner) if worker.in_gather else data.WorkerOwner(worker.owner)


def elapsed(worker: Worker, now: Now) -> float:
    state = worker.state
    return state.elapsed if isinstance(state, Settled) else round_seconds(now.steady - worker.born)


def waited(worker: Worker, now: Now) -> float:
    if isinstance(worker.state, Waiting):
        return round_seconds(worker.waited + max(0, now.steady - worker.state.since))
    return worker.waited


def worker_row(worker: Worker, now: Now, attempt: Worker | None = None) -> data.WorkerRow:
    """For a worker with retries, `attempt` is the attempt that now runs."""
    state, fan, schedule, process = worker.state, worker.fan, worker.schedule, attempt or worker
    shown: data.State = data.Stopping() if worker.stop else _RUNNING
    settled = retention_left = None
    if isinstance(state, Settled):
        shown, settled = data.Done(state.outcome), state.at
        if worker.expires is not None and not worker.claim:
            retention_left = max(0.0, worker.expires - now.steady)
    elif isinstance(process.state, Waiting):
        shown = data.Queued(process.state.reason)
    return data.WorkerRow(
        worker.id,
        worker.session,
        worker.title,
        worker.command,
        owner(worker),
        shown,
        worker.born_at,
        elapsed(worker, now),
        worker.claim is not None,
        worker.observed,
        worker.discarded,
        waited(worker, now),
        process.pid,
        worker.meta,
        worker.left or None,
        settled,
        retention_left,
        worker.usage,
        data.Progress(fan.done, fan.failed, fan.total) if fan else None,
        worker.has_pty,
        process.host,
        data.TerminalSize(*process.plan.pty) if process.plan.pty else None,
        schedule.pool or (fan.each.pool if fan else None),
        schedule.priority,
        list(schedule.after) or None,
        worker.attempts,
        (worker.index or 0) + 1 if worker.is_attempt else 0,
        worker.is_service,
        worker.ready,
        worker.shell,
        shell_warning=worker.shell_warning,
        killed=worker.killed,
    )


def gather_row(gather: Worker) -> data.GatherRow:
    return data.GatherRow(gather.id, gather.session, gather.title, owner(gather))


def session_row(opened: OpenSession) -> data.SessionRow:
    session = opened.session
    return data.SessionRow(
        session.name,
        session.policy,
        session.opened,
        len(opened.counted),
        session.closing is not None,
        session.tether.pid if session.tether else None,
        len(opened.queued),
    )


def pool_rows(registry: Registry) -> dict[str, data.PoolRow]:
    """The bodies that a par has yet to start count as queued."""
    queued = {name: len(pool.queued) for name, pool in sorted(registry.pools.items())}
    for number in registry.running:
        worker = registry.workers[number]
        if worker.fan and worker.fan.each.pool and not worker.body_is_over:
            queued[worker.fan.each.pool] += worker.fan.total - worker.fan.born
    pools = registry.pools
    return {n: data.PoolRow(n, pools[n].jobs, len(pools[n].running), queued[n]) for n in queued}


def _notice(worker: Worker, state: Settled) -> str:
    fetch = "see its output with: brood logs"
    if not worker.claim:
        fetch = "fetch its result with: brood await"
    ended = describe(worker.id, worker.title, state.outcome)
    tries = f" and {worker.attempts} attempts" if worker.attempts > 1 else ""
    return f"{ended} after {format_duration(state.elapsed)}{tries}; {fetch} {worker.id}"


def done_event(worker: Worker, seq: int, at: float) -> DoneEvent:
    """The event, with an empty `tail`. The store fills that from the output, before the commit."""
    state = worker.state
    assert isinstance(state, Settled)
    about = worker.session, worker.id, worker.title, owner(worker), state.elapsed, state.outcome
    wake, claimed = not worker.observed, worker.claim is not None
    return DoneEvent(seq, at, *about, wake, _notice(worker, state), "", worker.meta, claimed)


def as_of_now(event: DoneEvent, worker: Worker | None) -> DoneEvent:
    """A `done` as it reads at delivery, when its worker may since have been observed or purged."""
    if worker is None or not isinstance(worker.state, Settled):
        return structs.replace(event, wake=False)
    if not worker.observed:
        return event
    notice = _notice(worker, worker.state)
    return structs.replace(event, wake=False, notice=notice, claimed=worker.claim is not None)
