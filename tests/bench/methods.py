"""Every method of the protocol, through every interface that has it."""

import asyncio
import contextlib
import functools
import timeit

from msgspec import json

from brood_protocol.methods import METHODS
from contenders.base import running
from contenders.engine import Brood
from contenders.rpc import Refused
from interfaces import INTERFACES
from large_method_cases import LARGE_CASES, LargeGiven
from method_cases import CASES, Given
from processes import exit_of, python_cost, spawn_cost
from results import MethodTimes
from timing import medians, timed

_RESTART, _STOP = "engine.restart", "engine.stop"


async def methods(scale):
    """Every method, through HTTP, the WebSocket, both Python APIs, TypeScript, the CLI and MCP."""
    python, rows = await python_cost(), []

    async def row(method, times, floors):
        work = await _process_cost(CASES[method]) + python * (method == _RESTART)
        return _row(f"`{method}`", times, floors, work)

    async with running(Brood) as [engine]:
        interfaces = await _opened(engine, "gathers", CASES["workers"])
        for method in (method for method in METHODS if method not in (_RESTART, _STOP)):
            times = await medians(_trials(_call, method, interfaces), scale(5), 3)
            rows.append(await row(method, times, floors := await _floors(interfaces)))
    for method in (_RESTART, _STOP):
        times = await medians(_trials(_end_engine, method, INTERFACES), 1)
        rows.append(await row(method, times, floors))
    return rows


async def large_calls(scale):
    """The calls whose cost has a size, at ten times the usual one, through every interface."""
    return [await _large_call(large, scale) for large in LARGE_CASES]


async def _large_call(large, scale):
    method, case, count = large.method, large.case, scale(large.count)
    async with running(Brood) as [engine]:
        given = LargeGiven(engine, "large")
        await given.call("session.open", policy={"cap": 1000})
        interfaces = await _opened(engine, method, case, "large")
        params = await case.given(given, count)
        messages = params, await given.call(method, **params)
        work = min(timeit.repeat(lambda: json.decode(json.encode(messages)), number=1, repeat=3))
        work += await _process_cost(case)

        async def trial(interface):
            fresh = await case.given(given, count) if large.is_used_up else params
            return await timed(interface.call, method, case, fresh)()

        times = await medians({each.name: functools.partial(trial, each) for each in interfaces}, 3)
        return _row(
            f"`{method}` {large.size.format(count)}", times, await _floors(interfaces), work
        )


async def _process_cost(case):
    return await spawn_cost(case.process) if case.process else 0


async def _opened(engine, method, case, session=None):
    """The interfaces that have this call."""
    interfaces = [kind(engine, session) for kind in INTERFACES if kind.has(method, case)]
    for interface in interfaces:
        await interface.open()
    return interfaces


async def _floors(interfaces):
    return await medians({each.name: timed(each.floor) for each in interfaces}, 1, 7)


def _row(label, times, floors, work):
    return MethodTimes(label, {name: (times[name], floors[name] + work) for name in times})


def _trials(trial, method, interfaces):
    having = (each for each in interfaces if each.has(method, CASES[method]))
    return {each.name: functools.partial(trial, each, method) for each in having}


async def _call(interface, method):
    engine, session, case = interface.engine, interface.session, CASES[method]
    params = await case.given(Given(engine, session)) | (case.params or {})
    seconds = await timed(interface.call, method, case, params)()
    for gather in await engine.call("gathers", session=session):
        await engine.call("gather.close", id=gather["id"], halt=True)
    for worker in await engine.call("workers", session=session):
        await engine.call("cancel", id=worker["id"])
    if "session" in params and method != "session.close":
        await engine.call("session.close", session=params["session"])
    return seconds


async def _end_engine(kind, method):
    """The time runs until the next engine answers, or until this one has gone."""
    async with running(Brood) as [engine]:
        await (interface := kind(engine)).open()
        before = (await engine.answers())["started"]

        async def restart():
            await interface.call(method, CASES[method], {})
            while True:
                with contextlib.suppress(Refused):
                    if (await engine.answers())["started"] != before:
                        return

        async def stop():
            # Reaped meanwhile: the CLI waits for the engine to go, and this process is its parent.
            await asyncio.gather(exit_of(engine.daemon), interface.call(method, CASES[method], {}))

        return await timed(restart if method == _RESTART else stop)()
