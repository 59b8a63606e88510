"""Creating the workers and gathers that callers ask for. A refusal comes before any change."""

import msgspec
from msgspec import structs

from brood_engine.core import (
    admission,
    dependencies,
    factory,
    pools,
    process_env,
    shells,
    transitions,
)
from brood_engine.core.commands import check_shape, is_deeper, largest_race, workers_needed
from brood_engine.core.interning import intern_parts
from brood_engine.core.model import AT_ONCE, Limits, Plan, ProcessEnv, Schedule, Tether
from brood_engine.core.registry import Bodies, OpenSession, Registry
from brood_engine.core.worker import Waiting, Worker
from brood_protocol.bodies import Body, ParBody
from brood_protocol.errors import CapReached, Conflict, InvalidParams, OwnerClosed, PolicyViolated
from brood_protocol.params import GatherOpen, ParAdd, Spawn, Watch

_DEEPEST_META = 64


def check_title(title: str | None, limits: Limits) -> None:
    if title and len(title) > limits.max_title:
        raise InvalidParams(
            f"the title has {len(title)} characters and the limit is {limits.max_title}; "
            "shorten it, or raise --max-title"
        )


def check_spawn(params: Spawn, owner: Worker | None, limits: Limits) -> None:
    """Check the limits that do not depend on what is running."""
    if params.title is None and isinstance(params, Watch):
        raise PolicyViolated("a title is required, to say whose lines these are", "give_title")
    check_title(params.title, limits)
    check_shape(params.body, owner.depth + 1 if owner else 1, limits)
    if params.meta is None:
        return
    if is_deeper(params.meta, _DEEPEST_META):
        raise InvalidParams(f"`meta` is nested more than {_DEEPEST_META} deep; flatten it")
    if (size := len(msgspec.json.encode(params.meta))) > limits.max_meta:
        raise InvalidParams(
            f"`meta` takes {size} bytes and the limit is {limits.max_meta}; "
            "keep the data elsewhere and put a reference here, or raise --max-meta"
        )


def spawn(
    registry: Registry,
    opened: OpenSession,
    owner: Worker | None,
    params: Spawn,
    engine_env: ProcessEnv,
    after: list[Worker],
    tether: Tether | None,
) -> Worker:
    session, body = opened.session, params.body
    _check_owner(registry, opened, owner)
    if params.title is None and session.policy.titles == "required":
        raise PolicyViolated(f"session {session.name} requires titles", "give_title")
    if after:
        dependencies.check_no_cycle(registry, owner, after)
    if params.shell:
        shells.check_room(opened, params.shell)
    waits = _check_room(registry, opened, owner, params, after)
    if params.pool:
        pools.ensure(registry, params.pool)
    schedule, each = _schedules(params)
    if isinstance(body, ParBody) and body.jobs is None and params.pool:
        body = structs.replace(body, jobs=0)
    plan = _plan(registry, opened, owner, params, engine_env)
    worker = factory.new_worker(registry, session, owner, body, params.title, plan, schedule)
    if worker.fan:
        worker.fan.each = each
    worker.meta, worker.watched, worker.tether = params.meta, isinstance(params, Watch), tether
    worker.discarded = worker.observed = bool(params.discard)
    if params.deadline is not None:
        worker.deadline = worker.born + params.deadline
    factory.register(registry, worker, body)
    if waits or worker.kind != "process":  # another engine may start its processes
        process_env.pin(registry, worker, engine_env)
    if after:
        dependencies.add(registry, worker, after)
    if waits:
        intern_parts(worker)
        registry.to_advance.append(worker)
    else:
        admission.start(registry, worker)
    return worker


def open_gather(
    registry: Registry,
    opened: OpenSession,
    owner: Worker | None,
    params: GatherOpen,
    tether: Tether | None,
) -> Worker:
    _check_owner(registry, opened, owner)
    if len(registry.gathers) >= registry.limits.max_workers:
        raise CapReached(
            f"{len(registry.gathers)} gathers are already open in this engine; "
            "close one first, or raise --max-workers"
        )
    title = params.title or "gather"
    gather = factory.blank(registry, opened.session, owner, "gather", title, "gather")
    gather.announces, gather.tether = bool(params.announce), tether
    if params.deadline is not None:
        gather.deadline = gather.born + params.deadline
    transitions.register(registry, gather)
    admission.start(registry, gather)
    return gather


def add_to_par(registry: Registry, par: Worker, params: ParAdd) -> None:
    fan, bodies = par.fan, params.bodies or []
    if par.body_is_over:
        raise OwnerClosed(f"worker {par.id} has ended", "await_result")
    if fan is None or not fan.open:
        raise Conflict(f"worker {par.id} is not an open par; spawn one with `open: true`")
    more = ParBody(bodies, shared=params.shared)
    check_shape(more, par.depth, registry.limits, earlier=fan.total)
    _check_races(registry, registry.by_serial[par.session_serial], more)
    factory.add_bodies(registry, Bodies(par.id, fan.total, bodies, params.titles, params.shared))
    fan.total, fan.open = fan.total + len(bodies), not params.close
    registry.changed(par)
    registry.to_advance.append(par)


def _check_owner(registry: Registry, opened: OpenSession, owner: Worker | None) -> None:
    if owner is None:
        if opened.session.closing:
            raise OwnerClosed(f"session {opened.session.name} is closing; open another one")
        return
    why = None
    if owner.body_is_over:
        why = "has ended"
    elif isinstance(owner.state, Waiting) and owner.processes is None:
        why = "has not started"
    elif owner.kind not in ("process", "gather"):
        why = "runs only its own bodies or attempts"
    if why:
        what = "gather" if owner.kind == "gather" else "worker"
        raise OwnerClosed(f"{what} {owner.id} {why}; give another owner, or none for the session")
    if owner.depth >= registry.limits.max_depth:
        raise CapReached(
            f"owners are already nested {owner.depth} deep, which is the limit; "
            "spawn from higher up, or raise --max-depth"
        )


def _check_room(
    registry: Registry,
    opened: OpenSession,
    owner: Worker | None,
    params: Spawn,
    after: list[Worker],
) -> bool:
    """Whether the new worker goes through the queue. Raises if it can neither start nor wait."""
    _check_races(registry, opened, params.body)
    admission.check_disk(registry, opened)
    refusal = _full(registry, opened, workers_needed(params.body))
    is_pooled = params.pool is not None and not isinstance(params.body, ParBody)
    # A par chose how many bodies to run, so what they spawn waits for room instead of failing them.
    if refusal and not (
        params.pool or after or any(above.kind == "par" for above in registry.lineage(owner))
    ):
        raise refusal
    waits = bool(refusal or is_pooled or after)
    if waits and len(registry.queued) >= registry.limits.max_queued:
        raise CapReached(
            f"{len(registry.queued)} workers are already queued in this engine, which is the "
            "limit; let some start or cancel them, or raise --max-queued"
        )
    return waits


def _full(registry: Registry, opened: OpenSession, needed: int) -> CapReached | None:
    cap, most = opened.session.policy.cap, registry.limits.max_workers
    need = f", and this needs room for {needed}" if needed > 1 else ""
    if (running := len(opened.counted)) + needed > cap:
        cause = f"{running} workers are already running in this session, whose cap is {cap}"
        return CapReached(cause + need, "raise_cap")
    if (running := len(registry.running)) + needed > most:
        cause = f"{running} workers are already running in this engine, whose limit is {most}"
        return CapReached(cause + need, "raise_max_workers")
    return None


def _check_races(registry: Registry, opened: OpenSession, body: Body) -> None:
    """A first_of starts all its bodies at once, so one that could never fit is refused."""
    needed = largest_race(body)
    too_large = needed > min(opened.session.policy.cap, registry.limits.max_workers)
    if too_large and (refusal := _full(registry, opened, needed)):
        raise refusal


def _schedules(params: Spawn) -> tuple[Schedule, Schedule]:
    """The new worker's own schedule, and for a par that of each of its bodies."""
    priority, after = params.priority or 0, tuple(dict.fromkeys(params.after or ()))
    each = Schedule(params.pool, priority, (), params.retries or 0, params.time_limit)
    if isinstance(params.body, ParBody):
        return Schedule(priority=priority, after=after), each
    own = structs.replace(each, after=after) if after else each
    return AT_ONCE if own == AT_ONCE else own, AT_ONCE


def _plan(
    registry: Registry, opened: OpenSession, owner: Worker | None, params: Spawn, engine: ProcessEnv
) -> Plan:
    parent = registry.worker_around(owner)
    pty = (params.pty.rows, params.pty.cols) if params.pty else None
    return Plan(
        env=process_env.of_call(registry, opened.session, owner, params, engine),
        merge=bool(params.merge or pty),
        stdin=bool(params.stdin),
        pty=pty,
        # A child gets its parent's limit, or a spawn would be a way round it.
        memory=params.memory or (parent.plan.memory if parent else None),
        resources=params.resources,
        service=params.service,
        shell=shells.call_of(params.shell, params) if params.shell else None,
        linger=params.linger,
    )
