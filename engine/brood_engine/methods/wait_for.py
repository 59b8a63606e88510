"""`wait_for`: until a worker prints something, listens on a port, or falls silent."""

import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from brood_engine.core.model import Node
from brood_engine.core.registry import Registry
from brood_engine.methods import results
from brood_engine.notifier import Notifier
from brood_engine.output.search import WINDOW, Search, compile_pattern
from brood_engine.output.views import just_before
from brood_engine.rpc.call import Call
from brood_engine.rpc.handlers import handles
from brood_protocol import params as p
from brood_protocol.data import STREAMS, Match, Stream
from brood_protocol.endings import describe
from brood_protocol.errors import Conflict

_BACKLOG_PATIENCE = 1.0  # so that a short timeout still finds what had been printed before the call
_FIRST_PORT_PAUSE, _LAST_PORT_PAUSE = 0.005, 0.1

# Not the loop's own pool, which runaway patterns could fill.
_searchers = ThreadPoolExecutor(32, "search")


@handles("wait_for")
async def wait_for(call: Call, params: p.WaitFor) -> Match:
    engine = call.engine
    node = engine.registry.find_worker(params.id, params.session)
    results.check_stored(node)
    call.limit(params.timeout)
    with engine.outputs.reading([node.id]):
        if params.pattern is not None:
            found, what = await _pattern(call, node, params.pattern, params.offset), "a match"
        elif params.port is not None:
            found, what = await _port(call, node, params.port), f"listening on {params.port}"
        else:
            found, what = await _silence(call, node, params.idle or 0), "falling silent"
        if found:
            return found
        assert node.outcome
        raise Conflict(
            f"{describe(node.id, node.title, node.outcome)} before {what}; "
            "`sample` has its output, and await gives its result",
            sample=await results.sample(call, node, p.Poll(id=node.id)),
        )


async def _pattern(call: Call, node: Node, source: str, offset: int | None) -> Match | None:
    engine, loop = call.engine, call.engine.loop
    pattern = await loop.run_in_executor(_searchers, compile_pattern, source)
    await engine.keepers.refresh(node)
    searches: dict[Stream, Search]
    if offset is None:
        searches = {stream: Search(pattern, 0) for stream in STREAMS}
    else:
        before = just_before(engine.outputs, node, "stdout", offset)
        searches = {"stdout": Search(pattern, offset, before)}
    patient_until = loop.time() + _BACKLOG_PATIENCE
    while True:
        # A window of each in turn, so that a flood on one stream does not hide the other.
        behind = [s for s, search in searches.items() if search.searched < node.stored(s).size]
        for stream in behind:
            if found := await _scan(call, node, stream, searches[stream]):
                return Match(found[1] if stream == "stdout" else node.stdout.size, found[0])
        if behind:
            if loop.time() > patient_until:
                call.check()
        elif node.outcome:
            return None
        else:
            await call.until_activity(node)


async def _scan(call: Call, node: Node, stream: Stream, search: Search) -> tuple[str, int] | None:
    engine, size = call.engine, node.stored(stream).size
    start, window = engine.outputs.read(node, stream, search.start, WINDOW)
    if start > search.start:
        search.skip_to(start)
    end = start + len(window)
    more = end < size and len(window) == WINDOW
    found = await engine.loop.run_in_executor(_searchers, search.scan, window, more)
    if not more and end < size:
        search.skip_to(end)  # the next read starts in a gap, and so passes over it
        await engine.keepers.refresh(node)  # a gap may be newer than the last report
    return found


async def _port(call: Call, node: Node, port: int) -> Match | None:
    """The kernel announces no `listen`, so this looks, more and more seldom."""
    engine, pause = call.engine, _FIRST_PORT_PAUSE
    while node.seated:  # what a settled worker left running is still its own
        began = engine.loop.time()
        for member in list(_with_descendants(engine.registry, node)):
            if (link := engine.keepers.link_of(member)) and await link.listens(port):
                await engine.keepers.refresh(node)
                return Match(node.stdout.size)
        await _sleep(call, max(pause, 4 * (engine.loop.time() - began)))
        pause = min(pause * 1.5, _LAST_PORT_PAUSE)
    return None


def _with_descendants(registry: Registry, node: Node) -> Iterator[Node]:
    yield node
    for child in registry.children_of(node):
        yield from _with_descendants(registry, child)


async def _silence(call: Call, node: Node, seconds: float) -> Match | None:
    """Counted from the call, so that the silence before a `write` is not taken for its answer."""
    engine = call.engine
    heard, quiet_at = -1, 0.0
    while True:
        await engine.keepers.refresh(node)
        size, now = node.stdout.size + node.stderr.size, engine.loop.time()
        if node.outcome:
            return None
        if size != heard:
            heard, quiet_at = size, now + seconds
        if now >= quiet_at:
            return Match(node.stdout.size)
        await _sleep(call, max(quiet_at - now, 0.001), woken_by=node)


async def _sleep(call: Call, seconds: float, woken_by: Node | None = None) -> None:
    """Unlike asyncio's, it ends when the call is interrupted."""
    engine, alarm = call.engine, Notifier[None]()
    ring = functools.partial(alarm.send, None)
    timer = engine.loop.call_later(seconds, ring)
    if woken_by:
        engine.keepers.arm(woken_by)
        engine.activity.listen(woken_by.id, ring)
    try:
        await call.until(alarm, None)
    finally:
        timer.cancel()
        if woken_by:
            engine.activity.forget(woken_by.id, ring)
