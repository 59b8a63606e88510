"""Making a worker from a body and its options, for a caller or for an owner that runs bodies."""

from msgspec import structs

from brood_engine.core import transitions
from brood_engine.core.commands import command_of, title_of
from brood_engine.core.model import Plan, Schedule, Session
from brood_engine.core.registry import Bodies, Registry
from brood_engine.core.worker import Fan, Kind, Waiting, Worker
from brood_protocol.bodies import Body, FanBody, FirstOfBody, ParBody


def blank(
    registry: Registry, session: Session, owner: Worker | None, kind: Kind, title: str, command: str
) -> Worker:
    now = registry.now
    registry.last_id += 1
    about = session.name, session.serial, title, command
    worker = Worker(
        registry.last_id, kind, *about, now.steady, now.wall, Waiting("cap", now.steady)
    )
    if owner:
        worker.owner, worker.depth = owner.id, owner.depth + 1
        worker.in_gather = owner.kind == "gather"
    return worker


def new_worker(
    registry: Registry,
    session: Session,
    owner: Worker | None,
    body: Body,
    title: str | None,
    plan: Plan,
    schedule: Schedule,
) -> Worker:
    """Make a worker, which is not in the registry until `register`."""
    command = command_of(body)
    title = title or title_of(command, registry.limits)
    worker = blank(registry, session, owner, "process", title, command)
    worker.announced = owner is None or owner.announces
    worker.has_pty, worker.is_service = plan.pty is not None, plan.service is not None
    worker.plan, worker.schedule = plan, schedule
    worker.shell = plan.shell.name if plan.shell else None
    worker.sizes = ((0, *plan.pty),) if plan.pty else ()
    if schedule.retries:
        worker.kind = "retry"
    elif isinstance(body, ParBody):
        # On a cluster, this machine's CPU count says nothing about the room there is.
        jobs = body.jobs if body.jobs is not None else registry.cpus * (plan.resources is None)
        worker.kind = "par"
        worker.fan = Fan(len(body.bodies), jobs, bool(body.keep_going), bool(body.open))
    elif isinstance(body, FirstOfBody):
        worker.kind, worker.fan = "first_of", Fan(len(body.bodies))
    if worker.fan is None:
        worker.plan = structs.replace(plan, body=body)
    return worker


def register(registry: Registry, worker: Worker, body: Body) -> None:
    transitions.register(registry, worker)
    if worker.fan and isinstance(body, FanBody):
        titles, shared = (body.titles, body.shared) if isinstance(body, ParBody) else (None, None)
        add_bodies(registry, Bodies(worker.id, 0, body.bodies, titles, shared))


def add_bodies(registry: Registry, more: Bodies) -> None:
    if more.bodies:
        registry.add_bodies(more)
        registry.changes.bodies.append(more)


def new_child(
    registry: Registry, owner: Worker, body: Body, title: str | None, schedule: Schedule, index: int
) -> Worker:
    """Make and register a body of a par or first_of, or an attempt, with its owner's plan."""
    session = registry.by_serial[owner.session_serial].session
    plan = structs.replace(owner.plan, body=None, env=None)
    child = new_worker(registry, session, owner, body, title, plan, schedule)
    child.index, child.is_attempt = index, owner.kind == "retry"
    register(registry, child, body)
    registry.changed(owner)
    return child
