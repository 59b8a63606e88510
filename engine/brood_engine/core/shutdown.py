"""What becomes of workers when the engine stops, or finds that the machine has rebooted."""

from brood_engine.core import transitions
from brood_engine.core.registry import Registry
from brood_engine.core.worker import Worker
from brood_protocol.data import Outcome


def stop_everything(registry: Registry, reason: Outcome, keep_queued: bool) -> list[Worker]:
    """Gives the workers that were told to stop.

    With `keep_queued`, what has not started stays for the next engine, and so do its owners, if
    they can go on after losing their other children.
    """
    spared: set[int] = set()
    pars = {number for number in registry.running if _has_queued_bodies(registry.workers[number])}
    for number in registry.queued | pars if keep_queued else ():
        waiting, *owners = registry.lineage(registry.workers[number])
        if all(owner.kind == "gather" or (owner.fan and owner.fan.keep_going) for owner in owners):
            spared.update(worker.id for worker in (waiting, *owners))
    live = [w for w in registry.workers.values() if w.is_live and w.id not in spared]
    for worker in live:
        transitions.stop(registry, worker, reason)
    return live


def _has_queued_bodies(worker: Worker) -> bool:
    fan = worker.fan
    return bool(fan and fan.each.pool and fan.keep_going and fan.born < fan.total)
