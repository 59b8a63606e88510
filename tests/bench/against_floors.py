"""What Brood adds to the least that the same work could cost."""

import subprocess

from contenders.base import running
from contenders.engine import Brood, BroodOnHttp
from contenders.rpc import Socket
from processes import ENV, TRUE, resident
from results import Target
from timing import IN_FLIGHT, expect, fan_out, medians, timed

_BUILD_LOG = (
    b"\x1b[32m   Compiling\x1b[0m caf\xc3\xa9 v1.2.3 (src/module.c)\n" * 10
    + b"".join(b"\r\x1b[K[%-20s] %3d%%" % (b"#" * step, step * 5) for step in range(21))
    + b"\n"
)


async def python_api(scale):
    """`brood` and `brood.aio` against the raw protocol, all on the unix socket."""
    at_once = 200
    async with running(Brood) as [engine]:
        await engine.prepare(TRUE, at_once)
        blocking, aio = engine.python(), await engine.aio()
        socket = await Socket.open(engine.local, "/ws")
        raw = timed(engine.thinnest_client(), "run", body=TRUE)  # aiohttp would flatter the API

        async def api():
            blocking.run(TRUE)

        serial = await medians({"api": timed(api), "raw": raw}, scale(40), 20)
        trials = {
            "api": timed(fan_out, lambda: aio.run(TRUE), at_once, at_once),
            "raw": timed(fan_out, lambda: socket.call("run", body=TRUE), at_once, at_once),
        }
        await trials["raw"]()  # so that neither pays for the keepers' births
        together = await medians(trials, scale(11))
    return [
        Target(work, "ms", times["api"], "the raw protocol", times["raw"], 1.5, 1.2)
        for work, times in (
            ("`brood`, one `run` after another", serial),
            (f"`brood.aio`, {at_once} at once", together),
        )
    ]


async def subprocess_run(scale):
    """`run` of `true` against `subprocess.run`, which also captures the output."""
    jobs, floor = scale(1000), "`subprocess.run`"

    async def plain():
        subprocess.run(TRUE, env=ENV, capture_output=True, check=True)

    async with running(BroodOnHttp, Brood) as engines:
        trials = {each.name: timed(each.run_true) for each in engines}
        trials["Brood blocking HTTP"] = timed(engines[0].thinnest_client(), "run", body=TRUE)
        serial = await medians({**trials, floor: timed(plain)}, scale(30), 20)
        trials = {each.name: timed(fan_out, each.run_true, jobs) for each in engines}
        together = await medians({**trials, floor: timed(fan_out, plain, jobs, 1)}, scale(3))
    return [
        Target(
            f"{work}, on {name.removeprefix('Brood ')}",
            "ms",
            times[name],
            against,
            times[floor],
            must,
        )
        for work, times, against, must in (
            ("`run` of `true`", serial, floor, 2),
            (f"{jobs:,} of them, {IN_FLIGHT} in flight", together, f"{floor}, serial", 1),
        )
        for name in times
        if name != floor
    ]


async def keystroke(scale):
    """A key's echo from a terminal, through `write` and `read`, against an empty call."""

    async def echo(engine, worker):
        written = await engine.call("write", id=worker, data="x")
        chunk = await engine.call("read", id=worker, offset=written["next"], timeout=30)
        expect(chunk["data"], "x")

    rows = []
    async with running(BroodOnHttp, Brood) as engines:
        for engine in engines:
            worker = await engine.spawn(["cat"], pty={})
            trials = {"echo": timed(echo, engine, worker), "empty": timed(engine.empty_call)}
            times = await medians(trials, scale(40), 20)
            work = f"A keystroke's echo, on {engine.name.split()[1]}"
            rows.append(Target(work, "ms", times["echo"], "an empty call", times["empty"], 3))
    return rows


async def clean(scale):
    """The `clean` view of 64 KiB out of 100 MB of build output, against that out of 1 MB."""
    large = scale(100)
    async with running(Brood, Brood) as engines:
        trials = {}
        for engine, megabytes in zip(engines, (large, 1), strict=True):
            log = engine.folder / "build.log"
            log.write_bytes(_BUILD_LOG * (megabytes * 10**6 // len(_BUILD_LOG)))
            worker = await engine.spawn(["cat", str(log)])
            await engine.call("first_settled", ids=[worker])
            trials[engine] = timed(engine.call, "poll", id=worker, encoding="clean", limit=1 << 16)
        times = list((await medians(trials, scale(20), 3)).values())
        peaks = [resident(engine.pid, "VmHWM") for engine in engines]
    work = f"`clean` of 64 KiB out of {large} MB"
    return [
        Target(work, "ms", times[0], "out of 1 MB", times[1], 1.2),
        Target(f"{work}: peak memory", "MiB", peaks[0], "out of 1 MB", peaks[1], 1.1),
    ]
