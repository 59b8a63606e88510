"""What follows from a transition. This is the one place that decides when a worker may end (I4)."""

from brood_engine.core import (
    admission,
    claims,
    dependencies,
    fanout,
    retries,
    rows,
    sessions,
    transitions,
)
from brood_engine.core.model import is_cancellation, is_failure
from brood_engine.core.registry import Family, Registry
from brood_engine.core.worker import Halting, Joining, Running, Settled, Waiting, Worker
from brood_protocol.data import Outcome


def advance_all(registry: Registry) -> None:
    """Carry the last transition as far as it goes, but start nothing."""
    while registry.to_advance or registry.sessions_to_advance:
        if registry.to_advance:
            _advance(registry, registry.to_advance.popleft())
        else:
            sessions.advance(registry, registry.sessions_to_advance.popitem()[0])


def before_commit(registry: Registry, may_start: bool) -> bool:
    """Do a batch of the backlog, and start what has room. True if more remains to be done."""
    for _ in range(min(len(registry.backlog), registry.batch)):
        item, _ = registry.backlog.popitem(last=False)
        if isinstance(item, Worker):
            registry.to_advance.append(item)
        else:
            registry.sessions_to_advance[item] = None
        advance_all(registry)
        if registry.is_batch_full:
            break
    has_more = False
    while may_start and registry.queue and not has_more:
        has_more = admission.admit(registry)
        if not registry.to_advance:
            break
        advance_all(registry)
    return has_more or bool(registry.backlog)


def resume(registry: Registry) -> None:
    """Restart the postponed and queued work of a registry that was just read from the journal."""
    for worker in list(registry.workers.values()):
        if worker.stop or isinstance(worker.state, Halting):
            transitions.stop_children(registry, worker)
    for session in registry.by_serial.values():
        if session.session.cancelled is not None:
            sessions.stop_all(registry, session, "session_closed")
        if session.session.closing or session.session.closed is not None:
            registry.sessions_to_advance[session] = None
    registry.to_advance.extend(registry.workers.values())
    advance_all(registry)


def pass_time(registry: Registry) -> None:
    """Act on every deadline, retry and expiry up to now, earliest first."""
    while (timer := registry.next_timer()) and timer[0] <= registry.now.steady:
        when, worker = timer
        if worker.outcome:
            claims.expire(registry, worker)
        elif when == worker.deadline:
            worker.deadline = None
            registry.changed(worker)
            transitions.stop(registry, worker, transitions.timing_out(worker))
        else:
            transitions.wait_for(worker, "retry")
            registry.set_timer(worker)
            registry.to_advance.append(worker)
        advance_all(registry)


def _advance(registry: Registry, worker: Worker) -> None:
    match state := worker.state:
        case Waiting() if reason := registry.pending_stops.get(worker.id):
            transitions.stop(registry, worker, reason)
        case Waiting() if worker.processes is None:
            admission.review(registry, worker, state)
        case Running() if worker.fan:
            fanout.advance(registry, worker, worker.fan)
            if worker.kind == "par":
                admission.offer_next_body(registry, worker)
        case Joining():
            _join_children(registry, worker)
        case Halting() if not worker.has_body_processes:
            family = registry.families.get(worker.id)
            if family is None or _finish_children(registry, worker, family):
                _settle(registry, worker)
        case Settled():
            claims.start_retention(registry, worker)


def _join_children(registry: Registry, owner: Worker) -> None:
    if owner in registry.backlog:
        return
    for _ in range(registry.batch):
        child = next(filter(_is_joinable, registry.children_of(owner)), None)
        if child is None:
            transitions.halt(registry, owner, transitions.OK)
            return
        if (outcome := child.outcome) is None:
            return
        claims.join(registry, owner, child)
        if is_failure(outcome):
            claims.blame(registry, owner, child)
            transitions.halt(registry, owner, transitions.passed_on(child, outcome))
            return
    registry.backlog[owner] = None


def _is_joinable(child: Worker) -> bool:
    return not (child.claim or child.discarded or child.is_service or child.is_open_gather)


def _finish_children(registry: Registry, owner: Worker, family: Family) -> bool:
    """Stop a halting owner's services, and claim its dead children. True once that is all done."""
    if family.alive:
        # Services tend to be the oldest, so a scan from the newest ends early.
        if all(child.is_service for child in reversed(family.alive.values())):
            transitions.stop_children(registry, owner, services=True)
        return False
    if owner in registry.backlog:
        return False
    wanted = (child for child in family.listed.values() if _may_collect(owner, child))
    batch = [child for child, _ in zip(wanted, range(registry.batch), strict=False)]
    for child in batch:
        _collect(registry, child)
    if len(batch) == registry.batch:
        registry.backlog[owner] = None
    return len(batch) < registry.batch


def _may_collect(owner: Worker, child: Worker) -> bool:
    """A halting owner claims a settled child, unless that would hide a failure (I11)."""
    if child.claim or not (owner.abandoned and child.failed_unobserved):
        return not child.claim
    return transitions.is_mere_stop(child, owner)


def _collect(registry: Registry, child: Worker) -> None:
    if child.is_attempt and (owner := registry.owner_of(child)):
        claims.join(registry, owner, child)
    else:
        claims.list_in_owner(registry, child)
        claims.claim(registry, child)


def _settle(registry: Registry, worker: Worker) -> None:
    outcome = transitions.settle(registry, worker)
    if worker.claim:
        claims.list_in_owner(registry, worker)
    registry.changed(worker)
    registry.notify(worker)  # the earliest waiter claims it (I1)
    # The owner may claim it if no waiter has. The event comes after that, as it reports the claim.
    if owner := registry.owner_of(worker):
        _tell_owner(registry, owner, worker, outcome)
    claims.start_retention(registry, worker)
    dependencies.settled(registry, worker)
    if worker.announced:
        registry.changes.events.append(rows.done_event(worker, *registry.stamp()))


def _tell_owner(registry: Registry, owner: Worker, child: Worker, outcome: Outcome) -> None:
    if owner.fan:
        fanout.body_settled(registry, owner, owner.fan, child, outcome)
    elif child.is_attempt:
        retries.attempt_settled(registry, owner, child, outcome)
    elif _is_lost_service(child, outcome) and not (owner.stop or isinstance(owner.state, Halting)):
        claims.blame(registry, owner, child)
        transitions.stop(registry, owner, transitions.passed_on(child, outcome))
    if isinstance(owner.state, Halting) and _may_collect(owner, child):
        _collect(registry, child)


def _is_lost_service(worker: Worker, outcome: Outcome) -> bool:
    """Whether this is a service that has ended without being cancelled or discarded."""
    is_expected = is_cancellation(outcome) or worker.discarded
    return worker.is_service and is_failure(outcome) and not is_expected
