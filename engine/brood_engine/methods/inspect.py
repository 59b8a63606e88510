"""The methods that only look (I2)."""

import asyncio

import msgspec

from brood_engine.core import rows
from brood_engine.core.model import Node
from brood_engine.core.registry import Roll
from brood_engine.core.waits import unclaimable
from brood_engine.methods import results
from brood_engine.output import views
from brood_engine.rpc.call import Call
from brood_engine.rpc.handlers import handles
from brood_protocol import params as p
from brood_protocol.data import Chunk, Err, GatherRow, Ok, Sample, WorkerRow
from brood_protocol.events import EventPage

_ROWS_AT_A_TIME = 256
_JUST_NOW = 0.002


@handles("poll")
async def poll(call: Call, params: p.Poll) -> Sample:
    node = _find_claimable(call, params)
    sample = await results.sample(call, node, params)
    await _raise_unless_data(call, node, params)
    return sample


@handles("is_done")
async def is_done(call: Call, params: p.Look) -> bool:
    node = _find_claimable(call, params)
    await _raise_unless_data(call, node, p.Poll(id=node.id))
    return node.outcome is not None


def _find_claimable(call: Call, params: p.Look) -> Node:
    node = call.engine.registry.find_worker(params.id, params.session)
    if refusal := unclaimable(node):
        raise refusal
    return node


async def _raise_unless_data(call: Call, node: Node, view: p.Poll) -> None:
    if node.outcome and not isinstance(node.outcome, Ok | Err):
        results.raise_if_failed(await results.result(call, node, view))


@handles("worker")
async def worker(call: Call, params: p.Look) -> WorkerRow:
    node = call.engine.registry.find_worker(params.id, params.session)
    if not (node.listed or node.claimed) and (refusal := unclaimable(node)):
        raise refusal
    return rows.worker_row(node, call.engine.clock.now())


@handles("workers")
async def workers(call: Call, params: p.Workers) -> object:
    engine, roll = call.engine, _roll(call, params)
    if roll is None:
        return []
    now = engine.clock.now()
    held = [n for n in roll.nodes.values() if n.kind != "gather" and n.listed]
    if not params.all and len(held) <= 8 * _ROWS_AT_A_TIME:
        return [rows.worker_row(node, now) for node in held]
    # A long listing is made in steps, between which other calls are served.
    encoded: dict[int, bytes] = {}
    engine.flush()
    steps = (held[at : at + _ROWS_AT_A_TIME] for at in range(0, len(held), _ROWS_AT_A_TIME))
    past = engine.journal.past_nodes(roll.session.serial, _ROWS_AT_A_TIME) if params.all else ()
    for source in (steps, past):
        for nodes in source:
            for node in nodes:
                if node.kind != "gather" and (node.listed or node.claimed):
                    encoded[node.id] = msgspec.json.encode(rows.worker_row(node, now))
            await asyncio.sleep(0)
            call.check()
    listing = bytearray(b"[")
    for count, number in enumerate(sorted(encoded), 1):
        listing += b"," if count > 1 else b""
        listing += encoded.pop(number)
        if not count % (8 * _ROWS_AT_A_TIME):
            await asyncio.sleep(0)
    listing += b"]"
    return msgspec.Raw(listing)


@handles("gathers")
async def gathers(call: Call, params: p.InSession) -> list[GatherRow]:
    roll, registry = _roll(call, params), call.engine.registry
    nodes = (registry.nodes[number] for number in sorted(registry.gathers))
    return [rows.gather_row(node) for node in nodes if registry.roll_of(node) is roll]


def _roll(call: Call, params: p.InSession) -> Roll | None:
    """None for the default session while nothing has opened it."""
    name, registry = params.session or p.DEFAULT_SESSION, call.engine.registry
    return registry.rolls.get(name) if name == p.DEFAULT_SESSION else registry.roll(name)


@handles("read")
async def read(call: Call, params: p.Read) -> Chunk:
    engine, stream, offset = call.engine, params.stream or "stdout", params.offset or 0
    node = engine.registry.find_worker(params.id, params.session)
    results.check_stored(node)

    async def look() -> Chunk:
        size = node.stored(stream).size
        limit = call.allow(
            params.limit, min(size, -offset) if offset < 0 else max(size - offset, 0)
        )
        return await views.chunk(engine.outputs, node, stream, offset, limit, params.encoding)

    with engine.outputs.reading([node.id]):
        # One who waits for more will call again, and is better served by what has just come.
        await engine.keepers.refresh(node, slack=_JUST_NOW if params.timeout else 0)
        chunk = await look()
        if params.timeout:
            offset = chunk.next if offset < 0 and not chunk.data else offset
            with call.for_at_most(params.timeout):
                while not (chunk.data or chunk.eof or chunk.next > offset or params.limit == 0):
                    await call.until_activity(node)
                    chunk = await look()
    return chunk


@handles("events")
async def events(call: Call, params: p.Events) -> EventPage:
    feed, name = call.service.feed, params.session or p.DEFAULT_SESSION
    call.engine.flush()
    page = feed.page(name, params.after or 0)
    if params.timeout:
        with call.for_at_most(params.timeout):
            while not (page.events or page.gap):
                await call.until(feed.news, name)
                page = feed.page(name, page.next)
    return page
