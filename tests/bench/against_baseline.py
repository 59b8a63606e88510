"""This installation against another, such as the last release, whose venv is at $BASELINE.

The jobs are what agents send: shell commands, each with the caller's 50 variables. A bare `true`
is timed too, since it shows the engine's own cost most.
"""

import asyncio
import functools
import operator
import os
import random
from pathlib import Path
from statistics import median
from time import perf_counter as now

import psutil

from contenders.base import running
from contenders.engine import Brood, BroodOnHttp
from processes import (
    CALLER,
    ENV,
    MIB,
    SLEEP,
    command,
    cpu_seconds,
    leaving_nothing,
    scratch,
    warm_memory,
)
from results import Target
from timing import IN_FLIGHT, expect, fan_out, take_turns, timed

_TOLERATED = 1.1


class _AsAgent:
    async def call(self, method, /, **params):
        if "body" in params:
            params.update(body=" ".join(params["body"]), caller=CALLER)
        return await super().call(method, **params)


def _pair(kind, as_agent=True):
    """`kind` as it is here and in the baseline."""
    bases = (_AsAgent, kind) if as_agent else (kind,)
    theirs = {"program": str(Path(os.environ["BASELINE"], "bin", "brood").absolute())}
    return type("Ours", bases, {}), type("Theirs", bases, theirs)


def _row(work, unit, samples, field=None):
    """The ratio is the median of each turn's, since the machine drifts by more than the limit."""
    ours, theirs = ([one[field] if field else one for one in each] for each in samples.values())
    ratio, reference = median(map(operator.truediv, ours, theirs)), median(theirs)
    return Target(work, unit, ratio * reference, "the baseline", reference, _TOLERATED, 1)


async def _compare(work, unit, engines, trial, rounds, burst=1):
    trials = {each: functools.partial(trial, each) for each in engines}
    return _row(work, unit, await take_turns(trials, rounds, burst))


async def baseline_jobs(scale):
    """A round trip and jobs a second, with the CPU that the engine and its keepers use."""
    jobs, rows = scale(300), []

    def one(engine):
        return timed(engine.run_true)()

    async def many(engine):
        own = [psutil.Process(engine.pid)]
        own += own[0].children(recursive=True)
        before = cpu_seconds(own)
        rate = jobs / await timed(fan_out, engine.run_true, jobs)()
        return {"rate": rate, "cpu": (cpu_seconds(own) - before) / jobs}

    for kind in (BroodOnHttp, Brood):
        on = f"on {kind.name.split()[1]}"
        async with running(*_pair(kind, as_agent=False)) as engines:
            work = f"The round trip of `true`, {on}"
            rows.append(await _compare(work, "ms", engines, one, scale(200), 5))
        async with running(*_pair(kind)) as engines:
            work = f"A shell command's round trip, {on}"
            rows.append(await _compare(work, "ms", engines, one, scale(200), 5))
            for engine in engines:
                await fan_out(engine.run_true, 2 * IN_FLIGHT)
            trials = {each: functools.partial(many, each) for each in engines}
            samples = await take_turns(trials, scale(21))
        rows += [
            _row(f"{IN_FLIGHT} in flight, {on}", "jobs/s", samples, "rate"),
            _row(f"Brood's own CPU for each of those, {on}", "ms", samples, "cpu"),
        ]
    return rows


async def baseline_results(scale):
    """From exit to notification, and 256 MiB written and read back."""
    size = scale(256) * MIB

    async def notice(engine):
        await asyncio.sleep(random.uniform(0, engine.tick))
        noticed, stamp = await engine.run_noticed(["sleep 0.03; exec date +%s%N"])
        return (noticed - int(stamp)) / 1e9

    async def large(engine):
        warm_memory(3 * size)
        began = now()
        expect(len(await engine.run_large([f"head -c {size} /dev/zero"])), size)
        return now() - began

    async with running(*_pair(Brood)) as engines:
        return [
            await _compare("From exit to notification", "ms", engines, notice, scale(100), 1),
            await _compare(f"{size // MIB} MiB written and read back", "s", engines, large, 9),
        ]


async def baseline_starts(scale):
    """The CLI, a first command with no engine, a restart and a stop."""

    def cli(*args):
        return lambda engine: timed(engine.cli, *args)()

    async def life(program):
        with scratch() as home, leaving_nothing():
            env = {**ENV, "BROOD_HOME": str(home)}
            steps = {"cold": ("run", "true"), "restart": ("restart",), "stop": ("stop",)}
            return {s: await timed(command, program, *a, env=env)() for s, a in steps.items()}

    async with running(*_pair(Brood)) as engines:
        for engine in engines:
            await engine.spawn(SLEEP)  # to have a row to list, as beside the peers
        rows = [
            await _compare(f"`brood {' '.join(args)}`", "ms", engines, cli(*args), scale(100))
            for args in (("workers",), ("run", "true"))
        ]
    trials = {kind: functools.partial(life, kind.program) for kind in _pair(Brood)}
    samples = await take_turns(trials, scale(21))
    works = {"cold": "`brood run true`, from cold", "restart": "A restart", "stop": "A stop"}
    return rows + [_row(work, "ms", samples, step) for step, work in works.items()]


MEASUREMENTS = (baseline_jobs, baseline_results, baseline_starts) * ("BASELINE" in os.environ)
