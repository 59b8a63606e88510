"""`wait_for`: until a worker prints something, listens on a port, answers HTTP or falls silent."""

import asyncio
import contextlib

from brood_engine.core.worker import Worker
from brood_engine.methods import results
from brood_engine.readiness import Probe
from brood_engine.rpc.call import Call
from brood_engine.rpc.handlers import handles
from brood_protocol import params as p
from brood_protocol.data import Match
from brood_protocol.endings import describe
from brood_protocol.errors import Conflict, Timeout

_FIRST_LOOK = 1.0  # so that even a short timeout finds what was there before the call


@handles("wait_for")
async def wait_for(call: Call, params: p.WaitFor) -> Match:
    engine = call.engine
    worker = engine.find_worker(params.id, params.session)
    engine.check_stored(worker)
    call.limit(params.timeout)
    probe = Probe(engine, engine.keepers, worker)
    with engine.outputs.reading([worker.id]):
        task = asyncio.create_task(_check(call, worker, probe, params))
        try:
            return await call.follow(task)
        except Timeout as timeout:
            if call.peer.gone:
                raise
            await _until_first_look(probe, task)
            if task.done():
                return task.result()
            if params.port is None and params.http is None:
                raise
            ports = sorted({port for port, _, _ in await probe.listeners()})
            where = ", ".join(map(str, ports)) or "no port"
            raise Timeout(
                f"worker {worker.id} listens on {where}; {timeout.message}", ports=ports
            ) from None
        finally:
            _drop(task)


async def _until_first_look(probe: Probe, task: asyncio.Task[Match]) -> None:
    task.add_done_callback(lambda _: probe.has_looked.set())
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(probe.has_looked.wait(), _FIRST_LOOK)


def _drop(task: asyncio.Task[Match] | asyncio.Task[Match | None]) -> None:
    """Cancel a task. If it has ended, fetch its exception, so that asyncio does not log it."""
    if not task.cancel() and not task.cancelled():
        task.exception()


async def _check(call: Call, worker: Worker, probe: Probe, params: p.WaitFor) -> Match:
    if params.pattern is not None:
        check, what = probe.pattern(params.pattern, params.offset), "a match"
    elif params.idle is not None:
        check, what = probe.silence(params.idle), "falling silent"
    else:
        check = probe.port(params.port or 0, params.http)
        what = (
            f"answering {params.http}" if params.http else f"listening on {params.port or 'a port'}"
        )
    tasks = [asyncio.create_task(check)]
    try:
        if params.fail_on is not None:
            other = Probe(call.engine, call.engine.keepers, worker)
            tasks.append(asyncio.create_task(other.pattern(params.fail_on, params.offset)))
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            # If both are in the output already, the failure must not be missed for being slower.
            tasks[1].add_done_callback(lambda _: other.has_looked.set())
            await other.has_looked.wait()
            if tasks[1].done() and (bad := tasks[1].result()):
                ended = f"worker {worker.id} printed {bad.match!r:.200} before {what}"
                sample = await results.sample(call, worker, p.Poll(id=worker.id))
                raise Conflict(ended, match=bad.match, sample=sample)
        if found := await tasks[0]:
            return found
    finally:
        for task in tasks:
            _drop(task)
    assert worker.outcome
    ended = f"{describe(worker.id, worker.title, worker.outcome)} before {what}"
    sample = await results.sample(call, worker, p.Poll(id=worker.id))
    raise Conflict(ended, "await_result", sample=sample)
