"""Making pools and changing their size. `admission` is what enforces it."""

from brood_engine.core.registry import Pool, Registry
from brood_protocol.errors import CapReached

_MOST_POOLS = 1000


def ensure(registry: Registry, name: str) -> None:
    if name not in registry.pools:
        set_jobs(registry, name, registry.cpus)


def set_jobs(registry: Registry, name: str, jobs: int) -> None:
    if name not in registry.pools and len(registry.pools) >= _MOST_POOLS:
        _forget_unused(registry)
    registry.pools.setdefault(name, Pool(jobs)).jobs = registry.changes.pools[name] = jobs


def _forget_unused(registry: Registry) -> None:
    """An idle pool of the default size loses nothing, since its next worker makes it again."""
    workers = registry.workers.values()
    in_use = {(w.fan.each.pool if w.fan else None) for w in workers if w.outcome is None}
    in_use |= {w.schedule.pool for w in workers if w.outcome is None}
    unused = [n for n, p in registry.pools.items() if p.jobs == registry.cpus and n not in in_use]
    if not unused:
        raise CapReached(
            f"there are already {_MOST_POOLS} pools, which is the limit; use one of them, or set "
            f"an idle one to the default of {registry.cpus} jobs, so that it can be forgotten"
        )
    for name in unused:
        del registry.pools[name]
        registry.changes.pools[name] = None
