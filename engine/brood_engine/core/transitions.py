"""Every change to one node: its birth, stop, claim, settlement and expiry.

None of these decides what happens next. Each stirs the nodes it may have unblocked, and
`ownership` takes it from there.
"""

from msgspec import structs

from brood_engine.core import rows
from brood_engine.core.commands import command_of, title_of
from brood_engine.core.model import Fan, Node, Plan, is_failure, round_seconds
from brood_engine.core.registry import Registry, Roll
from brood_protocol.bodies import Body, FanBody, FirstOfBody, ParBody
from brood_protocol.data import (
    Child,
    Err,
    Error,
    Exited,
    Ok,
    Outcome,
    Panic,
    Process,
    Reason,
    Stopped,
    Usage,
)
from brood_protocol.errors import CapReached, OwnerClosed
from brood_protocol.events import BornEvent, DoneEvent, ReapedEvent


def failure(node: Node, reason: Reason, status: int, message: str, **more: str) -> Err:
    return Err(Error(reason, status, message, node.id, node.command, **more))


def cancellation(node: Node) -> Err:
    return failure(node, "cancelled", 143, "worker was cancelled")


def timing_out(node: Node) -> Err:
    what = "gather" if node.kind == "gather" else "worker"
    return failure(node, "timed_out", 124, f"{what} timed out")


def passed_on(child: Node, outcome: Outcome) -> Outcome:
    """A child's outcome as its owner's, which says where it arose."""
    if isinstance(outcome, Exited) and outcome.worker is None:
        return Exited(outcome.status, child.id, child.command)
    return outcome


def check_owner(registry: Registry, roll: Roll, owner: Node | None) -> None:
    """Refuse a birth into an owner whose body is over, or that is nested too deep."""
    if owner is None:
        if roll.session.closing:
            raise OwnerClosed(f"session {roll.session.name} is closing; open another one")
        return
    if owner.fan or owner.ending:
        what = "gather" if owner.kind == "gather" else "worker"
        why = "has ended" if owner.ending else "runs only its own bodies"
        raise OwnerClosed(f"{what} {owner.id} {why}; give another owner, or none for the session")
    if owner.depth >= registry.limits.max_depth:
        raise CapReached(
            f"owners are already nested {owner.depth} deep, which is the limit; "
            "spawn from higher up, or raise --max-depth"
        )


def check_seats(registry: Registry, roll: Roll, wanted: int = 1) -> None:
    cap, most = roll.session.policy.cap, registry.limits.max_workers
    way_out = "await or cancel one first (workers lists them)"
    need = f", and this needs {wanted} seats" if wanted > 1 else ""
    if len(roll.seats) + wanted > cap:
        raise CapReached(
            f"{len(roll.seats)} workers are already running in this session, whose cap is {cap}"
            f"{need}; {way_out}, or raise policy.cap with session.open"
        )
    if len(registry.seats) + wanted > most:
        raise CapReached(
            f"{len(registry.seats)} workers are already running in this engine, whose limit is "
            f"{most}{need}; {way_out}, or raise --max-workers and the limit on open files"
        )
    registry.host.check_room()


def new_node(registry: Registry, roll: Roll, owner: Node | None, title: str, command: str) -> Node:
    """A gather, or the beginning of a worker. It is not in the books until `bear`."""
    now, session = registry.now, roll.session
    registry.last_id += 1
    node = Node(
        registry.last_id,
        "gather",
        session.name,
        session.serial,
        title,
        command,
        now.steady,
        now.wall,
    )
    if owner:
        node.owner, node.in_gather, node.depth = owner.id, owner.kind == "gather", owner.depth + 1
    return node


def new_worker(
    registry: Registry, roll: Roll, owner: Node | None, body: Body, title: str | None, plan: Plan
) -> Node:
    command = command_of(body)
    node = new_node(registry, roll, owner, title or title_of(command, registry.limits), command)
    node.announced = owner is None or owner.announces
    node.plan = plan
    if isinstance(body, ParBody):
        # On a cluster, this machine's CPU count says nothing about the room there is.
        default_jobs = registry.cpus if plan.resources is None else 0
        jobs = default_jobs if body.jobs is None else body.jobs
        node.kind, node.fan = "par", Fan(len(body.bodies), jobs, bool(body.keep_going))
    elif isinstance(body, FirstOfBody):
        node.kind, node.fan = "first_of", Fan(len(body.bodies), 0)
    else:
        node.kind, node.has_pty = "process", plan.pty is not None
        node.plan = structs.replace(plan, body=body)
    return node


def bear(registry: Registry, node: Node, body: Body | None = None) -> None:
    """Enter a new node in the books and, unless its ending is already known, start its body."""
    changes = registry.changes
    registry.admit(node)
    changes.nodes[node.id] = node
    changes.born.append(node)
    if node.announced:
        seq = registry.last_seq + 1
        registry.announce(
            BornEvent(seq, node.session, node.id, node.title, rows.owner(node), node.meta)
        )
    if isinstance(body, FanBody):
        registry.families[node.id].bodies = changes.bodies[node.id] = body.bodies
    if node.kind == "process" and node.ending is None:
        node.busy = True
        changes.starts.append(node)
    else:
        registry.stirred.append(node)


def end_body(registry: Registry, node: Node, ending: Outcome) -> None:
    """The first ending stands."""
    if node.ending is None:
        node.ending = ending
        registry.changed(node)
        registry.stirred.append(node)


def end_processes(registry: Registry, node: Node, left: list[Process] | None, stuck: bool) -> None:
    """The body's processes are gone, but for those in `left`."""
    if (node.busy, node.left, node.stuck) != (False, left, stuck):
        node.busy, node.queued, node.left, node.stuck = False, False, left, stuck
        registry.changed(node)
        registry.stirred.append(node)
        if node.outcome:
            registry.notify(node)


def restart_body(registry: Registry, node: Node) -> None:
    """Its keeper is known never to have started the command, so another one may."""
    node.keeper = None
    registry.changed(node)
    if node.verdict:
        end_body(registry, node, node.verdict)
        end_processes(registry, node, None, False)
    else:
        registry.changes.starts.append(node)


def stop(registry: Registry, node: Node, verdict: Outcome, gentle: bool = False) -> None:
    """Stop a node and all under it, at once (I5).

    The first cause wins (I6): a body that has already failed keeps its failure, and only a gentle
    verdict gives way to a later one.
    """
    first = node.verdict is None
    if node.outcome is None and (first or node.gentle) and not is_failure(node.ending):
        node.verdict, node.gentle = verdict, gentle
        node.abandoned |= isinstance(verdict, Stopped | Panic)
        if node.keeper is None:
            node.busy = False
            end_body(registry, node, verdict)
        if first:
            stop_children(registry, node)
        registry.changed(node)
        registry.stirred.append(node)
    if (node.busy or node.left is not None) and not node.signalled:
        node.signalled = True
        registry.changes.stops.append(node)
        registry.changed(node)


def stop_children(registry: Registry, owner: Node) -> None:
    by_host = owner.verdict if isinstance(owner.verdict, Stopped | Panic) else None
    succeeds = owner.verdict is None and not is_failure(owner.ending)
    for child in list(registry.children_of(owner)):
        if owner.abandoned or (child.is_open_gather and succeeds):
            child.abandoned = True
            registry.changed(child)
        stop(registry, child, by_host or cancellation(child))


def claim(registry: Registry, node: Node) -> None:
    node.claimed = node.observed = True
    if node.purge is not None:  # its session has closed, and the hour for reading starts now
        node.purge = registry.now.steady + registry.limits.claimed_retention
    registry.changed(node)
    registry.notify(node)


def observe(registry: Registry, node: Node) -> None:
    if not node.observed:
        node.observed = True
        registry.changed(node)


def cancel(registry: Registry, node: Node, keep: bool = False) -> None:
    stop(registry, node, cancellation(node), gentle=keep)
    if not keep and not node.claimed:
        node.cancelled = True
        if node.outcome:
            name_to_owner(registry, node)
        claim(registry, node)


def abandon(registry: Registry, gather: Node) -> None:
    """Its tether has ended. If it has already failed, that is left for someone to find."""
    gather.abandoned = True
    registry.changed(gather)
    if not is_failure(gather.ending):
        cancel(registry, gather)


def discard(registry: Registry, node: Node) -> None:
    if not node.discarded:
        node.discarded = node.observed = True
        start_retention(registry, node)
        registry.changed(node)
        registry.notify(node)


def join(registry: Registry, owner: Node, child: Node) -> None:
    """The owner claims a settled child, whose bytes follow its own."""
    child.joined = True
    if owner.fan and owner.culprit is None and child.failed_unobserved:
        owner.culprit = child.id  # if the owner is cut short, its outcome will not tell of this
    if child.usage:
        own = owner.usage or Usage(0, 0)
        cpu = round_seconds(own.cpu + child.usage.cpu)
        owner.usage = Usage(cpu, max(own.max_rss, child.usage.max_rss))
    registry.host.join(owner, child)
    registry.changed(owner)
    name_to_owner(registry, child)
    claim(registry, child)


def name_to_owner(registry: Registry, child: Node) -> None:
    if not child.named and child.outcome and (owner := registry.owner_of(child)):
        child.named = owner.names = True
        registry.changes.nodes[owner.id] = owner
        ending = Child(child.id, child.title, child.outcome, child.index)
        registry.changes.children.append((owner.id, ending))


def settle(registry: Registry, node: Node, ending: Outcome) -> Outcome:
    """Record the outcome, and let the earliest waiter claim it (I1)."""
    if node.gentle and isinstance(ending, Ok):
        node.outcome = Ok(ending.value, partial=True)
    else:
        node.outcome = node.verdict or ending
    node.elapsed = round_seconds(registry.now.steady - node.born)
    node.settled = registry.now.wall
    node.plan = node.tether = None
    if isinstance(ending, Ok):
        node.ending = Ok()  # the value is in the outcome, and need not be stored twice
    if node.fan:
        registry.changes.bodies[node.id] = None
    if family := registry.families.pop(node.id, None):
        for child in family.children.values():
            start_retention(registry, child)
    if node.cancelled:
        name_to_owner(registry, node)
    registry.changes.settled.append(node)
    registry.changed(node)
    registry.notify(node)
    start_retention(registry, node)
    return node.outcome


def announce_done(registry: Registry, node: Node, outcome: Outcome) -> None:
    registry.announce(
        DoneEvent(
            registry.last_seq + 1,
            node.session,
            node.id,
            node.title,
            rows.owner(node),
            node.elapsed,
            rows.without_value(outcome),
            not node.observed,
            rows.notice(node, outcome),
            registry.host.tail(node) if is_failure(outcome) else "",
            node.meta,
        )
    )


def start_retention(registry: Registry, node: Node) -> None:
    """An unclaimed result expires in time, but not while its owner will still join it."""
    if node.claimed or node.outcome is None or node.expires is not None:
        return
    owner, roll = registry.owner_of(node), registry.roll_of(node)
    if roll and (owner is None or (node.discarded and not owner.fan)):
        node.expires = node.born + node.elapsed + roll.session.policy.retention
        registry.changed(node)
        registry.schedule(node)


def expire(registry: Registry, node: Node, outcome: Outcome) -> None:
    node.expired, node.outcome = True, rows.without_value(outcome)
    wipe(registry, node)
    if node.announced:
        seq = registry.last_seq + 1
        registry.announce(ReapedEvent(seq, node.session, node.id, node.title, node.outcome))
    registry.notify(node)


def wipe(registry: Registry, node: Node) -> None:
    node.wiped = True
    registry.changes.wipes.append(node)
    registry.changed(node)
