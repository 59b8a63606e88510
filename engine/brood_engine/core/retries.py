"""`retries`: the worker runs each attempt as a child, and ends as the last one did."""

from msgspec import structs

from brood_engine.core import claims, factory, transitions
from brood_engine.core.model import Schedule
from brood_engine.core.registry import Registry
from brood_engine.core.worker import Worker
from brood_protocol.data import Err, Exited, Outcome

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 30.0
_RETRIED = {"status", "signal", "exception", "timed_out", "out_of_memory", "service_ended"}


def next_attempt(registry: Registry, worker: Worker) -> Worker:
    assert worker.plan.body
    for earlier in list(registry.children_of(worker)):
        claims.claim(registry, earlier, "cancelled")
    schedule = Schedule(priority=worker.schedule.priority, time_limit=worker.schedule.time_limit)
    attempt = factory.new_child(
        registry, worker, worker.plan.body, worker.title, schedule, worker.attempts
    )
    worker.attempts, worker.last_attempt = worker.attempts + 1, attempt.id
    return attempt


def attempt_settled(registry: Registry, worker: Worker, attempt: Worker, outcome: Outcome) -> None:
    worker.waited += attempt.waited  # the attempt may have waited for a node of the cluster
    is_retried = isinstance(outcome, Exited) or (
        isinstance(outcome, Err) and outcome.error.reason in _RETRIED
    )
    if is_retried and worker.stop is None and worker.attempts <= worker.schedule.retries:
        # It stays unclaimed until the next starts: a stop before then gives the worker its output.
        claims.list_in_owner(registry, attempt)
        claims.observe(registry, attempt)
        # What it left running could hold a port or a lock.
        transitions.stop(registry, attempt, transitions.cancellation(attempt))
        pause = _FIRST_PAUSE * 2 ** min(worker.attempts - 1, 16)
        transitions.wait_to_retry(registry, worker, min(pause, _LONGEST_PAUSE))
        return
    if worker.stop and attempt.failed_unobserved and not transitions.is_mere_stop(attempt, worker):
        claims.blame(registry, worker, attempt)  # the worker's own outcome will be its stop
    worker.pid, worker.host = attempt.pid, attempt.host
    worker.killed, worker.sizes = attempt.killed, attempt.sizes
    transitions.hand_over_processes(registry, attempt, worker)
    claims.append(registry, worker, "value", attempt.source("value"))
    claims.join(registry, worker, attempt)
    if isinstance(outcome, Err) and outcome.error.worker == attempt.id:
        outcome = Err(structs.replace(outcome.error, worker=worker.id))
    transitions.end_body(registry, worker, outcome)
