"""The methods that wait for workers, claim them or end them."""

import asyncio

import msgspec

from brood_engine.core import rows, transitions, waits
from brood_engine.core.model import Node
from brood_engine.methods import results
from brood_engine.rpc.call import Call
from brood_engine.rpc.handlers import handles
from brood_protocol import params as p
from brood_protocol.data import Ok, Result
from brood_protocol.errors import Timeout, UnknownWorker


@handles("await")
async def await_one(call: Call, params: p.Await) -> Result:
    node = call.engine.registry.find_worker(params.id, params.session)
    return await collect(call, node, params, taken=call.recall(node.serial) is not None)


async def collect(call: Call, node: Node, params: p.Await | p.Run, taken: bool) -> Result:
    """Wait for one worker's result, unless an earlier try has `taken` it."""
    engine = call.engine
    call.limit(params.timeout)
    with engine.outputs.reading([node.id]):
        try:
            if not taken:
                keep = bool(params.keep)
                await call.wait(waits.Await(engine.registry, [node], keep, call.receipt))
        except Timeout as timeout:
            if call.peer.gone:
                raise
            sample = await results.sample(call, node, params)
            raise Timeout(timeout.message, sample=sample) from None
        result = await results.result(call, node, params)
    results.raise_if_failed(result)
    return result


@handles("await_all")
async def await_all(call: Call, params: p.AwaitAll) -> list[Result]:
    engine, nodes = call.engine, _find_all(call, params)
    call.limit(params.timeout)
    with engine.outputs.reading(params.ids):
        if nodes and not call.recall(nodes[0].serial):
            await call.wait(waits.Await(engine.registry, nodes, bool(params.keep), call.receipt))
        found = await results.results(call, nodes, params)
    for result in found:
        results.raise_if_failed(result, results=found)
    return found


@handles("race")
async def race(call: Call, params: p.Race) -> Result:
    engine, nodes = call.engine, _find_all(call, params)
    with engine.outputs.reading(params.ids):
        if earlier := call.recall(nodes[0].serial):
            nodes = [engine.registry.find(number) for number in earlier.ids]
        else:
            nodes = await _run_race(call, waits.Race(engine.registry, nodes, call.receipt), params)
        call.ignore_timeouts()
        await call.wait(waits.Death(engine.registry, nodes))
        result = await results.result(call, nodes[0], params, nodes[1:])
    results.raise_if_failed(result)
    return result


async def _run_race(call: Call, contest: waits.Race, params: p.Race) -> list[Node]:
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
    nodes = _find_all(call, params)
    call.limit(params.timeout)
    return await call.wait(waits.FirstSettled(call.engine.registry, nodes))


@handles("cancel")
async def cancel(call: Call, params: p.Cancel) -> object:
    engine = call.engine
    node = engine.registry.find_worker(params.id, params.session)
    earlier = call.recall(node.serial)
    if earlier and earlier.answer:
        return msgspec.Raw(earlier.answer)
    if not earlier:
        with engine as registry:
            transitions.cancel(registry, node, bool(params.keep))
        call.record()
    if not params.keep if params.wait is None else params.wait:
        await call.wait(waits.Death(engine.registry, [node]))
    row = rows.worker_row(node, engine.clock.now())
    call.record(answer=row)
    return row


@handles("discard")
async def discard(call: Call, params: p.Touch) -> object:
    node = call.engine.registry.find_worker(params.id, params.session)
    if (earlier := call.recall(node.serial)) and earlier.answer:
        return msgspec.Raw(earlier.answer)
    with call.engine as registry:
        transitions.discard(registry, node)
    row = rows.worker_row(node, registry.now)
    call.record(answer=row)
    return row


@handles("gather.close")
async def close_gather(call: Call, params: p.GatherClose) -> list[Result]:
    engine = call.engine
    gather = engine.registry.find(params.id, params.session)
    if gather.kind != "gather":
        raise UnknownWorker(f"{gather.id} is a worker, not a gather; gathers lists those")
    earlier = call.recall(gather.serial)
    call.limit(params.timeout)
    if params.halt:
        with engine as registry:
            transitions.cancel(registry, gather)
        call.record()
        await call.wait(waits.Death(engine.registry, [gather]))
        return []
    with engine.outputs.reading([gather.id]):
        if not earlier:
            await call.wait(waits.CloseGather(engine.registry, gather, call.receipt))
        await engine.committed()
        found = await results.results(call, await _joined_by(call, gather), params)
        if not isinstance(gather.outcome, Ok):
            for result in found:
                if result.id == gather.culprit and not gather.verdict:
                    results.raise_if_failed(result, results=found)
            own = await results.result(call, gather, params)
            results.raise_if_failed(own, "gather", results=found)
    return found


async def _joined_by(call: Call, gather: Node) -> list[Node]:
    joined = []
    for count, number in enumerate(call.engine.journal.child_ids(gather.id), 1):
        if (child := call.engine.registry.find(number)).joined:
            joined.append(child)
        if not count % 256:
            await asyncio.sleep(0)
    return joined


def _find_all(call: Call, params: p.AwaitAll | p.Race | p.FirstSettled) -> list[Node]:
    registry = call.engine.registry
    found = {number: registry.find_worker(number, params.session) for number in {*params.ids}}
    return [found[number] for number in params.ids]
