"""The one step that starts work: a waiting worker, its next attempt, or a par's next body.

Work has room if its pool has a free place, its session is under its cap, and the engine is under
`max_workers`. A par leaves a quarter of the last two free for what its bodies spawn.

An owner often waits for its children, so a full pool or cap could deadlock. To prevent that, a
running worker lends its place to one descendant at a time, which then counts against neither.
"""

from brood_common.text import format_size
from brood_engine.core import dependencies, fanout, retries, transitions
from brood_engine.core.commands import workers_needed
from brood_engine.core.queue import Lane
from brood_engine.core.registry import OpenSession, Registry
from brood_engine.core.worker import Running, Waiting, Worker
from brood_protocol.errors import Unavailable

_MOST_STARTS = 64  # in one commit; each can take a new keeper, while other calls wait


def review(registry: Registry, worker: Worker, state: Waiting) -> None:
    """Queue a waiting worker if it needs nothing but room, or fail it if it can never start."""
    family = registry.families.get(worker.id)
    if failure := dependencies.failure(registry, worker):
        transitions.end_body(registry, worker, failure)
    elif state.until is not None or (family and family.alive):
        return
    elif not dependencies.are_met(registry, worker):
        transitions.wait_for(worker, "after")
        registry.queue.remove(worker)
    else:
        transitions.wait_for(worker, "pool" if worker.schedule.pool else "cap")
        _enqueue(registry, worker, worker.schedule.pool, registry.owner_of(worker))


def offer_next_body(registry: Registry, par: Worker) -> None:
    """Queue a par on behalf of its next body, which becomes a worker only once there is room."""
    if par.fan and isinstance(par.state, Running) and fanout.has_window(par.fan):
        _enqueue(registry, par, par.fan.each.pool, par)
    else:
        registry.queue.remove(par)


def _enqueue(registry: Registry, worker: Worker, pool: str | None, owner: Worker | None) -> None:
    above = [other for other in registry.lineage(owner) if other.kind != "gather"]
    holders = [other for other in above if registry.has_place_in(pool, other)]
    lender = next((other.id for other in holders or above), None)
    registry.queue.add(worker, Lane(worker.session_serial, pool, lender, worker is owner))


def admit(registry: Registry) -> bool:
    """Start what there is room for. True if more may have room, and this should be called again."""
    for _ in range(min(_MOST_STARTS, registry.batch)):
        for worker, lane in registry.queue.heads():
            if (found := _room(registry, worker, lane)) is not None:
                _admit(registry, worker, lane, found[0])
                break
        else:
            return False
    return True


def _room(registry: Registry, worker: Worker, lane: Lane) -> tuple[Worker | None] | None:
    """None if the worker must wait. Else a 1-tuple: whose place it borrows, or None for its own."""
    session, pool = registry.by_serial[lane.session], registry.pools.get(lane.pool or "")
    cap, most = session.session.policy.cap, registry.limits.max_workers
    is_busy_par = False
    if lane.is_par and worker.fan:
        needed = workers_needed(registry.families[worker.id].bodies[worker.fan.born])
        if is_busy_par := worker.fan.born > worker.fan.done:
            cap, most = cap - cap // 4, most - most // 4
    else:
        needed = _workers_needed(registry, worker)
    if len(registry.running) + needed > most or (pool and not pool.jobs):
        return None
    has_place = pool is None or len(pool.running) < pool.jobs
    if has_place and (len(session.counted) + needed <= cap or not session.counted):
        return (None,)
    if lane.lender is None or lane.lender in registry.loans:
        return None
    lender = registry.workers[lane.lender]
    can_lend = registry.has_place_in(lane.pool, lender) or (has_place and not is_busy_par)
    return (lender,) if can_lend else None


def _workers_needed(registry: Registry, worker: Worker) -> int:
    if worker.kind == "first_of":
        return 1 + sum(map(workers_needed, registry.families[worker.id].bodies))
    return workers_needed(worker.plan.body or "")


def _admit(registry: Registry, worker: Worker, lane: Lane, lender: Worker | None) -> None:
    if lane.is_par and worker.fan:
        par, worker = worker, fanout.next_body(registry, worker, worker.fan)
        offer_next_body(registry, par)
    elif isinstance(worker.state, Waiting) and not dependencies.are_met(registry, worker):
        review(registry, worker, worker.state)  # a service has ended since it was queued
        return
    registry.queue.take_turn(lane.session)
    try:
        check_disk(registry, registry.by_serial[lane.session])
    except Unavailable as refusal:
        ending = transitions.failure(worker, "spawn", 126, refusal.message)
        transitions.end_body(registry, worker, ending)
    else:
        start(registry, worker, lender)


def start(registry: Registry, worker: Worker, lender: Worker | None = None) -> None:
    transitions.start(registry, worker, lender)
    if worker.kind == "retry":
        start(registry, retries.next_attempt(registry, worker), lender=worker)
    elif worker.kind == "first_of" and worker.fan:  # a race is only fair if all start together
        for _ in range(worker.fan.total):
            start(registry, fanout.next_body(registry, worker, worker.fan))
    elif worker.kind == "par":
        offer_next_body(registry, worker)


def check_disk(registry: Registry, session: OpenSession) -> None:
    """Refuse new work for lack of space. At the limit, only a session over its share is."""
    if registry.disk_error:
        raise Unavailable(registry.disk_error, retry=False)
    limit = registry.limits.max_output
    if session.disk * len(registry.sessions) < limit:
        return
    held = [other.disk for other in registry.sessions.values() if other.disk]
    if sum(held) >= limit and session.disk * len(held) >= limit:
        cause = f"unclaimed output fills the limit of {format_size(limit)} on disk"
        raise Unavailable(cause, "raise_max_output", retry=False)
