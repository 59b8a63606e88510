"""`stats`: what live workers use. It only looks (I2), and nothing is measured until it is asked."""

import asyncio
from collections.abc import Iterable
from typing import TypeVar

from brood_engine.core.model import round_seconds
from brood_engine.core.worker import Waiting, Worker
from brood_engine.engine import Engine
from brood_engine.keepers.link import Link
from brood_engine.methods.inspect import chosen_sessions
from brood_engine.rpc.call import Call
from brood_engine.rpc.handlers import handles
from brood_keeper.platform.usage import Measurement
from brood_protocol import params as p
from brood_protocol.data import Stats

N = TypeVar("N", int, float)

_AT_A_TIME = 256


@handles("stats")
async def stats(call: Call, params: p.Measure) -> list[Stats]:
    engine = call.engine
    if params.ids is None:
        live = (w for session in chosen_sessions(call, params) for w in session.live.values())
        chosen = [w for w in live if w.kind != "gather" and (w.has_started or w.processes)]
    else:
        session = None if params.session == p.ALL_SESSIONS else params.session
        chosen = [engine.find_worker(number, session) for number in set(params.ids)]
    chosen.sort(key=lambda worker: worker.id)
    totals = _Totals(engine)
    await totals.measure(chosen)
    return [totals.of(worker) for worker in chosen if worker.is_live]


class _Totals:
    """Each keeper is measured once, however many of the chosen workers are above it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._measured: dict[Link, Measurement | None] = {}
        self._totals: dict[int, Stats] = {}

    async def measure(self, chosen: list[Worker]) -> None:
        tree, seen, asked = list(chosen), set(), {}
        for worker in tree:
            if worker.id in seen:
                continue
            seen.add(worker.id)
            tree += (c for c in self._engine.registry.children_of(worker) if c.is_live)
            if (link := self._link(worker)) and link not in asked:
                asked[link] = asyncio.ensure_future(_measure(link))
            if not len(seen) % _AT_A_TIME:
                await asyncio.sleep(0)
        for link, answer in asked.items():
            self._measured[link] = await answer

    def of(self, worker: Worker) -> Stats:
        if worker.id not in self._totals:
            children = self._engine.registry.children_of(worker)
            parts = [self._own(worker), *(self.of(c) for c in children if c.is_live or c.usage)]
            cpu, lists = _sum(part.cpu for part in parts), [part.ports for part in parts]
            self._totals[worker.id] = Stats(
                worker.id,
                cpu and round_seconds(cpu),
                _sum(part.memory for part in parts),
                _sum(part.processes for part in parts),
                None if None in lists else sorted({port for one in lists for port in one or ()}),
            )
        return self._totals[worker.id]

    def _own(self, worker: Worker) -> Stats:
        """The usage of the worker's own processes, and of the children that it has joined."""
        counted, link = worker.usage.cpu if worker.usage else 0.0, self._link(worker)
        if link not in self._measured:  # it has no keeper, or had none when the call came
            return Stats(worker.id, counted, 0, 0, [])
        found, report = self._measured[link], link.report
        if found is None:
            return Stats(worker.id, None, None, None, None)
        cpu = None
        if found.cpu is not None and report and report.earlier_cpu is not None:
            reported = report.usage[0] if report.usage else 0  # and so is part of `counted`
            cpu = counted + max(0, found.cpu - report.earlier_cpu - reported)
        return Stats(worker.id, cpu, found.memory, found.processes, found.ports)

    def _link(self, worker: Worker) -> Link | None:
        return None if isinstance(worker.state, Waiting) else self._engine.keepers.link_of(worker)


async def _measure(link: Link) -> Measurement | None:
    if link.report is None:
        await link.ask("look")
    return await link.measure()


def _sum(values: Iterable[N | None]) -> N | None:
    """None if any part is unknown."""
    parts = list(values)
    return None if None in parts else sum(part for part in parts if part is not None)
