"""Work that waits: adding to a queue, a very long one, draining one, and searching the history."""

import functools
import time

from brood_common import process_limits

from brood._core.client import new_key
from contenders import PEERS, Pueue, TaskSpooler
from contenders.base import running
from contenders.engine import Brood, BroodOnHttp
from contenders.rpc import post, request, result_of
from processes import ENV, MIB, TRUE, resident
from results import Comparison, Target
from timing import expect, fan_out, medians, timed

_BATCH = 1000
_ENVIRON = "\0".join(map("=".join, ENV.items())).encode()
_CALLER = {"cwd": "/", "environ": _ENVIRON, "umask": 0o22, "limits": process_limits.current()}
"""What Brood's own clients send with a spawn, besides a key."""


async def _in_batches(engine, method, all_params):
    """Many calls, in JSON-RPC batches."""
    for start in range(0, len(all_params), _BATCH):
        calls = (request(method, each, n) for n, each in enumerate(all_params[start:][:_BATCH]))
        for reply in await post(engine.http, "/rpc", b"[%s]" % b",".join(calls)):
            result_of(reply)


async def queueing(scale):
    """Jobs added in a second, one after another, to a queue that is held up."""
    jobs = scale(500)  # task-spooler holds fewer than 1,000

    async def trial(kind):
        async with running(kind) as [contender]:
            await contender.hold_queue()
            seconds = await timed(fan_out, functools.partial(contender.enqueue, TRUE), jobs, 1)()
            expect(await contender.queued(), jobs)
        return jobs / seconds

    kinds = [BroodOnHttp, Brood, *(peer for peer in (TaskSpooler, Pueue) if peer in PEERS)]
    rates = await medians({kind.name: functools.partial(trial, kind) for kind in kinds}, scale(3))
    row = Comparison(f"Queue {jobs:,} jobs, one after another", "jobs/s", rates)
    return [row, *row.targets(TaskSpooler.name, 2), *row.targets(Pueue.name, 2)]


async def long_queue(scale):
    """The memory of 100,000 queued jobs, and the cost of the last against the first."""
    many, rounds, burst = scale(100_000), scale(20), 20
    job = {"pool": "held", "retries": 2, "time_limit": 300, "caller": _CALLER}
    async with running(Brood, Brood) as [long, short]:  # two, so that their samples can interleave
        await long.hold_queue()
        await short.hold_queue()
        commands = (f"pytest tests/test_{n}.py" for n in range(many - rounds * burst))
        await _in_batches(long, "spawn", [{"body": c, "key": new_key(), **job} for c in commands])
        trials = {each: timed(each.spawn, "pytest tests/last.py", **job) for each in (long, short)}
        times = await medians(trials, rounds, burst)
        expect(await long.queued(), many)
        memory, work = resident(long.pid), f"{many:,} queued jobs"
    return [
        Target(f"{work}: the engine's memory", "MiB", memory, "200 MiB", 200 * MIB, 1),
        Target(f"{work}: adding the last", "ms", times[long], "the first", times[short], 1.1),
    ]


async def pool_drain(scale):
    """2,000 jobs through a pool of 8, against a `par` of the same."""
    jobs, slots = scale(2000), 8
    async with running(Brood) as [engine]:

        async def pool():
            session = (await engine.call("session.open"))["session"]
            await engine.hold_queue()
            job = {"body": TRUE, "pool": "held", "session": session}
            await _in_batches(engine, "spawn", [job] * jobs)

            async def drain():
                await engine.call("pool.set", pool="held", jobs=slots)
                report = await engine.call("session.close", session=session, running="wait")
                expect(report, {"unobserved": [], "cancelled": []})

            return await timed(drain)()

        par = timed(
            engine.call, "run", body={"kind": "par", "bodies": [TRUE] * jobs, "jobs": slots}
        )
        times = await medians({"pool": pool, "par": par}, 5)
    work = f"Drain {jobs:,} jobs through a pool of {slots}"
    return [Target(work, "s", times["pool"], "a `par` of the same", times["par"], 1.15)]


async def history_page(scale):
    """A page of `history` among 1,000,000 rows against one among 10,000, by each filter."""
    many, few = scale(1_000_000), 10_000
    async with running(Brood, Brood) as [old, young]:
        filters = {old: await _fill_history(old, many), young: await _fill_history(young, few)}

        async def page(engine, name):
            expect(len(await engine.call("history", **filters[engine][name])), 100)

        rows = []
        for name in filters[old]:
            times = await medians({each: timed(page, each, name) for each in filters}, 10, 5)
            work = f"A page of `history` among {many:,} rows, by {name}"
            rows.append(Target(work, "ms", times[old], f"among {few:,}", times[young], 2))
        return rows


async def _fill_history(engine, count):
    """Gives filters whose matches are among the oldest rows, where a scan would take longest.

    An empty `par` succeeds at once, and so fills the history without starting a process.
    """

    async def add(session, count, **params):
        await engine.call("session.open", session=session)
        await _in_batches(engine, "spawn", [{"session": session, "pool": "fill", **params}] * count)
        await engine.call("session.close", session=session, running="wait")

    began = time.time()
    await add("first", 200, body="exit 1", meta={"run": 0, "suite": "unit"})
    ended = time.time()
    ten_rows = {"kind": "par", "bodies": [{"kind": "par", "bodies": []}] * 9}
    for start in range(200, count, 10 * _BATCH):
        pars = min(_BATCH, (count - start) // 10)
        await add("later", pars, body=ten_rows, meta={"run": start, "suite": "unit"})
    filters = {
        "no filter": {},
        "`session`": {"session": "first"},
        "`failed`": {"failed": True},
        "`since`": {"since": began},
        "`until`": {"until": ended},
        "`meta`": {"meta": {"suite": "unit", "run": 0}},
        "`before`": {"before": 200},
    }
    return {**filters, "all of these": functools.reduce(dict.__or__, filters.values())}
