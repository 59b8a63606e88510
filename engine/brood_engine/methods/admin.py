"""The methods on the engine itself."""

import functools
import os

import msgspec
from msgspec import structs

from brood_common.home import pid_namespace
from brood_engine import restart
from brood_engine.rpc.call import Call
from brood_engine.rpc.handlers import handles
from brood_protocol import PROTOCOL, __version__, openrpc
from brood_protocol import params as p
from brood_protocol.data import EngineInfo
from brood_protocol.errors import Conflict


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
        sessions=len(engine.registry.sessions),
        live=len(engine.registry.running),
        waits=sum(other.is_blocked for other in service.calls),
        output_bytes=engine.registry.disk_used,
        limits=structs.asdict(engine.limits),
        url=service.state_dir.url,
        queued=len(engine.registry.queued),
    )


_pid_namespace = functools.cache(pid_namespace)


@handles("engine.restart", "engine.stop")
async def shut_down(call: Call, params: p.EngineRestart) -> None:
    if call.recall("engine"):
        return
    stop = isinstance(params, p.EngineStop)
    running, queued = len(call.engine.registry.running), len(call.engine.registry.queued)
    if isinstance(params, p.EngineStop) and params.if_idle and (running or queued):
        more = f", and {queued} are queued" if queued else ""
        raise Conflict(f"{running} workers are running{more}", "force_stop")
    if not stop and (problem := await restart.check_install(call.service.state_dir)):
        raise Conflict(problem)
    call.record(answer=None)
    call.engine.flush()
    call.rollback_error = None  # a full disk must not keep an engine from stopping
    call.service.keep_queued &= not stop
    call.service.shut_down(restart=not stop)
