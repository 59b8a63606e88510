"""`brood mcp` beside the least that a server on the same SDK can do.

The client here is bare lines of JSON, so that the figures hold no client library's time.
"""

import asyncio
import contextlib
import functools
import itertools
import subprocess
import sys
from time import perf_counter as now

from msgspec import json

from brood.tools import Toolbox
from contenders.base import running
from contenders.engine import Brood
from processes import resident
from results import Target
from timing import expect, medians, medians_of, take_turns, timed

_FLOOR = "a one-tool server on the same SDK"
_BARE = """
import subprocess
from mcp.server.mcpserver import MCPServer
server = MCPServer("bare", log_level="WARNING")
@server.tool(structured_output=False)
async def run(title: str, command: str) -> str:
    return subprocess.run(["bash", "-c", command], capture_output=True, text=True).stdout
server.run()
"""
_HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "bench", "version": "0"},
}


@contextlib.asynccontextmanager
async def _serving(engine, *argv):
    """A function that makes a request, and the server's pid, once it has listed its tools."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "limit": 1 << 26}
    server = await asyncio.create_subprocess_exec(*argv, env=engine.env, **pipes)
    numbers = itertools.count()

    def send(**message):
        server.stdin.write(json.encode({"jsonrpc": "2.0", **message}) + b"\n")

    async def request(method, **params):
        send(id=next(numbers), method=method, params=params)
        return json.decode(await server.stdout.readline())["result"]

    try:
        await request("initialize", **_HELLO)
        send(method="notifications/initialized")
        expect((await request("tools/list"))["tools"][0]["name"], "run")
        yield request, server.pid
    finally:
        server.stdin.close()
        await server.wait()


def _servers(engine):
    return {"Brood": (engine.program, "mcp"), _FLOOR: (sys.executable, "-c", _BARE)}


async def mcp_start(scale):
    """The MCP server's time to its list of tools, and its memory then."""

    async def trial(engine, argv):
        began = now()
        async with _serving(engine, *argv) as (_, pid):
            return {"s": now() - began, "MiB": resident(pid)}

    async with running(Brood) as [engine]:
        trials = {n: functools.partial(trial, engine, argv) for n, argv in _servers(engine).items()}
        samples = await take_turns(trials, scale(7))
    rows = []
    for unit, work in ("s", "Start the MCP server"), ("MiB", "The MCP server's memory"):
        found = medians_of(unit, samples)
        rows.append(Target(work, unit, found["Brood"], _FLOOR, found[_FLOOR], None, 1))
    return rows


async def mcp_call(scale):
    """The tool `run`, through MCP and as a plain function, with little output and with much."""
    rows = []
    async with running(Brood) as [engine], contextlib.AsyncExitStack() as stack:
        toolbox = await stack.enter_async_context(Toolbox(home=engine.home))
        requests = {
            name: (await stack.enter_async_context(_serving(engine, *argv)))[0]
            for name, argv in _servers(engine).items()
        }

        async def by_mcp(request, job, last):
            result = await request("tools/call", name="run", arguments=job)
            expect(result["content"][0]["text"].split()[-1], last)

        async def by_function(job, last):
            expect((await toolbox.call("run", job)).text.split()[-1], last)

        for command, last, rounds in ("echo hi", "hi", 40), ("seq 200000", "200000", 8):
            job = {"title": "bench", "command": command}
            trials = {name: timed(by_mcp, request, job, last) for name, request in requests.items()}
            trials["function"] = timed(by_function, job, last)
            found = await medians(trials, scale(rounds), burst=5)
            rows += (
                Target(f"`{command}` by {way}", "ms", found[name], _FLOOR, found[_FLOOR], None)
                for name, way in (("Brood", "MCP"), ("function", "`brood.tools`"))
            )
    return rows
