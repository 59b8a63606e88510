"""Waiting on one worker without claiming it."""

import asyncio
import base64
import contextlib

from msgspec.structs import asdict

from brood.errors import Claimed, Conflict, Timeout
from brood.tools.arguments import Until
from brood.tools.session import EngineSession
from brood.tools.wording import clip
from brood_common.text import format_duration, printable

_PROMPT_SILENCE = 1.0
_LONGEST_PROMPT = 4096


def report(until: Until, met: bool) -> str:
    if until.port:
        return f"It {'listens' if met else 'did not listen'} on port {until.port}."
    if until.idle is not None:
        return f"It has been quiet for {format_duration(until.idle)}." if met else ""
    matched = "matched" if met else "did not match"
    return f"Its new output {matched} `{clip(printable(until.pattern or ''), 80)}`."


async def for_end(engine: EngineSession, worker: int, timeout: float) -> None:
    with contextlib.suppress(Timeout, Claimed):
        await engine.call("first_settled", ids=[worker], timeout=timeout)


async def for_condition(
    engine: EngineSession, worker: int, until: Until, timeout: float, offset: int
) -> bool:
    """False if the time ran out, or the worker ended first. A pattern is sought from `offset`."""
    start = None if until.pattern is None else offset
    try:
        await engine.call("wait_for", id=worker, timeout=timeout, offset=start, **asdict(until))
    except (Timeout, Conflict):
        return False
    return True


async def for_prompt(engine: EngineSession, worker: int, timeout: float) -> bool:
    """Whether it fell silent in the middle of a line, as a program does that waits for input."""
    clock = asyncio.get_running_loop().time
    end, quiet = clock() + timeout, Until(idle=_PROMPT_SILENCE)
    while await for_condition(engine, worker, quiet, max(0, end - clock()), 0):
        last = await engine.read(worker, -_LONGEST_PROMPT, _LONGEST_PROMPT)
        if last.data.rpartition("\n")[2].strip():
            return True
    return False


async def line_start(engine: EngineSession, worker: int, offset: int) -> int:
    """Where the line that holds `offset` began, or as far back as a prompt can reach."""
    start = max(0, offset - _LONGEST_PROMPT)
    if start == offset:
        return offset
    before = await engine.read(worker, start, offset - start, "base64")
    return offset if before.dropped else start + base64.b64decode(before.data).rfind(b"\n") + 1
