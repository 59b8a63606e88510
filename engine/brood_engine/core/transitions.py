"""Every change of a worker's state.

Theory of operation
-------------------

    Waiting ──> Running ──> Joining ──> Halting ──> Settled
      │  ^        │  │                    ^ ^
      │  └────────┘  └────────────────────┘ │
      └─────────────────────────────────────┘

Waiting   Every worker begins here. `admission` starts it once its dependencies are met and there is
          room, which for most is at once. It waits again before a retry, or if the cluster is full.
Running   Its body runs: a command, the bodies of a par, an attempt, or a client's gather.
Joining   The body has succeeded. It claims its children, oldest first, up to the first failure.
Halting   Its ending is known. It has stopped the children that remain, and waits until they and its
          own processes are gone. A failure or a stop comes here directly.
Settled   It has its outcome, which never changes.

A stop can come in any state before Settled. A body with processes stays Running until its keeper
reports their end, since a clean-up trap may still spawn. Where two endings compete, the first wins
(I6): a body that has failed keeps its failure, and a stop overrules whatever the body does next.
Only a cooperative stop gives way, to a later stop or to a clean finish.

`Worker.processes` is apart from the state. It is set when a command starts, has `left` if
processes outlive the body, and is None once the last is gone, which can be after Settled.

No transition decides what happens next. Each queues the workers that it may have unblocked, and
`advance` takes it from there.
"""

from typing import Any

from msgspec import structs

from brood_engine.core import claims, rows
from brood_engine.core.model import CLOSED, NO_PLAN, is_cancellation, is_failure, round_seconds
from brood_engine.core.registry import Registry
from brood_engine.core.worker import (
    Halting,
    Joining,
    Processes,
    Running,
    Settled,
    State,
    Stop,
    Waiting,
    Worker,
)
from brood_protocol.data import (
    Err,
    Error,
    Exited,
    Ok,
    Outcome,
    Panic,
    Process,
    Reason,
    Stopped,
    WaitReason,
)
from brood_protocol.events import BornEvent, ReadyEvent

OK = Ok()
_MOST_SIZES = 32
_RUNNING, _JOINING = Running(), Joining()


def failure(worker: Worker, reason: Reason, status: int, message: str, **more: Any) -> Err:
    return Err(Error(reason, status, message, worker.id, worker.command, **more))


def cancellation(worker: Worker, by: str | None = None) -> Err:
    return failure(
        worker, "cancelled", 143, f"worker was cancelled{f' by {by}' if by else ''}", by=by
    )


def timing_out(worker: Worker) -> Err:
    what = "gather" if worker.kind == "gather" else "worker"
    return failure(worker, "timed_out", 124, f"{what} timed out")


def passed_on(child: Worker, outcome: Outcome) -> Outcome:
    """A child's outcome as its owner's, which says where it arose."""
    if isinstance(outcome, Exited) and outcome.worker is None:
        return Exited(outcome.status, child.id, child.command)
    return outcome


def _enter(registry: Registry, worker: Worker, state: State) -> None:
    if isinstance(worker.state, Waiting):
        worker.waited = rows.waited(worker, registry.now)
    was_paused = isinstance(worker.state, Waiting) and worker.state.until is not None
    worker.state = state
    if was_paused:  # its timer was for the end of the pause, and must now be for its deadline
        registry.set_timer(worker)
    if worker.lender is not None and not worker.has_started:
        del registry.loans[worker.lender]
        worker.lender = None
    registry.queue.remove(worker)
    registry.index(worker)
    registry.changes.workers[worker.id] = worker


# Creation and start.


def register(registry: Registry, worker: Worker) -> None:
    registry.add(worker)
    changes = registry.changes
    changes.workers[worker.id] = worker
    changes.born.append(worker)
    if worker.announced:
        seq, at = registry.stamp()
        about = worker.session, worker.id, worker.title, rows.owner(worker), worker.meta
        changes.events.append(BornEvent(seq, at, *about))


def wait_for(worker: Worker, reason: WaitReason) -> None:
    """Change only what a waiting worker waits for. That is worked out again after a restart."""
    assert isinstance(worker.state, Waiting)
    worker.state = Waiting(reason, worker.state.since)


def start(registry: Registry, worker: Worker, lender: Worker | None) -> None:
    worker.lender = lender.id if lender else None
    if worker.kind == "process":
        worker.processes = Processes(worker.id)
        registry.changes.starts.append(worker)
    else:
        registry.to_advance.append(worker)
    _enter(registry, worker, _RUNNING)
    if worker.kind != "retry" and not (worker.processes and worker.plan.resources is not None):
        _start_time_limit(registry, worker)


def _start_time_limit(registry: Registry, worker: Worker) -> None:
    if worker.schedule.time_limit is not None:
        limit = registry.now.steady + worker.schedule.time_limit
        if worker.deadline is None or limit < worker.deadline:
            worker.deadline = limit
            registry.set_timer(worker)
            registry.changed(worker)


def give_keeper(registry: Registry, worker: Worker, keeper: str) -> None:
    assert worker.processes
    worker.processes.keeper = keeper
    registry.by_keeper[keeper] = worker


def start_again(registry: Registry, worker: Worker) -> None:
    """Start the command on another keeper, since the first is known never to have started it."""
    if worker.stop:
        end_body(registry, worker, worker.stop.reason)
        end_processes(registry, worker)
    else:
        _set_processes(registry, worker, Processes(worker.id))
        registry.changes.starts.append(worker)


def wait_for_cluster(registry: Registry, worker: Worker) -> None:
    if worker.state == _RUNNING:
        _enter(registry, worker, Waiting("cluster", registry.now.steady))


def place_on_node(registry: Registry, worker: Worker, host: str) -> None:
    worker.host = host
    if isinstance(worker.state, Waiting):
        _enter(registry, worker, _RUNNING)
    _start_time_limit(registry, worker)


def become_ready(registry: Registry, service: Worker) -> None:
    if service.state != _RUNNING or service.ready:
        return
    _set_ready(registry, service, True)
    registry.changed(service)
    if service.announced:
        about = service.session, service.id, service.title, service.meta
        registry.changes.events.append(ReadyEvent(*registry.stamp(), *about))
    if service.is_attempt and (owner := registry.owner_of(service)):
        become_ready(registry, owner)


def _set_ready(registry: Registry, service: Worker, ready: bool) -> None:
    if service.ready != ready:
        service.ready = ready
        for dependent in registry.dependents.get(service.id, {}).values():
            registry.advance_soon(dependent)


def wait_to_retry(registry: Registry, worker: Worker, pause: float) -> None:
    now = registry.now.steady
    _set_ready(registry, worker, False)
    _enter(registry, worker, Waiting("retry", now, now + pause))
    registry.set_timer(worker)


# The end of the body.


def end_body(registry: Registry, worker: Worker, ending: Outcome) -> None:
    """End the body, unless it has ended. A par, first_of or retry has joined its own children."""
    if worker.body_is_over:
        return
    has_children = worker.id in registry.families and worker.kind in ("process", "gather")
    if has_children and worker.stop is None and isinstance(ending, Ok):
        _enter(registry, worker, _JOINING)
        registry.to_advance.append(worker)
    else:
        halt(registry, worker, ending, worker.stop)


def halt(registry: Registry, worker: Worker, ending: Outcome, stop: Stop | None = None) -> None:
    _enter(registry, worker, Halting(ending, stop))
    _set_ready(registry, worker, False)
    stop_children(registry, worker)
    registry.to_advance.append(worker)


def end_processes(
    registry: Registry,
    worker: Worker,
    left: list[Process] | None = None,
    stuck: bool = False,
    holds_streams: bool = False,
) -> None:
    """Record that the body's processes are gone, except for those in `left`."""
    old = worker.processes
    new = None
    if old and left is not None:
        new = structs.replace(old, left=left, stuck=stuck, holds_streams=holds_streams)
    if new != old:
        _set_processes(registry, worker, new)
        registry.to_advance.append(worker)
        if worker.outcome:
            registry.notify(worker)


def hand_over_processes(registry: Registry, attempt: Worker, owner: Worker) -> None:
    processes = attempt.processes
    _set_processes(registry, attempt, None)
    _set_processes(registry, owner, processes)
    if processes and attempt in registry.changes.stops:  # the order has not been sent yet
        registry.changes.stops.append(owner)


def _set_processes(registry: Registry, worker: Worker, processes: Processes | None) -> None:
    if worker.processes and worker.processes.keeper:
        del registry.by_keeper[worker.processes.keeper]
    worker.processes = processes
    registry.index(worker)
    registry.changed(worker)


def settle(registry: Registry, worker: Worker) -> Outcome:
    """Record the outcome. `advance` then tells those who wait for it."""
    assert isinstance(worker.state, Halting)
    ending, stop, now = worker.state.ending, worker.state.stop, registry.now
    outcome = stop.reason if stop else ending
    if stop and stop.cooperative and isinstance(ending, Ok):
        outcome = Ok(partial=True)
    worker.plan, worker.tether, worker.deadline = NO_PLAN, None, None
    _enter(
        registry, worker, Settled(outcome, round_seconds(now.steady - worker.born), now.wall, stop)
    )
    registry.changes.settled.append(worker)
    registry.pending_stops.pop(worker.id, None)
    if family := registry.families.pop(worker.id, None):
        for child in family.listed.values():
            registry.advance_soon(child)  # its retention starts
    return outcome


# Stopping.


def stop(registry: Registry, worker: Worker, reason: Outcome, cooperative: bool = False) -> None:
    """Stop a worker and all under it (I5)."""
    state, earlier = worker.state, worker.stop
    new = Stop(reason, cooperative, earlier.last_id if earlier else registry.last_id)
    has_failed = isinstance(state, Halting) and is_failure(state.ending)
    if not (isinstance(state, Settled) or has_failed or (earlier and not earlier.cooperative)):
        if isinstance(reason, Stopped | Panic) or (isinstance(reason, Err) and reason.error.by):
            _mark_abandoned(registry, worker)
        if worker.processes and worker.processes.keeper is None:
            _set_processes(registry, worker, None)
        if isinstance(state, Joining | Halting):
            halt(registry, worker, state.ending if isinstance(state, Halting) else OK, new)
        elif worker.processes or (worker.kind == "retry" and isinstance(state, Running)):
            _enter(registry, worker, Running(new))
            _set_ready(registry, worker, False)
            if earlier is None or worker.kind == "retry":
                stop_children(registry, worker)
        else:
            halt(registry, worker, reason, new)
    if worker.processes and not worker.processes.signalled:
        worker.processes.signalled = True
        registry.changes.stops.append(worker)
        registry.changed(worker)


def stop_one_of_many(registry: Registry, worker: Worker, reason: Outcome) -> None:
    """Stop a worker. If it is queued and the batch is full, it settles in a later commit."""
    if worker.id in registry.queued and registry.is_batch_full:
        registry.pending_stops.setdefault(worker.id, reason)
        registry.queue.remove(worker)
        registry.backlog[worker] = None
    else:
        stop(registry, worker, reason)


def is_mere_stop(child: Worker, owner: Worker) -> bool:
    """Whether the child ended only because it was told to, which need not be reported (I11)."""
    reason = child.stop.reason if child.stop and child.culprit is None else None
    if reason == CLOSED or is_cancellation(reason):
        return True
    return owner.stop is not None and reason == owner.stop.reason and owner.kind != "gather"


def stops_last(worker: Worker, reason: Outcome | None) -> bool:
    """Whether this service is stopped after its siblings, which may need it as they clean up."""
    is_urgent = isinstance(reason, Panic) or reason == Stopped("engine_stopped")
    has_run = worker.has_started or worker.attempts > 0
    return worker.is_service and not worker.is_attempt and has_run and not is_urgent


def stop_children(registry: Registry, owner: Worker, services: bool = False) -> None:
    if (family := registry.families.get(owner.id)) is None:
        return
    state, cause = owner.state, owner.stop
    inherited = cause.reason if cause and isinstance(cause.reason, Stopped | Panic) else None
    succeeds = isinstance(state, Halting) and cause is None and isinstance(state.ending, Ok)
    for child in list(family.alive.values()):
        if cause and isinstance(state, Running) and child.id > cause.last_id:
            break
        if (owner.abandoned or (child.is_open_gather and succeeds)) and child.has_started:
            _mark_abandoned(registry, child)
        if child.is_attempt and cause and cause.cooperative:
            stop(registry, child, cancellation(child), cooperative=True)
        elif services or not stops_last(child, inherited):
            stop_one_of_many(registry, child, inherited or cancellation(child))


def _mark_abandoned(registry: Registry, worker: Worker) -> None:
    """Mark its descendants too, since those that were stopped earlier are not visited again."""
    if not worker.abandoned:
        worker.abandoned = True
        registry.changed(worker)
        for child in registry.children_of(worker):
            if child.has_started:
                _mark_abandoned(registry, child)


def cancel(registry: Registry, worker: Worker, keep: bool = False, by: str | None = None) -> None:
    """Stop a worker and claim it. With `keep` or `by`, it is not claimed."""
    stop(registry, worker, cancellation(worker, by), cooperative=keep)
    if not (keep or by or worker.claim):
        claims.list_in_owner(registry, worker)
        claims.claim(registry, worker, "cancelled")


def abandon(registry: Registry, worker: Worker) -> None:
    """Cancel a worker whose tether has ended. If it has already failed, it stays unclaimed."""
    worker.tether = None
    _mark_abandoned(registry, worker)
    registry.changed(worker)
    if not (isinstance(worker.state, Halting) and is_failure(worker.state.ending)):
        cancel(registry, worker)


def resize(registry: Registry, worker: Worker, offset: int, rows: int, cols: int) -> None:
    """`offset` is the size that stdout had, so that a replay can resize at the same point."""
    if worker.plan.pty:
        worker.plan = structs.replace(worker.plan, pty=(rows, cols))
        worker.sizes = (*worker.sizes[1 - _MOST_SIZES :], (offset, rows, cols))
        registry.changed(worker)
