"""The methods that start things: spawn, watch, run, detach and gather.open."""

import contextlib

from msgspec import structs

from brood_engine.core import births, places, rows, sessions
from brood_engine.core.model import Node, ProcessEnv
from brood_engine.core.registry import Roll
from brood_engine.keepers import forks
from brood_engine.keepers.launch import command_spec
from brood_engine.methods.wait import collect
from brood_engine.rpc.call import Call
from brood_engine.rpc.handlers import handles
from brood_engine.upkeep.tethers import tether_to
from brood_protocol import params as p
from brood_protocol.data import Detached, Queued, Result, Running, WorkerRow
from brood_protocol.errors import Conflict, OwnerClosed, Refusal


@handles("spawn", "watch")
async def spawn(call: Call, params: p.Spawn) -> WorkerRow:
    node, _ = _bear(call, params)
    with contextlib.suppress(Refusal):  # it is born, and the caller must hear that
        while node.busy and node.pid is None and not node.queued:
            await call.until(call.engine.activity, node.id)
    row = rows.worker_row(node, call.engine.clock.now())
    if node.kind == "process" and node.pid is None:
        return row
    # The row as it was at the birth, so that a retry gives the same answer.
    return structs.replace(
        row,
        state=Queued() if node.queued else Running(),
        elapsed=0.0,
        claimed=False,
        observed=bool(params.discard),
        discarded=bool(params.discard),
        **dict.fromkeys(("left", "settled", "retention_left", "usage", "progress")),
    )


@handles("run")
async def run(call: Call, params: p.Run) -> Result:
    node, taken = _bear(call, params)
    return await collect(call, node, params, taken)


@handles("gather.open")
async def open_gather(call: Call, params: p.GatherOpen) -> object:
    engine = call.engine
    births.check_title(params.title, engine.limits)
    owner = _owner(call, params)
    if earlier := _recall(call, params, owner):
        return rows.gather_row(earlier[0])
    tether = tether_to(params.tether)
    with engine as registry:
        node = births.open_gather(registry, _roll(call, params, owner), owner, params, tether)
    call.record(node)
    return rows.gather_row(node)


@handles("detach")
async def detach(call: Call, params: p.Detach) -> object:
    engine = call.engine
    births.check_title(params.title, engine.limits)
    roll = _roll(call, params, None)
    inherited = places.place_of(engine.registry, roll.session, None, engine.env)
    place = places.over(_place(call, roll, None, params), inherited)

    async def start() -> Detached:
        command = command_spec(engine.home, params.body, place)
        pid = await forks.detach(call.service.detacher, command)
        return Detached(pid, params.title)

    return await call.once(roll.session.serial, start)


def _bear(call: Call, params: p.Spawn) -> tuple[Node, bool]:
    """The worker, new or from an earlier try, and whether that try was given its result."""
    engine = call.engine
    owner = _owner(call, params)
    births.check_spawn(params, owner, engine.limits)
    if earlier := _recall(call, params, owner):
        return earlier
    engine.keepers.launcher.check(params.resources)
    roll = _roll(call, params, owner)
    with engine as registry:
        node = births.spawn(registry, roll, owner, params, _place(call, roll, owner, params))
        if node.fan:  # it may still be starting bodies under another engine
            places.pin(registry, node, engine.env)
    call.record(node)
    return node, False


def _owner(call: Call, params: p.Spawn | p.GatherOpen) -> Node | None:
    if params.owner is None:
        return None
    return call.engine.registry.find(params.owner, params.session)


def _recall(call: Call, params: p.Keyed, owner: Node | None) -> tuple[Node, bool] | None:
    if params.key is None:
        return None
    name, earlier = params.session or p.DEFAULT_SESSION, None
    if owner is None and name not in call.engine.registry.rolls:
        # The session may have closed between a birth and the retry of its lost answer.
        call.engine.flush()
        if closed := call.engine.journal.session(name):
            with contextlib.suppress(Conflict):
                earlier = call.recall(closed[0].serial)
    if earlier is None:
        earlier = call.recall(owner.serial if owner else _roll(call, params, None).session.serial)
    return (call.engine.registry.find(earlier.ids[0]), earlier.taken) if earlier else None


def _roll(call: Call, params: p.Keyed, owner: Node | None) -> Roll:
    registry = call.engine.registry
    name = owner.session if owner else params.session or p.DEFAULT_SESSION
    if roll := registry.roll_of(owner) if owner else registry.rolls.get(name):
        return roll
    if name == p.DEFAULT_SESSION and owner is None:
        with call.engine:
            return sessions.open_session(registry, name)
    call.engine.flush()
    if owner or call.engine.journal.session(name):
        raise OwnerClosed(f"session {name} has closed; session.open starts it afresh")
    return registry.roll(name)


def _place(call: Call, roll: Roll, owner: Node | None, params: p.Start) -> ProcessEnv | None:
    """What the call gives of a place. The rest is looked up when the command starts."""
    registry, place = call.engine.registry, None
    if params.caller:
        in_worker = registry.worker_around(owner) is not None
        place = places.from_caller(params.caller, roll.session, in_worker)
    if not places.asks_for_place(params):
        return place
    inherited = places.place_of(registry, roll.session, owner, call.engine.env)
    asked = places.asked_for(params, places.over(place, inherited))
    return places.over(asked, place or ProcessEnv())
