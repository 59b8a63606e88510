"""Work at ten times the usual size, and what it does to another client meanwhile."""

import asyncio

from msgspec import json
from rig import BROOD

from bystander import bystander
from contenders.base import installed, running
from contenders.engine import Brood
from contenders.rpc import Socket
from processes import (
    CPUS,
    ENV,
    MIB,
    TRUE,
    command,
    leaving_nothing,
    python_cost,
    scratch,
    spawn_cost,
)
from results import LargeCase, Target
from timing import IN_FLIGHT, expect, fan_out, medians, timed

_PARALLEL = installed("debian/usr/bin/parallel", on_path="parallel")
_BARE = "bare spawns on every core"
_NEST = 'if [ "$1" = 1 ]; then echo bottom; else brood spawn sh "$0" $(($1 - 1)) >/dev/null; fi'


async def _case(engine, work, trial, against, floor):
    with bystander(engine) as samples:
        seconds = await trial()
    return LargeCase(work, seconds, against, floor, samples)


async def _undisturbed(engine, trial):
    """The time of `trial` before anything is in its way, but warm and with the bystander."""
    await fan_out(engine.run_true, 2 * IN_FLIGHT)
    with bystander(engine):
        return await trial()


async def _bare(processes):
    return processes * await spawn_cost() / CPUS


class _Tally:
    """Takes a subscriber's notifications. `full` is set once `count` of this kind have come."""

    def __init__(self, kind, count):
        self._kind, self._left, self.full = kind, count, asyncio.Event()

    def __call__(self, kind, event):
        if kind == self._kind:
            self._left -= 1
            if not self._left:
                self.last = event
                self.full.set()


async def par(scale):
    """`brood par` of 10,000 `true`s against GNU parallel, and of 100,000."""
    few, many, jobs = scale(10_000), scale(100_000), ("-j", str(2 * CPUS))
    async with running(Brood) as [engine]:

        def trial(count, *program):
            items = engine.folder / f"{count}.items"
            items.write_text("".join(f"{item}\n" for item in range(count)))

            async def run():
                with items.open() as stdin:
                    await command(*program, *jobs, *TRUE, "{}", env=engine.env, stdin=stdin)

            return timed(run)

        rows, trials = [], {"Brood": trial(few, BROOD, "par")}
        if _PARALLEL:
            times = await medians({**trials, "GNU": trial(few, _PARALLEL, "--will-cite")}, 1)
            work = f"`brood par {' '.join(jobs)}` of {few:,}"
            rows = [Target(work, "s", times["Brood"], "GNU parallel", times["GNU"], 2, faster=True)]
        small, large = [
            await _case(engine, f"A `par` of {n:,}", trial(n, BROOD, "par"), _BARE, await _bare(n))
            for n in (few, many)
        ]
    work, each = f"An item of a `par` of {many:,}", large.seconds / many
    return [*rows, Target(work, "ms", each, f"of {few:,}", small.seconds / few, 1.1), small, large]


async def sessions(scale):
    """100 sessions at once, each on its own connection."""
    count, jobs = scale(100), 50
    async with running(Brood) as [engine]:

        async def harness():
            socket = await Socket.open(engine.http, "/ws")
            session = (await socket.call("session.open"))["session"]
            for _ in range(jobs):
                await socket.call("run", session=session, body=TRUE)
            await socket.call("session.close", session=session)

        work, trial = f"{count} sessions of {jobs} jobs", timed(fan_out, harness, count, count)
        return [await _case(engine, work, trial, _BARE, await _bare(count * jobs))]


async def subscribers(scale):
    """100 subscribers, each told of every job."""
    count, jobs = scale(100), scale(1000)
    async with running(Brood) as [engine]:
        trial = timed(fan_out, engine.run_true, jobs)
        floor = await _undisturbed(engine, trial)
        tallies = [_Tally("done", jobs) for _ in range(count)]
        for tally in tallies:
            await engine.subscribe(tally)

        async def tell_all():
            await trial()
            for tally in tallies:
                await tally.full.wait()

        work = f"{jobs:,} jobs told to {count} subscribers"
        return [await _case(engine, work, timed(tell_all), "with none", floor)]


async def stalled(scale):
    """A subscriber that never reads, with its buffers full of lines."""
    jobs = scale(3000)
    async with running(Brood) as [engine]:
        trial = timed(fan_out, engine.run_true, jobs)
        floor = await _undisturbed(engine, trial)
        socket = await engine.subscribe(lambda kind, event: None)
        socket.reader.cancel()
        lines = await engine.call("watch", title="lines", body=f"yes {'x' * 999} | head -n 50000")
        await engine.wait(lines["id"])
        work = f"{jobs:,} jobs with a subscriber that never reads"
        return [await _case(engine, work, trial, "with none", floor)]


async def depth(scale):
    """Owners 60 deep, each of which runs `brood spawn`."""
    levels = scale(60)
    async with running(Brood) as [engine]:
        (script := engine.folder / "nest.sh").write_text(_NEST)

        async def nest():
            expect(await engine.run(["sh", str(script), str(levels)]), (0, b"bottom\n"))

        against, floor = "`python -c pass` for each", levels * await python_cost()
        return [await _case(engine, f"Owners {levels} deep", timed(nest), against, floor)]


async def lines(scale):
    """A million lines through `watch` to a subscriber."""
    count = scale(1_000_000)
    async with running(Brood) as [engine]:
        await engine.subscribe(tally := _Tally("line", count))

        async def watch():
            await engine.call("watch", title="lines", body=["seq", str(count)])
            await tally.full.wait()
            expect(tally.last["line"], str(count))

        async def floor():
            event = {"kind": "line", "session": "default", "id": 1, "title": "lines"}
            for line in range(count):
                params = {**event, "stream": "stdout", "line": str(line)}
                json.decode(json.encode({"jsonrpc": "2.0", "method": "line", "params": params}))

        work, against = f"{count:,} lines through `watch`", "their JSON, encoded and decoded"
        return [await _case(engine, work, timed(watch), against, await timed(floor)())]


async def flood(scale):
    """2 GiB of output as fast as it can come, which is twice what a stream keeps."""
    size = scale(2048) * MIB
    source = f"dd if=/dev/zero bs=1M count={size // MIB} status=none"
    async with running(Brood) as [engine]:
        copy = engine.folder / "copy"
        floor = await timed(command, "sh", "-c", f'{source} | cat >"$0"', copy)()
        copy.unlink()

        async def pour():
            expect((await engine.call("run", body=source, limit=0))["stdout"]["size"], size)

        work = f"A flood of {size // MIB:,} MiB"
        return [await _case(engine, work, timed(pour), "a pipe to a file", floor)]


async def cold_start(scale):
    """`brood run true` with no engine and no state."""

    async def trial():
        with scratch() as home, leaving_nothing():
            env = {**ENV, "BROOD_HOME": str(home)}
            return await timed(command, BROOD, "run", *TRUE, env=env)()

    seconds = (await medians({"cold": trial}, scale(5)))["cold"]
    against = "`python -c pass` for CLI, engine and zygote"
    return [LargeCase("`brood run true`, from cold", seconds, against, 3 * await python_cost())]
