"""`brood tools`: a Toolbox for a program in another language, as lines of JSON on stdio.

The first line in holds the Toolbox's options, and the first line out describes the tools. Each
later request has an `id`, and gets one answer with that `id`:

    {"id": 1, "tool": "run", "arguments": {...}, "key": "..."}    `result` is a Reply
    {"id": 2, "until_idle": true}           `result` is the next Notice, or null at their end
    {"id": 2, "cancel": true}               request 2 is answered now, with null if it was not over

An answer has `error` instead if the engine could not be asked. The end of input closes the toolbox.
"""

import asyncio
import functools
import sys
from typing import Any

import msgspec

from brood.tools.toolbox import Toolbox


class _Options(msgspec.Struct, forbid_unknown_fields=True):
    session: str | None = None
    cwd: str | None = None
    login: bool = False
    home: str | None = None
    url: str | None = None
    token: str | None = None


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    id: int
    tool: str | None = None
    arguments: dict[str, Any] = {}
    key: str | None = None
    until_idle: bool = False
    cancel: bool = False


async def serve() -> None:
    """Raises msgspec.DecodeError for a line that is not as described above."""
    options = msgspec.json.decode(await _read_line(), type=_Options)
    running: dict[int, asyncio.Task[object]] = {}

    def answer(number: int, task: asyncio.Task[object]) -> None:
        running.pop(number, None)
        if task.cancelled():
            _write({"id": number, "result": None})
        elif error := task.exception():
            _write({"id": number, "error": str(error) or repr(error)})
        else:
            _write({"id": number, "result": task.result()})

    async with Toolbox(**msgspec.structs.asdict(options)) as toolbox:
        tools = {t.name: {"description": t.description, "schema": t.schema} for t in toolbox.tools}
        _write({"id": 0, "result": {"instructions": toolbox.instructions, "tools": tools}})
        try:
            while line := await _read_line():
                request = msgspec.json.decode(line, type=_Request)
                if not request.cancel:
                    task = running[request.id] = asyncio.create_task(_perform(toolbox, request))
                    task.add_done_callback(functools.partial(answer, request.id))
                elif request.id in running:
                    running[request.id].cancel()
        finally:
            for task in running.values():
                task.cancel()
            await asyncio.gather(*running.values(), return_exceptions=True)


async def _perform(toolbox: Toolbox, request: _Request) -> object:
    if request.tool is None:
        return await anext(toolbox.notices(until_idle=request.until_idle), None)
    return await toolbox.call(request.tool, request.arguments, key=request.key)


async def _read_line() -> bytes:
    return await asyncio.to_thread(sys.stdin.buffer.readline)


def _write(message: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(message) + b"\n")
    sys.stdout.buffer.flush()
