"""par and first_of, which run their bodies as children and join them as any owner does."""

from brood_engine.core import claims, factory, transitions
from brood_engine.core.commands import title_of
from brood_engine.core.model import is_failure
from brood_engine.core.registry import Registry
from brood_engine.core.worker import Fan, Worker
from brood_protocol.bodies import with_shared
from brood_protocol.data import Outcome


def has_window(fan: Fan) -> bool:
    """Whether the par would start another body, if there were room."""
    is_decided = fan.decider is not None and not fan.keep_going
    return fan.born < fan.total and not is_decided and not 0 < fan.jobs <= fan.born - fan.done


def next_body(registry: Registry, owner: Worker, fan: Fan) -> Worker:
    family, index = registry.families[owner.id], fan.born
    title = (given := family.titles[index]) and title_of(given, registry.limits)
    fan.born += 1
    body = with_shared(family.bodies[index], family.shared[index])
    return factory.new_child(registry, owner, body, title, fan.each, index)


def body_settled(
    registry: Registry, owner: Worker, fan: Fan, child: Worker, outcome: Outcome
) -> None:
    """Count a body's ending and take its value, whoever claims it."""
    index, failed = child.index or 0, is_failure(outcome)
    fan.done += 1
    fan.failed += failed
    # A cancelled body is out of the race, as long as another is still in it.
    is_out = child.claim == "cancelled" and fan.done < fan.total
    decides = failed if owner.kind == "par" else not is_out
    if decides and (fan.decider is None or (fan.keep_going and index < fan.decider[0])):
        fan.decider = index, transitions.passed_on(child, outcome)
        if not failed:
            claims.share_files(registry, owner, child)
            claims.append(registry, owner, "value", child.source("value"))
    elif fan.decider is None and owner.kind == "par":
        if child.value.size:
            claims.share_files(registry, owner, child)
        _list_value(registry, owner, fan, child)
    claims.list_in_owner(registry, child)
    registry.changed(owner)


def _list_value(registry: Registry, par: Worker, fan: Fan, child: Worker) -> None:
    """A par's value is the JSON list of its bodies' values, written in their order."""
    values = registry.families[par.id].values
    values[child.index or 0] = child.source("value")
    while source := values.pop(fan.listed, None):
        claims.append(registry, par, "value", b"," if fan.listed else b"[")
        claims.append(registry, par, "value", source if source.layout.size else b"null")
        fan.listed += 1


def advance(registry: Registry, owner: Worker, fan: Fan) -> None:
    """Join what can be joined, and end the body when it is over."""
    decider = None if fan.keep_going else fan.decider
    if owner in registry.backlog:
        return
    if not _join(registry, owner, decider and decider[0]):
        registry.backlog[owner] = None
    elif fan.decider and (decider or (fan.done == fan.total and not fan.open)):
        transitions.end_body(registry, owner, fan.decider[1])
    elif fan.done == fan.total and not fan.open:
        claims.append(registry, owner, "value", b"]" if fan.total else b"[]")
        transitions.end_body(registry, owner, transitions.OK)


def _join(registry: Registry, owner: Worker, decider: int | None) -> bool:
    """Join settled bodies. False if the batch was full, so that more may remain.

    Until a body has decided the outcome, this stops at the first that still runs, to keep their
    output in order. A first_of joins only the winner.
    """
    ready: list[Worker] = []
    for child in registry.children_of(owner):
        if child.claim or (owner.kind == "first_of" and child.index != decider):
            continue
        if len(ready) == registry.batch or (child.outcome is None and decider is None):
            break
        if child.outcome:
            ready.append(child)
    for child in ready:
        claims.join(registry, owner, child)
    return len(ready) < registry.batch
