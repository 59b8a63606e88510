"""The work that Brood and its peers can all do. A slow peer is repeated less often."""

import asyncio
import base64
import contextlib
import functools
import random
from time import perf_counter as now

from rig import descendants, named

from contenders import PEERS, Codex, Supervisor, SweRex
from contenders.base import QueueFull, running
from contenders.engine import Brood, BroodInPython, BroodOnHttp
from processes import (
    MIB,
    PYTHON_PASS,
    SLEEP,
    TRUE,
    command,
    cpu_share,
    proportional,
    resident,
    scratch,
    warm_memory,
)
from results import Comparison, Target
from timing import IN_FLIGHT, expect, fan_out, medians, medians_of, take_turns, timed

_STAMP = ("sh", "-c", "sleep 0.05; exec date +%s%N")


def _budgets(seconds):
    return {peer.name: seconds for peer in PEERS}


async def _side_by_side(kinds, argv, trial, rounds, burst, budget):
    """Medians of `trial(contender)`, with all the daemons up at once."""
    async with running(*kinds) as contenders:
        for contender in contenders:
            await contender.prepare(argv, 1)
        trials = {each.name: functools.partial(trial, each) for each in contenders}
        return await medians(trials, rounds, burst, _budgets(budget))


def _each_alone(kinds, trial):
    """Trials of `trial(contender)`, each on a fresh daemon that has the machine to itself."""

    async def alone(kind):
        async with running(kind) as [contender]:
            return await trial(contender)

    return {kind.name: functools.partial(alone, kind) for kind in kinds}


async def round_trip(scale):
    """Start `true` and get its result."""
    kinds = [BroodOnHttp, Brood, *PEERS]
    times = await _side_by_side(
        kinds, TRUE, lambda each: timed(each.run_true)(), scale(150), 20, scale(12)
    )
    row = Comparison("Start `true` and get its result", "ms", times)
    return [row, *row.targets(SweRex.name, 1.4, 2), *row.targets(Codex.name, 4)]


async def throughput(scale):
    """Jobs a second, 32 in flight."""
    jobs = scale(1000)

    async def trial(contender):
        await contender.prepare(TRUE, IN_FLIGHT)
        await fan_out(contender.run_true, IN_FLIGHT)
        return jobs / await timed(fan_out, contender.run_true, jobs)()

    trials = _each_alone([BroodOnHttp, Brood, *PEERS], trial)
    rates = await medians(trials, scale(3), budgets=_budgets(10))
    row = Comparison(f"{jobs:,} jobs, {IN_FLIGHT} in flight", "jobs/s", rates)
    return [row, *row.targets(None, 3, 4.5)]


async def notice(scale):
    """From a command's exit to `done` at a subscriber."""

    async def trial(contender):
        await asyncio.sleep(random.uniform(0, contender.tick))
        noticed, stamp = await contender.run_noticed(_STAMP)
        return (noticed - int(stamp)) / 1e9

    delays = await _side_by_side([Brood, *PEERS], _STAMP, trial, scale(20), 2, scale(3))
    row = Comparison("From exit to notification", "ms", delays)
    return [row, *row.targets(Codex.name, 1.6, 1, faster=False)]


async def output(scale):
    """256 MiB written and read back, and the daemon's memory meanwhile."""
    size = scale(256)
    block = base64.encodebytes(random.Random(0).randbytes(MIB))[: MIB - 9]
    payload = b"".join(b"%08d%b\n" % (index, block) for index in range(size))

    async def trial(contender, sent=payload):
        (source := contender.folder / "payload").touch()
        argv = ("cat", str(source))
        await contender.prepare(argv, 1)
        await contender.run_large(argv)  # a daemon's first job is slow
        source.write_bytes(sent)
        warm_memory(4 * len(sent))
        began = now()
        received = await contender.run_large(argv)
        seconds = now() - began
        expect(received.find(sent, 0) >= 0, True)  # pueue frames it
        return {"seconds": seconds, "peak": resident(contender.pid, "VmHWM")}

    async def disk():
        with scratch() as folder:
            (folder / "payload").write_bytes(payload)
            warm_memory(4 * len(payload))
            began = now()
            await command("sh", "-c", 'cat "$0/payload" | cat >"$0/copy"', folder)
            (folder / "copy").read_bytes()
            return {"seconds": now() - began}

    trials = _each_alone([BroodOnHttp, BroodInPython, *PEERS], trial)
    [little] = _each_alone([BroodOnHttp], functools.partial(trial, sent=payload[:MIB])).values()
    samples = await take_turns({**trials, "disk": disk}, scale(3), budgets=_budgets(8))
    times, peaks = medians_of("seconds", samples), medians_of("peak", samples)
    floor, peak = times.pop("disk"), peaks[BroodOnHttp.name]
    row = Comparison(f"{size} MiB written and read back", "s", times)
    in_python = f"{row.work}, on Python"
    memory = f"The daemon's peak memory for {size} MiB"
    return [
        row,
        Comparison(memory, "MiB", peaks, charted=False),
        *row.targets(None, 2),
        Target(in_python, "s", times[BroodInPython.name], "a pipe to a file", floor, None, 1),
        Target(memory, "MiB", peak, "the limit", 80 * MIB, 1),
        Target(memory, "MiB", peak, "for 1 MiB", (await little())["peak"], 1.1),
    ]


async def _count_sleepers(wanted):
    """How many there are, and since when. A daemon may answer before the process exists."""
    since, alive = now(), len(named("sleep"))
    while alive < wanted:
        await asyncio.sleep(0.05)
        looked, found = now(), len(named("sleep"))
        if found == alive:
            break
        since, alive = looked, found
    return alive, since


async def sleepers(scale):
    """Start 1,000 sleepers, hold them, and cancel them."""
    count, short = scale(1000), {}

    async def trial(contender):
        async def start_one():
            with contextlib.suppress(QueueFull):
                await contender.spawn(SLEEP)

        await contender.prepare(SLEEP, count)
        began = now()
        await fan_out(start_one, count)
        alive, started = await _count_sleepers(count)
        if alive < count:
            short[contender.name] = alive
        await asyncio.sleep(0.5)
        helpers = [process for process in descendants() if process.name() != "sleep"]
        sample = {
            "start": (started - began) * count / alive,
            "idle": await cpu_share(helpers, scale(2)),
            "memory": proportional(helpers) * count / alive,
        }
        if isinstance(contender, Brood):
            sample["cancel"] = await timed(contender.call, "session.close")()
            expect(named("sleep"), [])
        return sample

    trials = _each_alone([Brood, *(peer for peer in PEERS if peer.concurrent)], trial)
    samples = await take_turns(trials, scale(3), budgets=_budgets(13))
    note = " ".join(
        f"{name} ran only {n} sleepers; its figures are scaled up." for name, n in short.items()
    )
    start, memory, idle = rows = [
        Comparison(f"Start {count:,} sleepers", "s", medians_of("start", samples), note=note),
        Comparison(f"Memory for {count:,} sleepers, as PSS", "MiB", medians_of("memory", samples)),
        Comparison(f"CPU with {count:,} sleepers", "%", medians_of("idle", samples), charted=False),
    ]
    cancel = medians_of("cancel", samples)[Brood.name]
    closing = "Cancel them by closing the session"
    return [
        *rows,
        *start.targets(None, 1, 2),
        Target(memory.work, "MiB", memory.figures[Brood.name], "the limit", 700 * MIB, 1, 0.5),
        Target(idle.work, "%", idle.figures[Brood.name], "next to none", 0.001, 1),
        Target(closing, "s", cancel, "starting them", start.figures[Brood.name], 1, 0.5),
    ]


async def cli(scale):
    """`brood workers`, as a whole process, with one job to list."""
    async with running(Brood, *PEERS) as contenders:
        trials = {"python": timed(command, *PYTHON_PASS)}
        for each in (each for each in contenders if each.listing):
            await each.prepare(SLEEP, 1)
            await each.spawn(SLEEP)
            trials[each.name] = timed(command, each.program, *each.listing, env=each.env)
        times = await medians(trials, scale(20), 2, _budgets(3))
    python = times.pop("python")
    row = Comparison("List jobs with the CLI", "ms", times, charted=False)
    return [
        row,
        *row.targets(Supervisor.name, 2),
        Target(row.work, "ms", times[Brood.name], "`python -c pass`", python, None, 2),
    ]
