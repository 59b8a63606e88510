"""Work that could hold up other clients, or grow faster than the job. Each runs at two sizes.

A case prepares its work, and gives the step to measure.
"""

import contextlib
import functools
import socket

import psutil
from brood_common.home import SOCKET

from bystander import bystander
from contenders.base import running
from contenders.engine import Brood
from processes import MIB, TRUE, resident
from results import Target
from timing import expect, fan_out, timed

_STALL = 0.1
_GROWTH = 12


def _case(work, size):
    def measure(prepare):
        @functools.wraps(prepare)
        async def measurement(scale):
            count = max(scale(size), 10)
            small, large = [await _sample(prepare, n) for n in (count // 10, count)]
            what = work.format(count)
            return [
                Target(f"{what}: another's slowest call", "ms", large[0], "a stall", _STALL, 1),
                Target(f"{what}: time", "s", large[1], "a tenth of it", small[1], _GROWTH),
                Target(f"{what}: peak memory", "MiB", large[2], "a tenth of it", small[2], _GROWTH),
            ]

        return measurement

    return measure


async def _sample(prepare, count):
    """Another client's slowest call, the step's time, and the engine's memory."""
    async with running(Brood) as [engine]:
        step = await prepare(engine, count)
        with bystander(engine) as samples:
            seconds = await timed(step)()
        slowest = max(max(each, default=0) for each in samples.values())
        return slowest, seconds, resident(engine.daemon.pid, "VmHWM")


async def _all_settled(engine, count, body, **params):
    async def settle():
        await engine.call("first_settled", ids=[await engine.spawn(body, **params)])

    await fan_out(settle, count)


@_case("Closing a gather of {:,} workers with 100 KB each", 8000)
async def close_gather(engine, count):
    """Closing a gather with much output."""
    gather = (await engine.call("gather.open"))["id"]
    await _all_settled(engine, count, ["head", "-c", "100000", "/dev/zero"], owner=gather)

    async def close():
        expect(len(await engine.call("gather.close", id=gather)), count)

    return close


@_case("Closing a session with {:,} failures", 12_500)
async def close_session(engine, count):
    """Closing a session with many failures that nobody has seen."""
    await _all_settled(engine, count, ["false"])

    async def close():
        expect(len((await engine.call("session.close"))["unobserved"]), count)

    return close


@_case("`clean` of {:,} lines that move the cursor far", 1_000_000)
async def clean_wide(engine, count):
    """Cleaning output whose every line is mostly a cursor movement."""
    worker = (await engine.call("run", body=f"yes $'\\e[999Cx' | head -n {count}", limit=0))["id"]
    return functools.partial(engine.call, "read", id=worker, encoding="clean", limit=16 * MIB)


@_case("{:,} raw readers that never read", 300)
async def stalled_readers(engine, count):
    """Downloads of a large output that nobody reads."""
    worker = (await engine.call("run", body="head -c 64M /dev/zero", limit=0))["id"]

    async def stall():
        with contextlib.ExitStack() as stack:
            for _ in range(count):
                reader = stack.enter_context(socket.socket(socket.AF_UNIX))
                reader.connect(str(engine.home / SOCKET))
                reader.sendall(f"GET /workers/{worker}/stdout HTTP/1.1\r\nHost: b\r\n\r\n".encode())
                reader.recv(1)
            await engine.empty_call()

    return stall


@_case("Opening and listing {:,} sessions", 9000)
async def many_sessions(engine, count):
    """Nearly as many sessions as an engine allows."""

    async def open_all():
        await fan_out(functools.partial(engine.call, "session.open"), count)
        expect(len(await engine.call("sessions")) >= count, True)

    return open_all


@_case(r"Waiting for `\S+ on \d+` after a line of {:,} bytes", 60_000)
async def long_line(engine, count):
    """A pattern that backtracks, on a long line."""
    body = f"head -c {count} /dev/zero | tr '\\0' x; echo; echo listening on 80"
    worker = (await engine.call("run", body=body, keep=True, limit=0))["id"]
    return functools.partial(engine.call, "wait_for", id=worker, pattern=r"\S+ on \d+")


async def par_writes(scale):
    """What the engine writes for a `par`, at two sizes."""

    async def written(count):
        async with running(Brood) as [engine]:
            process = psutil.Process(engine.daemon.pid)
            before = process.io_counters().write_chars
            await engine.call("run", body={"kind": "par", "bodies": [TRUE] * count})
            return process.io_counters().write_chars - before

    count = scale(20_000)
    small, large = await written(count // 10), await written(count)
    work = f"A `par` of {count:,}: bytes written"
    return [Target(work, "MiB", large, "a tenth of it", small, _GROWTH)]


MEASUREMENTS = (
    close_gather,
    close_session,
    clean_wide,
    stalled_readers,
    many_sessions,
    long_line,
    par_writes,
)
