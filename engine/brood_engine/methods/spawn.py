"""The methods that start things: spawn, watch, run, par.add, detach and gather.open."""

import contextlib

from msgspec import structs

from brood_engine import readiness
from brood_engine.core import process_env, rows, sessions, shells, spawning
from brood_engine.core.model import key_scope
from brood_engine.core.registry import OpenSession
from brood_engine.core.worker import Waiting, Worker
from brood_engine.keepers import forks
from brood_engine.keepers.launch import check_bash, command_spec
from brood_engine.methods import results
from brood_engine.methods.wait import collect
from brood_engine.rpc.call import Call
from brood_engine.rpc.handlers import handles
from brood_engine.upkeep.tethers import tether_to
from brood_protocol import params as p
from brood_protocol.data import Detached, Queued, Result, Running, WorkerRow
from brood_protocol.errors import Conflict, OwnerClosed, Refusal

_START_WAIT = 2.0  # a command whose directory is on a hung mount never gets a pid


@handles("spawn", "watch")
async def spawn(call: Call, params: p.Spawn) -> WorkerRow:
    engine = call.engine
    worker, _ = await _create(call, params)
    with contextlib.suppress(Refusal):  # the worker exists, and the caller must get its id
        with call.for_at_most(_START_WAIT):
            while _is_starting(call, engine.current(worker)):
                await call.until(engine.activity, worker.id)
    row = results.row(call, worker)
    if worker.outcome and row.pid is None and not worker.fan:
        return row
    # The row as it was at the spawn, so that a retry gives the same answer.
    return structs.replace(
        row,
        state=row.state if isinstance(row.state, Queued) else Running(),
        elapsed=0.0,
        waited=0.0,
        claimed=False,
        observed=bool(params.discard),
        discarded=bool(params.discard),
        ready=False,
        killed=False,
        cwd=None,
        shell_warning=None,
        **dict.fromkeys(("left", "settled", "retention_left", "usage", "progress", "terminal")),
    )


def _is_starting(call: Call, worker: Worker) -> bool:
    """Whether the worker's pid will soon be known. A waiting one may start in this commit."""
    if isinstance(worker.state, Waiting):
        return worker.id in call.engine.registry.changes.workers
    link = call.engine.keepers.link_of(worker)
    return worker.has_body_processes and worker.pid is None and not (link and link.awaits_imports)


@handles("run")
async def run(call: Call, params: p.Run) -> Result:
    worker, taken = await _create(call, params)
    if len(call.service.calls) == call.peer.unanswered == 1:
        call.engine.flush()  # no other call could share the commit, so the command can start now
    return await collect(call, worker, params, taken)


@handles("par.add")
async def add_to_par(call: Call, params: p.ParAdd) -> None:
    par = call.engine.find_worker(params.id, params.session)
    if not call.recall(par.key_scope):
        with call.engine as registry:
            spawning.add_to_par(registry, par, params)
        call.record()


@handles("gather.open")
async def open_gather(call: Call, params: p.GatherOpen) -> object:
    spawning.check_title(params.title, call.engine.limits)
    owner = _owner(call, params)
    if earlier := _recall(call, params, owner):
        return rows.gather_row(earlier[0])
    tether, session = tether_to(params.tether), session_for(call, params, owner)
    with call.engine as registry:
        gather = spawning.open_gather(registry, session, owner, params, tether)
    call.record(gather)
    return rows.gather_row(gather)


@handles("detach")
async def detach(call: Call, params: p.Detach) -> object:
    engine = call.engine
    spawning.check_title(params.title, engine.limits)
    opened = session_for(call, params, None)
    session, restored = opened.session, None
    given = process_env.of_call(engine.registry, session, None, params, engine.env)
    env = process_env.over(given, process_env.over(session.env, engine.env))
    if params.shell and (state := opened.shells.get(params.shell)):
        env, restored = shells.environment(state, shells.call_of(params.shell, params), env)

    async def start() -> Detached:
        command = command_spec(engine.home, params.body, env, shell=restored)
        return Detached(await forks.detach(call.service.detacher, command), params.title)

    return await call.once(session.key_scope, start)


async def _create(call: Call, params: p.Spawn) -> tuple[Worker, bool]:
    """The worker, new or from an earlier try, and whether that try was given its result."""
    engine = call.engine
    if params.service and params.service.pattern is not None:
        await readiness.check_pattern(params.service.pattern)
        call.check()
    owner = _owner(call, params)
    spawning.check_spawn(params, owner, engine.limits)
    if earlier := _recall(call, params, owner):
        return earlier
    if params.shell:
        check_bash()
    engine.keepers.launcher.check(params.resources)
    after = [_dependency(call, number) for number in params.after or ()]
    tether, session = tether_to(params.tether), session_for(call, params, owner)
    engine.check_disk()
    with engine as registry:
        worker = spawning.spawn(registry, session, owner, params, engine.env, after, tether)
    call.record(worker)
    return worker, False


def _dependency(call: Call, number: int) -> Worker:
    try:
        return call.engine.find_worker(number)
    except Refusal as refusal:
        cause = f"`after` cannot be met: {refusal.data['cause']}"
        raise type(refusal)(cause, "list_workers") from None


def _owner(call: Call, params: p.Spawn | p.GatherOpen) -> Worker | None:
    if params.owner is None:
        return None
    return call.engine.current(call.engine.find(params.owner, params.session))


def _recall(call: Call, params: p.Keyed, owner: Worker | None) -> tuple[Worker, bool] | None:
    if params.key is None:
        return None
    engine, name, earlier = call.engine, params.session or p.DEFAULT_SESSION, None
    if owner:
        earlier = call.recall(owner.key_scope)
    elif name == p.DEFAULT_SESSION:
        earlier = call.recall(key_scope(name, 0))
    elif opened := engine.registry.sessions.get(name):
        earlier = call.recall(opened.session.key_scope)
    else:  # the session may have closed between a spawn and the retry of its lost answer
        engine.flush()
        if closed := engine.journal.session(name):
            with contextlib.suppress(Conflict):
                earlier = call.recall(closed[0].key_scope)
    return (engine.find(earlier.ids[0]), earlier.taken) if earlier else None


def session_for(call: Call, params: p.Keyed, owner: Worker | None) -> OpenSession:
    registry = call.engine.registry
    name = owner.session if owner else params.session or p.DEFAULT_SESSION
    if opened := registry.session_of(owner) if owner else registry.sessions.get(name):
        return opened
    if name == p.DEFAULT_SESSION and owner is None:
        with call.engine:
            return sessions.open_session(registry, name)
    call.engine.flush()
    if owner or call.engine.journal.session(name):
        raise OwnerClosed(f"session {name} has closed", "open_session")
    return registry.session(name)
