"""Waiting on one worker without claiming it."""

import asyncio
import base64
import contextlib
from typing import Annotated, Any, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema, model_validator

from brood.errors import Claimed, Conflict, Timeout
from brood.mcp.session import EngineSession
from brood.mcp.wording import clip
from brood_common.text import format_duration, printable

_PROMPT_SILENCE = 1.0
_LONGEST_PROMPT = 4096


class Condition(BaseModel):
    """What `wait_for` takes. A bare string stands for a pattern."""

    model_config = ConfigDict(extra="forbid")

    pattern: str | None = Field(default=None, max_length=4096)
    port: int | None = Field(default=None, ge=1, le=65535)
    idle: float | None = Field(default=None, ge=0, le=1e9)

    @model_validator(mode="before")
    @classmethod
    def _from_string(cls, given: Any) -> Any:
        return {"pattern": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if [self.pattern, self.port, self.idle].count(None) != 2:
            raise ValueError('give exactly one of pattern, port and idle, as in {"port": 3000}')
        return self

    def report(self, met: bool) -> str:
        if self.port:
            return f"It {'listens' if met else 'did not listen'} on port {self.port}."
        if self.idle is not None:
            return f"It has been quiet for {format_duration(self.idle)}." if met else ""
        matched = "matched" if met else "did not match"
        return f"Its new output {matched} `{clip(printable(self.pattern or ''), 80)}`."


# Written out, since some clients do not follow the $ref that pydantic would make.
Until: TypeAlias = Annotated[
    Condition | None,
    WithJsonSchema(
        {
            "type": "object",
            "description": "Return as soon as this holds; the command goes on. Give one field.",
            "properties": {
                "pattern": {"type": "string", "description": "A regex matches its new output."},
                "port": {"type": "integer", "description": "It listens on this port."},
                "idle": {"type": "number", "description": "It prints nothing for these seconds."},
            },
        }
    ),
]


async def for_end(engine: EngineSession, worker: int, timeout: float) -> None:
    with contextlib.suppress(Timeout, Claimed):
        await engine.call("first_settled", ids=[worker], timeout=timeout)


async def for_condition(
    engine: EngineSession, worker: int, until: Condition, timeout: float, offset: int
) -> bool:
    """False if the time ran out, or the worker ended first. A pattern is sought from `offset`."""
    start = None if until.pattern is None else offset
    try:
        await engine.call(
            "wait_for", id=worker, timeout=timeout, offset=start, **until.model_dump()
        )
    except (Timeout, Conflict):
        return False
    return True


async def for_prompt(engine: EngineSession, worker: int, timeout: float) -> bool:
    """Whether it fell silent in the middle of a line, as a program does that waits for input."""
    clock = asyncio.get_running_loop().time
    end, quiet = clock() + timeout, Condition(idle=_PROMPT_SILENCE)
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
