"""Results and samples: a worker's output and ending, as the caller's view asks for them."""

import asyncio
from typing import Any, Protocol

import msgspec

from brood_engine.core import rows
from brood_engine.core.model import Node, is_failure
from brood_engine.output import views
from brood_engine.rpc.call import Call
from brood_protocol.data import Child, Output, Pending, Process, Result, Sample, Settled
from brood_protocol.endings import describe
from brood_protocol.errors import Expired, Failed
from brood_protocol.params import Encoding


class View(Protocol):
    @property
    def limit(self) -> int | None: ...

    @property
    def encoding(self) -> Encoding | None: ...


def check_stored(node: Node) -> None:
    if node.wiped:
        why = "expired unclaimed" if node.expired else "was claimed, and deleted to make room"
        raise Expired(f"the output of worker {node.id} {why}; run it again if you need it")


async def _streams(call: Call, node: Node, view: View) -> tuple[Output, Output]:
    limit = call.allow(view.limit, node.stdout.size, node.stderr.size)
    return (
        await views.output(call.engine.outputs, node, "stdout", limit, view.encoding),
        await views.output(call.engine.outputs, node, "stderr", limit, view.encoding),
    )


async def sample(call: Call, node: Node, view: View) -> Sample:
    engine = call.engine
    report = await engine.keepers.refresh(node, thorough=True)
    outcome, elapsed = node.outcome, rows.elapsed(node, engine.clock.now())
    with engine.outputs.reading([node.id]):
        streams = await _streams(call, node, view)
    if outcome:
        return Settled(node.id, elapsed, *streams, outcome)
    lingering = [Process(*process) for process in report.lingering] if report else None
    return Pending(node.id, elapsed, *streams, lingering or None)


async def result(
    call: Call,
    node: Node,
    view: View,
    losers: list[Node] | None = None,
) -> Result:
    assert node.outcome
    check_stored(node)
    children: Any = None
    if node.names:
        await call.engine.committed()
        children = msgspec.Raw(call.engine.journal.children_json(node.id))
    if losers:
        own = msgspec.json.decode(children, type=list[msgspec.Raw]) if children else []
        children = [*own, *(Child(n.id, n.title, n.outcome) for n in losers if n.outcome)]
    streams = await _streams(call, node, view)
    left = node.left or None
    return Result(
        node.id, node.title, node.elapsed, *streams, node.outcome, node.usage, left, children
    )


async def results(call: Call, nodes: list[Node], view: View) -> list[Result]:
    found = []
    for node in nodes:
        found.append(await result(call, node, view))
        if not len(found) % 64:
            await asyncio.sleep(0)
    return found


def raise_if_failed(result: Result, what: str = "worker", **more: list[Result]) -> None:
    if is_failure(result.outcome):
        raise Failed(describe(result.id, result.title, result.outcome, what), result=result, **more)
