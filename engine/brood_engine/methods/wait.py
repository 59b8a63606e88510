"""The methods that wait for workers, claim them or end them."""

import asyncio
import contextlib

import msgspec

from brood_engine.core import claims, transitions, waits
from brood_engine.core.worker import Worker
from brood_engine.methods import results
from brood_engine.rpc.call import Call
from brood_engine.rpc.handlers import handles
from brood_protocol import params as p
from brood_protocol.data import Ok, Result
from brood_protocol.errors import Expired, Timeout, UnknownWorker


@handles("await")
async def await_one(call: Call, params: p.Await) -> Result:
    worker = call.engine.find_worker(params.id, params.session)
    taken = call.recall(worker.key_scope) is not None
    return await collect(call, worker, params, taken, params.by)


async def collect(
    call: Call, worker: Worker, params: p.Await | p.Run, taken: bool, by: str | None = None
) -> Result:
    """Wait for one worker's result, unless an earlier try has `taken` it."""
    engine = call.engine
    if isinstance(params, p.Run):  # calling again with no key would run the command twice
        call.limit(params.timeout, f"await worker {worker.id}, which goes on")
    else:
        call.limit(params.timeout)
    with engine.outputs.reading([worker.id]):
        try:
            if not taken:
                await _wait(call, [worker], bool(params.keep), by)
        except Timeout as timeout:
            if call.peer.gone:
                raise
            sample = await results.sample(call, worker, params)
            raise Timeout(timeout.message, sample=sample) from None
        result = await results.result(call, worker, params)
    results.raise_if_failed(result)
    return result


async def _wait(call: Call, workers: list[Worker], keep: bool, by: str | None) -> None:
    """Wait for the workers and claim them. With `by`, the caller is an outsider and claims none."""
    if by:
        await call.wait(waits.Settlement(call.engine.registry, workers))
    else:
        await call.wait(waits.Await(call.engine.registry, workers, keep, call.blank_record))


@handles("await_all")
async def await_all(call: Call, params: p.AwaitAll) -> list[Result]:
    engine, workers = call.engine, _find_all(call, params)
    call.limit(params.timeout)
    with engine.outputs.reading(params.ids):
        if workers and not call.recall(workers[0].key_scope):
            await _wait(call, workers, bool(params.keep), params.by)
        found = await results.results(call, workers, params)
    for result in found:
        results.raise_if_failed(result, results=found)
    return found


@handles("race")
async def race(call: Call, params: p.Race) -> Result:
    engine, workers = call.engine, _find_all(call, params)
    with engine.outputs.reading(params.ids):
        if earlier := call.recall(workers[0].key_scope):
            workers = [engine.find(number) for number in earlier.ids]
        else:
            workers = await _run_race(
                call, waits.Race(engine.registry, workers, call.blank_record), params
            )
        call.ignore_timeouts()
        await call.wait(waits.Death(engine.registry, workers))
        result = await results.result(call, workers[0], params, workers[1:])
    results.raise_if_failed(result)
    return result


async def _run_race(call: Call, contest: waits.Race, params: p.Race) -> list[Worker]:
    def time_out() -> None:
        with call.engine:
            contest.time_out()

    call.limit(params.timeout)
    if params.deadline is None:
        return await call.wait(contest)
    timer = call.engine.loop.call_later(params.deadline, time_out)
    try:
        return await call.wait(contest)
    finally:
        timer.cancel()


@handles("first_settled")
async def first_settled(call: Call, params: p.FirstSettled) -> int:
    workers = [call.engine.find(number, params.session) for number in params.ids]
    call.limit(params.timeout)
    return await call.wait(waits.FirstSettled(call.engine.registry, workers))


@handles("cancel")
async def cancel(call: Call, params: p.Cancel) -> object:
    engine = call.engine
    worker = engine.find_worker(params.id, params.session)
    earlier = call.recall(worker.key_scope)
    if earlier and earlier.answer:
        return msgspec.Raw(earlier.answer)
    if not earlier:
        with engine as registry:
            transitions.cancel(registry, worker, bool(params.keep), params.by)
        call.record()
    if not params.keep if params.wait is None else params.wait:
        await call.wait(waits.Death(engine.registry, [worker]))
    row = results.row(call, worker)
    call.record(answer=row)
    return row


@handles("discard")
async def discard(call: Call, params: p.Touch) -> object:
    worker = call.engine.find_worker(params.id, params.session)
    if (earlier := call.recall(worker.key_scope)) and earlier.answer:
        return msgspec.Raw(earlier.answer)
    with call.engine as registry:
        claims.discard(registry, worker)
    row = results.row(call, worker)
    call.record(answer=row)
    return row


@handles("gather.close")
async def close_gather(call: Call, params: p.GatherClose) -> list[Result]:
    engine = call.engine
    gather = engine.find(params.id, params.session)
    if gather.kind != "gather":
        raise UnknownWorker(f"{gather.id} is a worker, not a gather", "list_gathers")
    earlier = call.recall(gather.key_scope)
    call.limit(params.timeout)
    if params.halt:
        with engine as registry:
            transitions.cancel(registry, gather)
        call.record()
        await call.wait(waits.Death(engine.registry, [gather]))
        culprit = engine.lookup(gather.culprit or 0)
        with contextlib.suppress(Expired):
            return (
                [await results.result(call, culprit, params)]
                if culprit and culprit.is_service
                else []
            )
        return []
    with engine.outputs.reading([gather.id]):
        if not earlier:
            await call.wait(waits.CloseGather(engine.registry, gather, call.blank_record))
        await engine.committed()
        found = await results.results(call, await _joined_by(call, gather), params)
        if not isinstance(gather.outcome, Ok):
            for result in found:
                if result.id == gather.culprit and not gather.stop:
                    results.raise_if_failed(result, results=found)
            own = await results.result(call, gather, params)
            results.raise_if_failed(own, "gather", results=found)
    return found


async def _joined_by(call: Call, gather: Worker) -> list[Worker]:
    joined: list[Worker] = []
    for page in call.engine.journal.children(gather.id):
        joined += (child for n, _, _ in page if (child := call.engine.find(n)).claim == "joined")
        await asyncio.sleep(0)
    return joined


def _find_all(call: Call, params: p.AwaitAll | p.Race) -> list[Worker]:
    found = {number: call.engine.find_worker(number, params.session) for number in {*params.ids}}
    return [found[number] for number in params.ids]
