"""The toolbox on stdio, and the server's life."""

import asyncio
import contextlib
import itertools
import signal

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from brood.mcp.notices import offering
from brood.tools import Toolbox
from brood_common.text import format_duration
from brood_protocol import __version__

_READ_ONLY = types.ToolAnnotations(read_only_hint=True, open_world_hint=False)
_CLOSE_TIMEOUT = 10  # seconds; an engine that is away must not keep the server from ending
_REPLY_TIMEOUT = 50  # many clients give up on a call after 60 s, and some do not cancel it
_PROGRESS_EVERY = 5


def serve(session: str | None, cwd: str | None, login: bool, notices: str | None) -> None:
    """Serve on stdio until the client leaves. Its workers end then, unless `session` names one."""
    toolbox = Toolbox(session, cwd=cwd, login=login, reply_timeout=_REPLY_TIMEOUT)
    asyncio.run(_serve(toolbox, notices))


async def _serve(toolbox: Toolbox, notices: str | None) -> None:
    serving = asyncio.create_task(_answer(toolbox))
    signalled: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, signalled.put_nowait, number)
    stopping = asyncio.create_task(signalled.get())
    async with offering(toolbox, notices) if notices else contextlib.nullcontext():
        await asyncio.wait([serving, stopping], return_when=asyncio.FIRST_COMPLETED)
    await asyncio.wait([asyncio.create_task(toolbox.close())], timeout=_CLOSE_TIMEOUT)
    if stopping.done():  # the SDK reads stdin in a thread that nothing can interrupt
        signal.signal(stopping.result(), signal.SIG_DFL)
        signal.raise_signal(stopping.result())
    await serving


async def _answer(toolbox: Toolbox) -> None:
    async def list_tools(*_: object) -> types.ListToolsResult:
        tools = [
            types.Tool(
                name=tool.name,
                description=tool.description,
                input_schema=tool.schema,
                annotations=_READ_ONLY if tool.read_only else None,
            )
            for tool in toolbox.tools
        ]
        return types.ListToolsResult(tools=tools)

    async def call_tool(
        context: ServerRequestContext, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        progress = asyncio.create_task(_report_progress(context))
        try:
            reply = await toolbox.call(params.name, params.arguments or {})
        finally:
            progress.cancel()
        content = types.TextContent(type="text", text=reply.text)
        return types.CallToolResult(content=[content], is_error=reply.failed)

    server = Server(
        "brood",
        version=__version__,
        instructions=toolbox.instructions,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


async def _report_progress(context: ServerRequestContext) -> None:
    """Some clients abort a call that sends none. The SDK sends it only if the client asked."""
    for waited in itertools.count(_PROGRESS_EVERY, _PROGRESS_EVERY):
        await asyncio.sleep(_PROGRESS_EVERY)
        await context.session.report_progress(waited, message=f"waited {format_duration(waited)}")
