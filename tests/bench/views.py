"""The views of running work, on an engine that has a great deal of it."""

import asyncio
import contextlib
import functools
import shutil
import subprocess
import sys
from importlib.util import find_spec
from time import perf_counter as now

import psutil
from ui_rig import chromium, web_view

from bystander import bystander
from contenders.base import running
from contenders.engine import Brood
from processes import MIB, SLEEP, TRUE, resident
from results import LargeCase, Target
from timing import expect, fan_out, medians, timed

_LINE = "a line of output, with \x1b[32msome colour\x1b[0m in it, of about the usual length"
_LAST = "the last line"


async def top(scale):
    """`brood top` of 25,000 rows."""
    count = scale(25_000)
    async with running(Brood) as [engine]:
        await fan_out(functools.partial(_leave_unclaimed, engine), count)

        async def show():
            command = [engine.program, "top"]
            lines = await asyncio.to_thread(subprocess.check_output, command, env=engine.env)
            expect(lines.count(b" ok "), count + 1)  # and the summary

        times = await medians({"top": timed(show)}, 3)
        return [Target(f"`brood top` of {count:,} rows", "s", times["top"], "a second", 1, 1)]


async def _leave_unclaimed(engine):
    await engine.call("run", body=TRUE, keep=True)


async def web(scale):
    """`stats` and `brood ui`, with 1,000 live workers, 100,000 past ones and 1 GiB of output."""
    live, past, size = scale(1000), scale(100_000), scale(1024) * MIB
    async with running(Brood) as [engine]:
        await engine.prepare(SLEEP, live + 64)
        await fan_out(engine.run_true, past)
        await fan_out(functools.partial(engine.spawn, SLEEP), live - 1)
        flood = f"yes '{_LINE}' | head -c {size - 100}; echo; echo {_LAST}; exec sleep 600"
        loud = await engine.spawn(flood)
        while _LAST not in (await engine.call("read", id=loud, offset=-100))["data"]:
            await asyncio.sleep(0.1)
        rows = [await _stats(engine, live)]
        if shutil.which("chromium") and find_spec("playwright"):
            work = (
                f"The web view of {live:,} live and {past:,} past workers, and {size // MIB:,} MiB"
            )
            rows += await _page(engine, loud, work, scale(30))
        else:
            print("web: the page needs Chromium and the extra `browser`", file=sys.stderr)
        return rows


async def _stats(engine, live):
    async def measure():
        expect(sum(stats["processes"] for stats in await engine.call("stats")), live)

    pids = [row["pid"] for row in await engine.call("workers")]

    async def floor():
        for process in map(psutil.Process, pids):
            process.as_dict(["cpu_times", "memory_info", "num_fds"])

    with bystander(engine) as samples:
        seconds = (await medians({"stats": timed(measure)}, 5))["stats"]
    work = f"`stats` of {live:,} workers"
    return LargeCase(work, seconds, "psutil, given their pids", await timed(floor)(), samples)


async def _page(engine, loud, work, seconds):
    from playwright.async_api import async_playwright

    async with contextlib.AsyncExitStack() as exits:
        view = exits.enter_context(web_view(engine.env, "--no-open"))
        playwright = await exits.enter_async_context(async_playwright())
        browser = await exits.enter_async_context(await playwright.chromium.launch(**chromium()))
        page = await browser.new_page()
        log = page.locator("#log")

        async def load():
            """Until the list and the end of the output are both on the screen."""
            await page.goto("about:blank")
            began = now()
            await page.goto(f"{view.url}#worker={loud}")
            shown = f"""() => document.querySelector("#line-{loud}")
                && document.querySelector("#log").textContent.includes("{_LAST}")"""
            await page.wait_for_function(shown)
            return now() - began

        devtools = await page.context.new_cdp_session(page)

        async def use():
            """Scroll back for a while. Gives the bytes that the page and its server then hold."""
            until = now() + seconds
            while now() < until:
                await log.evaluate("log => log.scrollTop = 0")
                await page.locator("#list").evaluate("list => list.scrollTop -= 100")
                await asyncio.sleep(0.05)
            await devtools.send("HeapProfiler.collectGarbage")
            heap = await devtools.send("Runtime.getHeapUsage")
            return heap["usedSize"] + heap["embedderHeapUsedSize"], resident(view.pid)

        usable = (await medians({"load": load}, 5))["load"]
        memory = []
        for _ in range(2):
            await page.locator("#search").fill("")
            await page.locator("#search").fill(_LAST)
            search = await timed(page.locator(".match").click, timeout=120_000)()
            memory.append(await use())
    before, after = memory
    grep = f"{engine.program} logs {loud} | grep -ci '{_LAST}'"
    floor = await timed(
        asyncio.to_thread, subprocess.check_output, grep, shell=True, env=engine.env
    )()
    earlier = "the same, one search and as much scrolling earlier"
    return [
        Target(f"{work}: usable", "s", usable, "a second", 1, 1),
        Target(f"{work}: the page's heap", "MiB", after[0], earlier, before[0], 1.25),
        Target(f"{work}: the memory of `brood ui`", "MiB", after[1], earlier, before[1], 1.25),
        LargeCase(
            "Search all that output in the web view", search, "`brood logs` into `grep -i`", floor
        ),
    ]
