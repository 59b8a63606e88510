"""Opening and closing sessions, and the report that a close gives (I11)."""

import itertools

import msgspec
from msgspec import structs

from brood_engine.core import process_env, rows, shells, transitions
from brood_engine.core.model import CLOSED, ProcessEnv, Session, Tether
from brood_engine.core.registry import OpenSession, Registry
from brood_engine.core.worker import Worker
from brood_protocol.data import Err, Panic, SessionReport, StopCause, Stopped, WorkerRow
from brood_protocol.errors import CapReached, OwnerClosed
from brood_protocol.events import ClosedEvent
from brood_protocol.params import DEFAULT_SESSION, SessionOpen


def open_session(registry: Registry, name: str) -> OpenSession:
    if found := registry.sessions.get(name):
        return found
    if len(registry.sessions) >= registry.limits.max_sessions and name != DEFAULT_SESSION:
        raise CapReached(
            f"{len(registry.sessions)} sessions are already open, which is the limit; "
            "close one first, or raise --max-sessions"
        )
    registry.last_serial += 1
    session = Session(name, registry.last_serial, registry.now.wall, registry.last_seq + 1)
    _changed(registry, session)
    return registry.add_session(session)


def open_with(
    registry: Registry, name: str, params: SessionOpen, tether: Tether | None, engine: ProcessEnv
) -> OpenSession:
    """Open or rejoin a session, and change what `params` gives."""
    opened = open_session(registry, name)
    session = opened.session
    if session.closing:
        raise OwnerClosed(f"session {name} is closing", "wait_for_close")
    session.tether = tether or session.tether
    if params.policy:
        given = {k: v for k, v in structs.asdict(params.policy).items() if v is not None}
        session.policy = structs.replace(session.policy, **given)
    if process_env.is_asked_for(params):
        for worker in opened.live.values():
            process_env.pin(registry, worker, engine)
        asked = process_env.asked_for(params, process_env.over(session.env, engine))
        session.env = process_env.over(asked, session.env or ProcessEnv())
    _changed(registry, session)
    return opened


def _changed(registry: Registry, session: Session) -> None:
    registry.changes.sessions[session.serial] = session


def begin_close(registry: Registry, opened: OpenSession, wait: bool) -> None:
    """A close that cancels overtakes one that waits."""
    session = opened.session
    session.closing = "wait" if wait and session.closing != "cancel" else "cancel"
    _changed(registry, session)
    registry.sessions_to_advance[opened] = None


def stop_all(
    registry: Registry, opened: OpenSession, cause: StopCause, services: bool = False
) -> None:
    reason = Stopped(cause)
    for worker in list(opened.live.values()):
        if registry.owner_of(worker) is None and (
            services or not transitions.stops_last(worker, reason)
        ):
            transitions.stop_one_of_many(registry, worker, reason)


def advance(registry: Registry, opened: OpenSession) -> None:
    """Take a closing session as far as it can go. Scans go newest first, so as to end early."""
    session = opened.session
    if opened in registry.backlog:
        return
    if session.closed is not None:
        _release_some(registry, opened)
    elif session.cancelled is None:
        newest_first = reversed(opened.live.values())
        if session.closing == "wait" and any(_is_wanted(registry, w) for w in newest_first):
            return
        session.cancelled = [worker.id for worker in opened.live.values() if _is_running(worker)]
        _changed(registry, session)
        stop_all(registry, opened, "session_closed")
        registry.sessions_to_advance[opened] = None
    elif all(worker.is_dead for worker in reversed(opened.live.values())):
        _report(registry, opened)
    elif all(w.is_dead or _is_under_service(registry, w) for w in reversed(opened.live.values())):
        stop_all(registry, opened, "session_closed", services=True)


def _is_wanted(registry: Registry, worker: Worker) -> bool:
    """Whether a close waits for this worker. Not if it, or an owner, is discarded or a service."""
    return (
        worker.kind != "gather"
        and worker.outcome is None
        and not any(above.discarded or above.is_service for above in registry.lineage(worker))
    )


def _is_running(worker: Worker) -> bool:
    is_signalled = worker.processes.signalled if worker.processes else worker.stop
    return worker.kind != "gather" and not is_signalled


def _is_under_service(registry: Registry, worker: Worker) -> bool:
    """Whether the worker is one of the session's own services, or is under one."""
    *_, top = registry.lineage(worker)
    return top.is_service


def _report(registry: Registry, opened: OpenSession) -> None:
    """Make a batch of the report's rows. With the last, the session closes."""
    if opened.unreported is None:
        opened.unreported = [w for w in reversed(opened.workers.values()) if not w.observed]
    for _ in range(min(len(opened.unreported), 5 * registry.batch)):  # rows cost less than writes
        if _belongs_in_report(worker := opened.unreported.pop()):
            opened.report.append((worker, _reported(registry, worker)))
    if opened.unreported:
        registry.backlog[opened] = None
        return
    session = opened.session
    # A failed service can be there both as itself and for the owner that it stopped.
    unobserved = list({row.id: row for each, row in opened.report if not each.observed}.values())
    report = SessionReport(unobserved, session.cancelled or [])
    for record in session.closers:
        registry.record(structs.replace(record, answer=msgspec.json.encode(report)))
    session.closed, session.env, session.tether = registry.now.steady, None, None
    session.closers, session.cancelled, opened.report = [], [], []
    for name in list(opened.shells):
        shells.put(registry, opened, name, None)
    del registry.sessions[session.name]
    _changed(registry, session)
    registry.changes.events.append(ClosedEvent(*registry.stamp(), session.name, unobserved))
    if not opened.closers:
        registry.changes.reports_to_log.append((session.name, report))
    for closer in list(opened.closers):
        closer.closed(report)
    _release_some(registry, opened)


def _release_some(registry: Registry, closed: OpenSession) -> None:
    for worker in list(itertools.islice(reversed(closed.workers.values()), registry.batch)):
        transitions.end_processes(registry, worker)  # nothing more can be done about stuck ones
        if worker.id in registry.workers:
            registry.release(worker)
    if closed.workers:
        registry.backlog[closed] = None
    else:
        registry.by_serial.pop(closed.session.serial, None)
        registry.queue.forget_session(closed.session.serial)


def _belongs_in_report(worker: Worker) -> bool:
    """Whether the close's report lists this worker as an unobserved failure.

    A worker that the close itself stopped or that was cancelled with `by`, and a gather that was
    stopped, count only for the failure of a child that they had already joined.
    """
    outcome, reason = worker.outcome, worker.stop and worker.stop.reason
    if outcome == CLOSED or (worker.kind == "gather" and isinstance(reason, Stopped | Panic)):
        return worker.culprit is not None and not worker.observed
    if isinstance(outcome, Err) and outcome.error.by and outcome.error.worker == worker.id:
        return worker.culprit is not None and not worker.observed
    return worker.failed_unobserved


def _reported(registry: Registry, worker: Worker) -> WorkerRow:
    """A gather, or a par that was cut short, is reported as the child that failed in it."""
    if worker.kind == "gather" or (worker.abandoned and worker.stop):
        worker = registry.culprits.get(worker.id, worker)
    return structs.replace(rows.worker_row(worker, registry.now), observed=False)
