"""Nodes and sessions as the protocol describes them (I8, I9, I10)."""

from msgspec import structs

from brood_common.text import format_duration
from brood_engine.core.model import Node, Now, round_seconds
from brood_engine.core.registry import Roll
from brood_protocol import data
from brood_protocol.endings import describe
from brood_protocol.events import DoneEvent

_SESSION = data.SessionOwner()
_RUNNING = data.Running()


def owner(node: Node) -> data.Owner:
    if node.owner is None:
        return _SESSION
    return data.GatherOwner(node.owner) if node.in_gather else data.WorkerOwner(node.owner)


def elapsed(node: Node, now: Now) -> float:
    return node.elapsed if node.outcome else round_seconds(now.steady - node.born)


def without_value(outcome: data.Outcome) -> data.Outcome:
    if isinstance(outcome, data.Ok) and outcome.value is not None:
        return data.Ok(partial=outcome.partial)
    return outcome


def worker_row(node: Node, now: Now) -> data.WorkerRow:
    state: data.State = data.Queued() if node.queued else _RUNNING
    retention_left = None
    if node.outcome:
        state = data.Done(without_value(node.outcome))
        if node.expires is not None and not node.claimed:
            retention_left = max(0.0, node.expires - now.steady)
    elif node.verdict:
        state = data.Stopping()
    fan = node.fan
    return data.WorkerRow(
        node.id,
        node.session,
        node.title,
        node.command,
        owner(node),
        state,
        node.started,
        elapsed(node, now),
        node.claimed,
        node.observed,
        node.discarded,
        node.pid,
        node.meta,
        node.left or None,
        node.settled,
        retention_left,
        node.usage,
        data.Progress(fan.done, fan.failed, fan.total) if fan else None,
        node.has_pty,
        node.host,
    )


def gather_row(node: Node) -> data.GatherRow:
    return data.GatherRow(node.id, node.session, node.title, owner(node))


def session_row(roll: Roll) -> data.SessionRow:
    session = roll.session
    return data.SessionRow(
        session.name,
        session.policy,
        session.opened,
        len(roll.seats),
        session.closing is not None,
        session.tether.pid if session.tether else None,
    )


def notice(node: Node, outcome: data.Outcome) -> str:
    fetch = (
        "see its output with: brood logs" if node.claimed else "fetch its result with: brood await"
    )
    ended = describe(node.id, node.title, outcome)
    return f"{ended} after {format_duration(node.elapsed)}; {fetch} {node.id}"


def can_change(event: DoneEvent) -> bool:
    """False if its worker was claimed when it was recorded."""
    return event.notice.endswith(f"await {event.id}")


def as_of_now(event: DoneEvent, node: Node | None) -> DoneEvent:
    """A `done` as it reads at delivery, when its worker may since have been observed or purged."""
    if node is None:
        return structs.replace(event, wake=False)
    if not node.observed:
        return event
    return structs.replace(event, wake=False, notice=notice(node, event.outcome))
