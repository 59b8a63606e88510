"""Waiting on one worker without claiming it."""

import asyncio
import base64
import contextlib
import re
from dataclasses import dataclass

from brood.errors import Claimed, Conflict, InvalidParams, Timeout
from brood.tools import hints
from brood.tools.arguments import Until
from brood.tools.session import EngineSession, reason
from brood.tools.wording import clip, name_ports, quoted

_LONGEST_PROMPT = 4096
# Seconds of silence after which a program is taken to be waiting.
_AT_SAME_PROMPT, _AFTER_INPUT, _AT_FIRST_PROMPT, _AS_SERVICE = 0.1, 0.4, 1.0, 2.0
_UNTIL_STUCK = 3.0  # seconds; Vim pauses for two after its warning, and may then run a script
_BUSY = 0.02  # CPU seconds between two looks
_HIDDEN_CURSOR = re.compile(r"\x1b\[\?25l(?!.*\x1b\[\?25h)", re.DOTALL)


@dataclass
class Finding:
    """What a wait found, and so how its worker is to be reported."""

    remark: str = ""
    answered: bool = False
    """Its output is what the model waited for, so it is shown in full though it still runs."""
    unmet: bool = False
    failed: bool = False
    echo: str = ""
    """Text that the model has typed, and need not read again."""


async def for_end(engine: EngineSession, worker: int, timeout: float) -> Finding:
    await _for_end(engine, worker, timeout)
    return Finding()


async def for_command(engine: EngineSession, worker: int, timeout: float) -> Finding:
    """Like `for_end`, but it soon returns for a command that is stuck without a terminal."""
    clock = _Clock(timeout)
    if not await _for_end(engine, worker, min(timeout, _UNTIL_STUCK)) and timeout > _UNTIL_STUCK:
        if hints.is_stuck(await _recent(engine, worker)):
            return Finding(hints.STUCK, failed=True)
        await _for_end(engine, worker, clock.left)
    return Finding()


async def for_condition(
    engine: EngineSession, worker: int, until: Until, timeout: float, offset: int
) -> Finding:
    """Patterns are sought from `offset`."""
    condition, fail_on = until.condition, until.fail_on or None
    start = offset if until.pattern or fail_on else None
    try:
        match = await engine.call(
            "wait_for", id=worker, timeout=timeout, offset=start, fail_on=fail_on, **condition
        )
    except InvalidParams as refusal:  # the command runs all the same, so its id must be told
        return Finding(f"`until` could not be used: {clip(reason(refusal), 300)}.", failed=True)
    except Conflict as ended:
        if "match" in ended.data:
            return Finding("It printed a match of `fail_on`.", answered=True, failed=True)
        return Finding(unmet="idle" not in condition)
    except Timeout as ran_out:
        return Finding(await _unmet(engine, worker, until, ran_out.data.get("ports")), unmet=True)
    if until.means_server:
        return Finding(f"It {'answers' if until.http else 'listens'} on port {match.port}.")
    return Finding("The pattern matched." if until.pattern else "", answered=True)


async def _unmet(engine: EngineSession, worker: int, until: Until, ports: list[int] | None) -> str:
    if until.means_server:
        if not ports:
            return "It listens on no port."
        late = f", but {quoted(until.http)} did not answer 2xx or 3xx" if until.http else " only"
        return f"It listens on {name_ports(ports)}{late}."
    if not until.pattern:
        return ""
    row = await engine.row(worker)
    silent = row.pid and not row.pty and not (await engine.read(worker, 0, 0)).size
    return f"The pattern did not match. {hints.BUFFERED if silent else ''}".rstrip()


async def for_service(engine: EngineSession, worker: int, timeout: float) -> Finding:
    """Until it listens on a port, or is neither printing nor computing."""
    listening = asyncio.create_task(for_condition(engine, worker, Until(port=0), timeout, 0))
    resting = asyncio.create_task(_for_rest(engine, worker, _AS_SERVICE, _Clock(timeout)))
    try:
        await asyncio.wait([listening, resting], return_when=asyncio.FIRST_COMPLETED)
        if listening.done():
            return listening.result()
        return Finding(unmet=not resting.result())
    finally:
        listening.cancel()
        resting.cancel()


async def for_prompt(engine: EngineSession, worker: int, timeout: float) -> Finding:
    """Until it falls silent in the way of a program that waits for input."""
    clock = _Clock(timeout)
    while await _for_silence(engine, worker, _AT_FIRST_PROMPT, clock):
        if await _asks(engine, worker):
            return Finding("It seems to wait for input.", answered=True)
    return Finding()


async def for_answer(engine: EngineSession, worker: int, timeout: float, prompt: str) -> Finding:
    """After input: until the `prompt` is back, or it is neither printing nor computing."""
    clock = _Clock(timeout)
    if prompt and await _for_silence(engine, worker, _AT_SAME_PROMPT, clock):
        if await last_line(engine, worker) == prompt:
            return Finding(answered=True)
    return Finding(answered=await _for_rest(engine, worker, _AFTER_INPUT, clock))


async def last_line(engine: EngineSession, worker: int) -> str:
    """The line that it has not finished, if any."""
    return (await _recent(engine, worker)).rpartition("\n")[2].strip()


async def line_start(engine: EngineSession, worker: int, offset: int) -> int:
    """Where the line that holds `offset` began, or as far back as a prompt can reach."""
    start = max(0, offset - _LONGEST_PROMPT)
    if start == offset:
        return offset
    before = await engine.read(worker, start, offset - start, "base64")
    return offset if before.dropped else start + base64.b64decode(before.data).rfind(b"\n") + 1


class _Clock:
    def __init__(self, timeout: float) -> None:
        self._now = asyncio.get_running_loop().time
        self._end = self._now() + timeout

    @property
    def left(self) -> float:
        return max(0, self._end - self._now())


async def _for_end(engine: EngineSession, worker: int, timeout: float) -> bool:
    try:
        with contextlib.suppress(Claimed):
            await engine.call("first_settled", ids=[worker], timeout=timeout)
    except Timeout:
        return False
    return True


async def _for_silence(engine: EngineSession, worker: int, seconds: float, clock: _Clock) -> bool:
    try:
        await engine.call("wait_for", id=worker, idle=seconds, timeout=clock.left)
    except (Timeout, Conflict):
        return False
    return True


async def _for_rest(engine: EngineSession, worker: int, seconds: float, clock: _Clock) -> bool:
    async def cpu() -> float:
        return float(sum(row.cpu or 0 for row in await engine.call("stats", ids=[worker])))

    used = await cpu()
    while await _for_silence(engine, worker, seconds, clock):
        used, before = await cpu(), used
        if used - before < _BUSY:
            return True
    return False


async def _asks(engine: EngineSession, worker: int) -> bool:
    """Whether it stopped in a line or after a question, shows a menu, or fills the screen."""
    text = await _recent(engine, worker)
    if text.rpartition("\n")[2].strip() or hints.ends_in_prompt(text):
        return True
    if _HIDDEN_CURSOR.search(await _recent(engine, worker, "text")):
        return True
    return bool((await engine.call("screen", id=worker)).full_screen)


async def _recent(engine: EngineSession, worker: int, encoding: str = "clean") -> str:
    return (await engine.read(worker, -_LONGEST_PROMPT, _LONGEST_PROMPT, encoding)).data
