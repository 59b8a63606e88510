"""The methods on sessions and pools."""

import os

import msgspec

from brood_engine.core import pools, rows, sessions, waits
from brood_engine.rpc.call import Call
from brood_engine.rpc.handlers import handles
from brood_engine.upkeep.tethers import tether_to
from brood_protocol import params as p
from brood_protocol.data import PoolRow, SessionReport, SessionRow


@handles("session.open")
async def open_session(call: Call, params: p.SessionOpen) -> object:
    if (earlier := call.recall(f"session {params.session or ''}")) and earlier.answer:
        return msgspec.Raw(earlier.answer)
    name, tether = params.session or f"s-{os.urandom(6).hex()}", tether_to(params.tether)
    with call.engine as registry:
        opened = sessions.open_with(registry, name, params, tether, call.engine.env)
    call.record(answer=(row := rows.session_row(opened)))
    return row


@handles("session.close")
async def close_session(call: Call, params: p.SessionClose) -> object:
    registry, name = call.engine.registry, params.session or p.DEFAULT_SESSION
    earlier = call.recall(f"session {name}")
    if earlier and earlier.answer:
        return msgspec.Raw(earlier.answer)
    if name == p.DEFAULT_SESSION and name not in registry.sessions:
        call.record(answer=(nothing := SessionReport([], [])))
        return nothing
    record, wait = None if earlier else call.blank_record, params.running == "wait"
    return await call.wait(waits.CloseSession(registry, registry.session(name), wait, record))


@handles("sessions")
async def list_sessions(call: Call, params: p.Params) -> list[SessionRow]:
    return [rows.session_row(opened) for _, opened in sorted(call.engine.registry.sessions.items())]


@handles("pool.set")
async def set_pool(call: Call, params: p.PoolSet) -> PoolRow:
    if not call.recall("pools"):
        with call.engine as registry:
            pools.set_jobs(registry, params.pool, params.jobs)
        call.record()
        await call.engine.committed()  # which starts what now has room
    return rows.pool_rows(call.engine.registry).get(params.pool) or PoolRow(params.pool, 0, 0, 0)


@handles("pools")
async def list_pools(call: Call, params: p.Params) -> list[PoolRow]:
    return list(rows.pool_rows(call.engine.registry).values())
