"""The methods on sessions, on a connection, and on the engine itself."""

import functools
import os

import msgspec
from msgspec import structs

from brood_common.home import pid_namespace
from brood_engine import restart
from brood_engine.core import places, rows, sessions, waits
from brood_engine.core.model import ProcessEnv
from brood_engine.rpc.call import Call
from brood_engine.rpc.handlers import handles
from brood_engine.upkeep.tethers import tether_to
from brood_protocol import PROTOCOL, __version__, openrpc
from brood_protocol import params as p
from brood_protocol.data import EngineInfo, SessionReport, SessionRow
from brood_protocol.errors import Conflict, OwnerClosed
from brood_protocol.events import Subscribed


@handles("session.open")
async def open_session(call: Call, params: p.SessionOpen) -> object:
    engine = call.engine
    if (earlier := call.recall(f"session {params.session or ''}")) and earlier.answer:
        return msgspec.Raw(earlier.answer)
    name = params.session or f"s-{os.urandom(6).hex()}"
    if (roll := engine.registry.rolls.get(name)) and roll.session.closing:
        raise OwnerClosed(f"session {name} is closing; session.close waits for that to finish")
    tether = tether_to(params.tether)
    with engine as registry:
        roll = sessions.open_session(registry, name)
        session = roll.session
        session.tether = tether or session.tether
        if params.policy:
            given = {k: v for k, v in structs.asdict(params.policy).items() if v is not None}
            session.policy = structs.replace(session.policy, **given)
        if places.asks_for_place(params):
            for node in roll.seats.values():
                places.pin(registry, node, engine.env)
            asked = places.asked_for(params, places.over(session.place, engine.env))
            session.place = places.over(asked, session.place or ProcessEnv())
        sessions.changed(registry, session)
    call.record(answer=(row := rows.session_row(roll)))
    return row


@handles("session.close")
async def close_session(call: Call, params: p.SessionClose) -> object:
    engine, name = call.engine, params.session or p.DEFAULT_SESSION
    earlier = call.recall(f"session {name}")
    if earlier and earlier.answer:
        return msgspec.Raw(earlier.answer)
    if name == p.DEFAULT_SESSION and name not in engine.registry.rolls:
        call.record(answer=(nothing := SessionReport([], [])))
        return nothing
    roll = engine.registry.roll(name)
    if call.receipt and not earlier:
        roll.session.closers.append(call.receipt)
        call.record()
    return await call.wait(waits.CloseSession(engine.registry, roll, params.running == "wait"))


@handles("sessions")
async def list_sessions(call: Call, params: p.Params) -> list[SessionRow]:
    return [rows.session_row(roll) for _, roll in sorted(call.engine.registry.rolls.items())]


@handles("subscribe")
async def subscribe(call: Call, params: p.Subscribe) -> Subscribed:
    feed, name = call.service.feed, params.session or p.DEFAULT_SESSION
    call.engine.flush()
    after = call.engine.registry.last_seq if params.after is None else params.after
    cursor, gap = feed.start(name, after)
    call.after_reply = call.peer.subscribe(name, cursor)
    return Subscribed(cursor, gap)


@handles("rpc.cancel")
async def withdraw(call: Call, params: p.RpcCancel) -> None:
    call.peer.withdraw(params.request, call)


@handles("rpc.discover")
async def discover(call: Call, params: p.Params) -> msgspec.Raw:
    return _document()


@functools.cache
def _document() -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(openrpc.document()))


@handles("engine.info")
async def describe_engine(call: Call, params: p.Params) -> EngineInfo:
    engine, service = call.engine, call.service
    return EngineInfo(
        version=__version__,
        protocol=PROTOCOL,
        pid=os.getpid(),
        pid_namespace=_pid_namespace(),
        home=os.fsencode(engine.home).decode(errors="replace"),
        started=service.started,
        sessions=len(engine.registry.rolls),
        live=len(engine.registry.seats),
        waits=sum(other.is_blocked for other in service.calls),
        output_bytes=engine.outputs.used,
        limits=structs.asdict(engine.limits),
        url=service.state_dir.url,
    )


_pid_namespace = functools.cache(pid_namespace)


@handles("engine.restart", "engine.stop")
async def leave(call: Call, params: p.EngineRestart) -> None:
    if call.recall("engine"):
        return
    stop = isinstance(params, p.EngineStop)
    if isinstance(params, p.EngineStop) and params.if_idle and call.engine.registry.seats:
        raise Conflict(
            f"{len(call.engine.registry.seats)} workers are running; "
            "await or cancel them first, or stop them too with: brood stop --force"
        )
    if not stop and (problem := await restart.check_install(call.service.state_dir)):
        raise Conflict(problem)
    call.record(answer=None)
    call.engine.flush()
    call.void = None  # a full disk must not keep an engine from going
    call.service.leave(restart=not stop)
