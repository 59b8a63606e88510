"""What becomes of workers when the engine stops, or finds that the machine has rebooted."""

from brood_engine.core import transitions
from brood_engine.core.registry import Registry
from brood_engine.core.worker import Waiting, Worker
from brood_protocol.data import Outcome


def stop_everything(registry: Registry, reason: Outcome, keep_queued: bool) -> list[Worker]:
    """Stop the live workers, and give those that were told to stop.

    With `keep_queued`, what has not started stays for the next engine, and so do its owners, if
    they can go on after losing their other children.
    """
    spared: set[int] = set()
    admitted = {number for number in registry.running if _still_waits(registry.workers[number])}
    for number in registry.queued | admitted if keep_queued else ():
        waiting, *owners = registry.lineage(registry.workers[number])
        if all(map(_can_go_on, owners)):
            spared.update(worker.id for worker in (waiting, *owners))
    live = [w for w in registry.workers.values() if w.is_live and w.id not in spared]
    for worker in live:
        transitions.stop(registry, worker, reason)
    return live


def _still_waits(worker: Worker) -> bool:
    """Whether an admitted worker waits for a cluster node, or has bodies that wait for a pool."""
    fan = worker.fan
    has_queued_bodies = bool(fan and fan.each.pool and fan.keep_going and fan.born < fan.total)
    return has_queued_bodies or isinstance(worker.state, Waiting)


def _can_go_on(owner: Worker) -> bool:
    return owner.kind in ("gather", "retry") or bool(owner.fan and owner.fan.keep_going)
