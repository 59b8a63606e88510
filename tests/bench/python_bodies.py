"""Python bodies against a `Process` from multiprocessing's forkserver."""

import asyncio
import importlib.util
import os
import sys
from time import perf_counter as now

import brood
from contenders.base import running
from contenders.engine import Brood
from results import Target
from timing import expect, medians, timed

_HERE = os.path.dirname(os.path.abspath(__file__))
_PEER = "a `Process` from the forkserver"


async def _forkserver(preload, exits):
    """A trial of the peer, which runs in a program of its own: a program has one forkserver."""
    pipe = asyncio.subprocess.PIPE
    program = sys.executable, "forkserver.py", *preload
    peer = await asyncio.create_subprocess_exec(*program, stdin=pipe, stdout=pipe, cwd=_HERE)
    exits.push_async_callback(peer.wait)
    exits.callback(peer.stdin.close)

    async def trial():
        peer.stdin.write(b"\n")
        return float(await peer.stdout.readline())

    return trial


async def python_bodies(scale):
    """A closure, and a function whose module imports pandas, each in a process of its own."""
    answer, rows = 42, []
    cases = [("A Python body that is a closure", brood.call(lambda: answer), [], 2, 4)]
    if importlib.util.find_spec("pandas"):
        body = brood.call("uses_pandas:answer")
        cases.append(("A body whose module imports pandas", body, ["uses_pandas"], 1.5, 2.5))
    for work, body, preload, must, aim in cases:
        async with running(Brood) as [engine]:
            session = engine.exits.enter_context(brood.session(home=engine.home, preload=preload))

            async def ours(session=session, body=body):
                expect(session.run(body), answer)

            trials = {"Brood": timed(ours), _PEER: await _forkserver(preload, engine.exits)}
            times = await medians(trials, max(scale(20), 2), 10)
        rows.append(Target(work, "ms", times["Brood"], _PEER, times[_PEER], must, aim, faster=True))
    return rows


async def python_par(scale):
    """A `par` of 100,000 calls of a closure, in one request."""
    count, offset = scale(100_000), 7

    def shifted(number):
        return number + offset

    async with running(Brood) as [engine]:
        began = now()
        values = engine.python().par([brood.call(shifted, n) for n in range(count)])
        each = (now() - began) / count
        expect(values, list(range(offset, count + offset)))
        peer = await medians({_PEER: await _forkserver([], engine.exits)}, 50)
    work = f"A call in a `par` of {count:,}"
    return [Target(work, "ms", each, f"{_PEER}, serial", peer[_PEER], None, faster=True)]
