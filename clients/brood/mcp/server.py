"""The server's life, and the one place where an error becomes a reply."""

import asyncio
import signal
from typing import Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError, UnexpectedToolError
from mcp.types import CallToolResult, InputRequiredResult, ToolAnnotations
from pydantic import ValidationError

from brood.endpoint import Unreachable
from brood.mcp.session import EngineSession, reason
from brood.mcp.tools import Tools
from brood.mcp.tracker import Reply, ReplyTracker
from brood_protocol import __version__
from brood_protocol.errors import Refusal

_INSTRUCTIONS = (
    "Runs shell commands that may take long, print much or ask questions. The pattern: `run` it; "
    "if it is still going, do something else; then `await` it. Never sleep or poll. Each reply "
    "ends with a notice for any other command that has ended since."
)
_READ_ONLY = ToolAnnotations(read_only_hint=True, open_world_hint=False)
_CLOSE_TIMEOUT = 10  # seconds; an engine that is away must not keep the server from ending


def serve(session: str | None) -> None:
    """Serve on stdio until the client leaves. Its workers end then, unless `session` names one."""
    asyncio.run(_serve(session))


async def _serve(session: str | None) -> None:
    engine = EngineSession(session)
    tracker = ReplyTracker(engine)
    serving = asyncio.create_task(_Server(tracker, Tools(engine, tracker)).run_stdio_async())
    signalled: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, signalled.put_nowait, number)
    stopping = asyncio.create_task(signalled.get())
    await asyncio.wait([serving, stopping], return_when=asyncio.FIRST_COMPLETED)
    await asyncio.wait([asyncio.create_task(_leave(tracker, engine))], timeout=_CLOSE_TIMEOUT)
    if stopping.done():  # the SDK reads stdin in a thread that nothing can interrupt
        signal.signal(stopping.result(), signal.SIG_DFL)
        signal.raise_signal(stopping.result())
    await serving


async def _leave(tracker: ReplyTracker, engine: EngineSession) -> None:
    await tracker.flush()
    await engine.close()


class _Server(MCPServer[None]):
    def __init__(self, tracker: ReplyTracker, tools: Tools) -> None:
        super().__init__(
            "brood", instructions=_INSTRUCTIONS, version=__version__, log_level="WARNING"
        )
        self._tracker = tracker
        read_only = (tools.await_, tools.output, tools.workers)
        for tool in tools.run, tools.await_, tools.output, tools.send, tools.cancel, tools.workers:
            self.add_tool(
                tool,
                name=tool.__name__.rstrip("_"),
                description=" ".join((tool.__doc__ or "").split()),
                annotations=_READ_ONLY if tool in read_only else None,
            )

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[None, Any] | None = None
    ) -> CallToolResult | InputRequiredResult:
        try:
            await self._refuse_unknown(name, arguments)
            return await super().call_tool(name, arguments, context)
        except ToolError as error:
            cause = error.__cause__ or error
            if isinstance(error, UnexpectedToolError) and not isinstance(
                cause, Refusal | Unreachable
            ):
                raise
            reply = Reply(f"{name[:40]}: {_explain(cause)[:2000]}", failed=True)
            return await self._tracker.deliver(reply, ask=not isinstance(cause, Unreachable))

    async def _refuse_unknown(self, name: str, arguments: dict[str, Any]) -> None:
        """The SDK would drop them, and the model would believe that they had worked."""
        for tool in await self.list_tools():
            known = tool.input_schema.get("properties", {})
            if tool.name == name and (unknown := [key for key in arguments if key not in known]):
                takes = ", ".join(known) or "none"
                raise ToolError(f"there is no argument {unknown[0][:40]!r}; it takes {takes}")


def _explain(error: BaseException) -> str:
    if isinstance(error, ValidationError):
        faults = (
            f"`{'.'.join(map(str, fault['loc']))}`: {fault['msg'].removeprefix('Value error, ')}"
            for fault in error.errors()
        )
        return "; ".join(faults) + ". Nothing was done."
    return reason(error) if isinstance(error, Refusal) else str(error)
