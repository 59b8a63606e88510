"""What becomes of a result: it is claimed, observed, joined to its owner's, or left to expire."""

from msgspec import structs

from brood_engine.core import streams
from brood_engine.core.model import round_seconds
from brood_engine.core.registry import Registry
from brood_engine.core.streams import Source, Stored, StreamName
from brood_engine.core.worker import Claim, Settled, Worker
from brood_protocol.data import STREAMS, Usage
from brood_protocol.events import ReapedEvent

_MOST_CUT_OFF = 20  # a par could otherwise name one for each of its bodies


def claim(registry: Registry, worker: Worker, how: Claim = "taken") -> None:
    worker.claim, worker.observed = how, True
    if worker.purge is not None:  # its session has closed, and the time for reading starts now
        worker.purge = registry.now.steady + registry.limits.claimed_retention
    registry.changed(worker)
    registry.notify(worker)


def observe(registry: Registry, worker: Worker) -> None:
    if not worker.observed:
        worker.observed = True
        registry.changed(worker)


def discard(registry: Registry, worker: Worker) -> None:
    if not worker.discarded:
        worker.discarded = worker.observed = True
        start_retention(registry, worker)
        registry.changed(worker)
        registry.notify(worker)


def join(registry: Registry, owner: Worker, child: Worker) -> None:
    """The owner takes a settled child's output after its own, and claims it if nobody has."""
    if owner.fan and owner.culprit is None and child.failed_unobserved:
        blame(registry, owner, child)  # if the owner is cut short, its outcome will not say this
    if child.usage:
        own = owner.usage or Usage(0, 0)
        cpu = round_seconds(own.cpu + child.usage.cpu)
        owner.usage = Usage(cpu, max(own.max_rss, child.usage.max_rss))
    if child.cut_off:
        owner.cut_off = [*(owner.cut_off or ()), *child.cut_off][:_MOST_CUT_OFF]
    for stream in STREAMS:
        append(registry, owner, "stdout" if owner.plan.merge else stream, child.source(stream))
    share_files(registry, owner, child)
    list_in_owner(registry, child)
    if not child.claim:
        claim(registry, child, "joined")


def append(registry: Registry, owner: Worker, stream: StreamName, content: bytes | Source) -> None:
    if isinstance(content, bytes) or content.layout.size:
        layout, parts = streams.append(owner.layout(stream), content)
        setattr(owner, stream, layout)
        if parts:
            registry.changes.parts.setdefault((owner.id, stream), []).extend(parts)
    registry.changes.workers[owner.id] = owner


def set_output(registry: Registry, worker: Worker, stream: StreamName, stored: Stored) -> None:
    """Record what the keeper has written. It is committed with the worker's next change."""
    old = worker.layout(stream)
    if stored != old.own:
        setattr(worker, stream, structs.replace(old, own=stored))
        if stored.segments or old.own.segments:
            registry.count_disk(worker, stored.disk - old.own.disk)


def set_late_output(
    registry: Registry, worker: Worker, holder: Worker, stream: StreamName, stored: Stored
) -> None:
    """Record output written after the body's end, when its files may count as `holder`'s."""
    old = worker.layout(stream)
    setattr(worker, stream, structs.replace(old, own=stored))
    registry.count_disk(holder, stored.disk - old.own.disk)
    registry.changes.workers.update({worker.id: worker, holder.id: holder})


def share_files(registry: Registry, owner: Worker, child: Worker) -> None:
    """From now on the child's output is counted as the owner's, and deleted with it."""
    if not child.shared:
        child.shared = True
        registry.count_disk(owner, child.disk)
        registry.count_disk(child, -child.disk)
        registry.changes.workers[child.id] = child
        if child.named:
            registry.changes.named.append(child)


def blame(registry: Registry, owner: Worker, child: Worker) -> None:
    """Record the child as the one whose failure the owner is reported for."""
    owner.culprit, registry.culprits[owner.id] = child.id, child
    registry.changes.workers[owner.id] = owner


def list_in_owner(registry: Registry, child: Worker) -> None:
    """List a settled child under `children` in its owner's result."""
    if not child.named and child.outcome and (owner := registry.owner_of(child)):
        child.named = owner.has_children = True
        registry.changes.workers[owner.id] = owner
        registry.changes.named.append(child)


def start_retention(registry: Registry, worker: Worker) -> None:
    """An unclaimed result expires in time, but not while its owner will still join it."""
    if worker.claim or worker.expires is not None or not isinstance(worker.state, Settled):
        return
    if worker.holds_streams:  # its files are still being written
        return
    owner, session = registry.owner_of(worker), registry.session_of(worker)
    if session and (owner is None or (worker.discarded and not owner.fan)):
        worker.expires = worker.born + worker.state.elapsed + session.session.policy.retention
        registry.changed(worker)
        registry.set_timer(worker)


def expire(registry: Registry, worker: Worker) -> None:
    assert worker.outcome
    worker.expired = True
    delete_output(registry, worker)
    if worker.announced and registry.session_of(worker):
        event = ReapedEvent(
            *registry.stamp(), worker.session, worker.id, worker.title, worker.outcome
        )
        registry.changes.events.append(event)
    registry.notify(worker)


def delete_output(registry: Registry, worker: Worker) -> None:
    worker.output_deleted = True
    worker.stdout = worker.stderr = worker.value = streams.EMPTY
    if worker.disk:
        registry.count_disk(worker, -worker.disk)
        registry.changes.deletions.append(worker)
    registry.changed(worker)
