"""For pydantic-ai: `Agent(model, capabilities=[BroodWorkspace(cwd)])`."""

import asyncio
import contextvars
import io
import os
from collections.abc import Coroutine, Mapping
from typing import Any, TypeVar, Unpack

from brood._core.client import new_key
from brood._core.output import OutputReader
from brood.errors import Timeout, translated
from brood.integrations._commands import (
    NO_POOL,
    Adapter,
    Options,
    ToolCall,
    check_max_output,
    check_timeout,
)
from brood.integrations._extras import needs_extra
from brood.integrations._text import timed_out, unusual_ending, with_line
from brood.status import status_of
from brood_protocol.data import Panic, Result, Sample, Stopped, Stream

with needs_extra("pydantic-ai"):
    import anyio
    from pydantic_ai import ModelResponse, RunContext, ToolCallPart, ToolDefinition
    from pydantic_ai.capabilities import (
        AbstractCapability,
        ValidatedToolArgs,
        WrapToolExecuteHandler,
    )
    from pydantic_ai.workspaces import (
        AuthorityWorkspace,
        CommandResult,
        Workspace,
        WorkspaceBackend,
        WorkspaceCommand,
        WorkspaceError,
        WorkspaceOutputLimitError,
        WorkspaceRef,
        WorkspaceTimeoutError,
        WorkspaceUnavailableError,
    )

__all__ = ["BroodWorkspace"]

T = TypeVar("T")

_INLINE = 128 << 10
"""Bytes of a stream that come with the result. Their first half is the preview of a long one."""

_SIZE_CHECK = 0.25
"""Seconds between looks at how much a running command has written."""

_tool_call = contextvars.ContextVar[ToolCall | None]("brood_tool_call", default=None)


class BroodWorkspace(Adapter, AbstractCapability[Any]):
    """The directory `cwd` on the engine's machine, as a workspace backend.

    It is also the capability that gives that workspace to an agent's runs. Only as a capability
    does it learn the ids of tool calls, which a resumed run needs.

    A command that writes over `max_output` bytes is stopped, with `WorkspaceOutputLimitError`.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__  # the base class compares only its own fields

    def __init__(
        self,
        cwd: str | os.PathLike[str] = ".",
        *,
        max_output: int = 10 << 20,
        **options: Unpack[Options],
    ) -> None:
        super().__init__("BroodWorkspace", cwd, options)
        self._max_output = check_max_output(max_output)
        address = self._settings.endpoint.url or ""
        self._ref = WorkspaceRef(
            provider="brood", id=address + os.path.normpath(self._settings.cwd)
        )
        self._attached = False
        self._working_dir: str | None = None

    def get_workspace(
        self, ctx: RunContext[Any], *, ref: WorkspaceRef | None
    ) -> WorkspaceBackend | None:
        """Declines any other ref, so that a message history cannot lead it to another directory."""
        if ref not in (None, self._ref):
            return None
        self._attached |= ref is not None
        if self.authority == "operator":
            return self
        return AuthorityWorkspace(Workspace(self), authority=self.authority)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: ValidatedToolArgs,
        handler: WrapToolExecuteHandler,
    ) -> Any:
        # Some models number their calls afresh in each response, so the id alone may repeat.
        asked = (m.timestamp for m in reversed(ctx.messages) if isinstance(m, ModelResponse))
        when = next((time.timestamp() for time in asked), None)
        token = _tool_call.set(ToolCall(f"{call.tool_call_id} {when}"))
        try:
            return await handler(args)
        finally:
            _tool_call.reset(token)

    @property
    def ref(self) -> WorkspaceRef | None:
        """None until the engine has found the directory."""
        return self._ref if self._attached else None

    async def working_dir(self) -> str:
        here = not self._settings.endpoint.url  # then a look of our own saves a command
        if not (self._working_dir and here and os.path.isdir(self._working_dir)):
            params = self._async.describe(["/bin/sh", "-c", "pwd -P"], None, title="pwd -P")
            params |= self._settings.env_params(self._working_dir) | NO_POOL
            result = await _to_the_end(self._async.run(**params, limit=_INLINE))
            if status_of(result.outcome):
                raise WorkspaceUnavailableError(unusual_ending(result) or result.stderr.data)
            self._working_dir, self._attached = result.stdout.data.removesuffix("\n"), True
        return self._working_dir

    async def run(
        self,
        command: WorkspaceCommand,
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        if isinstance(command, str) != shell:
            raise TypeError("a string command needs shell=True, and an argv needs shell=False")
        check_timeout(timeout)
        title = command if isinstance(command, str) else None
        argv = ["/bin/sh", "-c", command] if isinstance(command, str) else list(command)
        params = self._async.describe(argv, timeout, _tool_call.get(), title)
        env_params = self._settings.env_params(self._working_dir or await self.working_dir(), env)
        params = {"key": new_key(), **params, **env_params}
        result = await _to_the_end(self._run_within_limit(params))
        if self._is_too_long(result):
            raise WorkspaceOutputLimitError(
                f"the command wrote more than {self._max_output} bytes; "
                "redirect its output to a file, and read a part of that",
                limit=self._max_output,
                stdout=result.stdout.data,
                stderr=result.stderr.data,
            )
        stdout, stderr = await self._whole(result, "stdout"), await self._whole(result, "stderr")
        if timed_out(result):
            message = f"command timed out after {timeout:g}s and was killed"
            raise WorkspaceTimeoutError(message, stdout=stdout, stderr=stderr)
        if isinstance(result.outcome, Stopped | Panic):  # it has no exit code
            raise WorkspaceError(unusual_ending(result))
        await self.working_dir()  # raises if the directory has gone
        stderr = with_line(stderr, unusual_ending(result))
        return CommandResult(exit_code=status_of(result.outcome), stdout=stdout, stderr=stderr)

    async def _run_within_limit(self, params: dict[str, Any]) -> Result:
        """Each repeat of the `run`, under its key, waits again for the same command."""
        while True:
            try:
                return await self._async.run(**params, timeout=_SIZE_CHECK, limit=_INLINE)
            except Timeout as waiting:
                if waiting.sample and self._is_too_long(waiting.sample):
                    await self._async.call("cancel", id=waiting.sample.id, keep=True)

    def _is_too_long(self, output: Result | Sample) -> bool:
        return output.stdout.size + output.stderr.size > self._max_output

    async def _whole(self, result: Result, stream: Stream) -> str:
        output = result.stdout if stream == "stdout" else result.stderr
        if not output.omitted:
            return output.data + output.tail
        whole, transport = io.BytesIO(), self._async.channel().transport
        with translated():
            reader = OutputReader(transport, result.id, stream, 0, output.size)
            if missing := await reader.copy(whole.write):
                raise WorkspaceError(f"{missing} bytes of the command's {stream} were not stored")
        return whole.getvalue().decode(errors="replace")


async def _to_the_end(work: Coroutine[Any, Any, T]) -> T:
    """If cancelled, wait until `work` has stopped its command.

    An anyio scope cancels every `await` in it, which would leave that to go on in the background.
    """
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        task.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.gather(task, return_exceptions=True)
        raise
