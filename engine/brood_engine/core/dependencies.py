"""`after`: a worker starts once others have succeeded, or once services are ready.

`registry.dependencies` holds those that still matter to a worker: the ones that have not succeeded.
A service stays there, since it can fail or restart while its dependents wait in a pool.
"""

from collections.abc import Iterable

from brood_engine.core.registry import Registry
from brood_engine.core.worker import Worker
from brood_protocol.data import Err, Error, Ok
from brood_protocol.endings import describe
from brood_protocol.errors import InvalidParams


def check_no_cycle(registry: Registry, owner: Worker | None, after: list[Worker]) -> None:
    """An owner waits for its children, so a child cannot wait for whatever waits for the owner."""
    wanted = {worker.id for worker in after}
    blocked = list(registry.lineage(owner))
    seen = {worker.id for worker in blocked}
    for worker in blocked:
        if worker.is_service:  # it can be ready, and be stopped, while its children wait
            continue
        if worker.id in wanted:
            raise InvalidParams(
                f"`after` names worker {worker.id}, which cannot end before this one has, so "
                "neither would; give this one another owner"
            )
        for other in (*registry.dependents.get(worker.id, {}).values(), registry.owner_of(worker)):
            if other and other.id not in seen:
                seen.add(other.id)
                blocked.append(other)


def add(registry: Registry, worker: Worker, after: Iterable[Worker]) -> None:
    unmet = {other.id: other for other in after if not _has_succeeded(other)}
    if failed := next((other for other in unmet.values() if other.outcome), None):
        registry.dependencies[worker.id] = {failed.id: failed}
    elif unmet:
        registry.dependencies[worker.id] = unmet
        for number in unmet:
            registry.dependents.setdefault(number, {})[worker.id] = worker


def settled(registry: Registry, worker: Worker) -> None:
    """Tell a settled worker's dependents, and forget its own dependencies."""
    _remove(registry, worker)
    for dependent in registry.dependents.pop(worker.id, {}).values():
        if _has_succeeded(worker):
            del registry.dependencies[dependent.id][worker.id]
        else:
            _remove(registry, dependent)
            registry.dependencies[dependent.id] = {worker.id: worker}
        registry.advance_soon(dependent)


def are_met(registry: Registry, worker: Worker) -> bool:
    return all(other.ready for other in registry.dependencies.get(worker.id, {}).values())


def failure(registry: Registry, worker: Worker) -> Err | None:
    """The worker's error, if a dependency has failed. That one is then the only one it lists."""
    other = next(iter(registry.dependencies.get(worker.id, {}).values()), None)
    if other is None or (outcome := other.outcome) is None:
        return None
    ended = describe(other.id, other.title, outcome)
    if isinstance(outcome, Err) and outcome.error.reason == "dependency":
        ended = f"worker {other.id} never started"  # or a chain's messages would grow with it
    return Err(Error("dependency", 126, f"its dependency {ended}", other.id, other.command))


def _has_succeeded(worker: Worker) -> bool:
    return isinstance(worker.outcome, Ok) and not worker.outcome.partial


def _remove(registry: Registry, worker: Worker) -> None:
    for number in registry.dependencies.pop(worker.id, ()):
        if dependents := registry.dependents.get(number):
            del dependents[worker.id]
            if not dependents:
                del registry.dependents[number]
