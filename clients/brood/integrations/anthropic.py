"""For Anthropic's SDK: `client.beta.messages.tool_runner(..., tools=[BroodBashTool()])`."""

import asyncio
import os
import threading
from typing import Unpack

from brood._core.transport import run_sync
from brood.integrations._commands import (
    Adapter,
    Commands,
    Options,
    check_max_output,
    check_timeout,
)
from brood.integrations._extras import needs_extra
from brood.integrations._text import BYTES_PER_CHARACTER, fit, timed_out, unusual_ending, with_line
from brood_protocol.data import Ok, Result

with needs_extra("anthropic"):
    from anthropic.lib.tools import BetaAsyncBuiltinFunctionTool, BetaBuiltinFunctionTool, ToolError
    from anthropic.types.beta import BetaCacheControlEphemeralParam, BetaToolBash20250124Param

__all__ = ["AsyncBroodBashTool", "BroodBashTool"]

_SHELL_GONE = (
    "[This command did not run, because the shell is gone. The next one starts a new shell in the "
    "original working directory, without the old shell's variables and background jobs.]"
)


class _BashTool(Adapter):
    def __init__(
        self,
        cwd: str | os.PathLike[str] = ".",
        *,
        timeout: float | None = 295,
        max_output: int = 30_000,
        cache_control: BetaCacheControlEphemeralParam | None = None,
        **options: Unpack[Options],
    ) -> None:
        """`timeout` is in seconds and `max_output` in characters. Both default to the SDK's own."""
        options.setdefault("inherit_env", True)
        options["env"] = {"TERM": "dumb", **(options.get("env") or {})}
        super().__init__("BroodBashTool", cwd, options)
        self._timeout, self._max_output = check_timeout(timeout), check_max_output(max_output)
        self._cache_control, self._has_shell = cache_control, False
        # Calls take turns, since each starts from the state that the one before it left.
        self._thread_turn, self._task_turn = threading.Lock(), asyncio.Lock()

    def to_dict(self) -> BetaToolBash20250124Param:
        tool: BetaToolBash20250124Param = {"type": "bash_20250124", "name": "bash"}
        if self._cache_control is not None:
            tool["cache_control"] = self._cache_control
        return tool

    async def _call(self, commands: Commands, input: object) -> str:
        given = input if isinstance(input, dict) else {}
        command = given.get("command")
        if given.get("restart") is True:
            await self._clean_up(commands)
            if not command:
                return "bash session restarted"
        if not (command and isinstance(command, str)):
            raise ToolError("bash: command is required")
        result = await self._run(commands, command)
        text = self._text(result)
        if not isinstance(result.outcome, Ok):
            raise ToolError(text or "(no output)")  # the API refuses an error with no content
        return text

    async def _run(self, commands: Commands, command: str) -> Result:
        shell = self._settings.tag
        exists = any(row.shell == shell for row in await commands.call("shells"))
        if self._has_shell and not exists:  # the command might rely on an earlier `cd`
            self._has_shell = False
            raise ToolError(_SHELL_GONE)
        # Given to a shell that exists, a place would override its directory and variables.
        params = commands.describe(command, self._timeout)
        params |= {} if exists else self._settings.place()
        limit = self._max_output * BYTES_PER_CHARACTER
        result = await commands.result(**params, shell=shell, limit=limit, encoding="clean")
        self._has_shell = exists or result.cwd is not None
        return result

    def _text(self, result: Result) -> str:
        """Laid out as by the SDK's own bash tool, which puts stderr first after a failure."""
        [(stdout, stderr)] = fit([result], self._max_output)
        if timed_out(result):
            stderr += f"\ncommand timed out after {self._timeout:g}s\n"
        stderr = with_line(with_line(stderr, unusual_ending(result)), result.shell_warning or "")
        first, second = (stdout, stderr) if isinstance(result.outcome, Ok) else (stderr, stdout)
        return (first + ("\n" if stderr else "") + second).rstrip("\n")

    async def _clean_up(self, commands: Commands) -> None:
        await super()._clean_up(commands)
        place = {**self._settings.place(), "caller": self._settings.caller}
        await commands.call("shell.reset", shell=self._settings.tag, **place)
        self._has_shell = False


class BroodBashTool(_BashTool, BetaBuiltinFunctionTool):
    """The `bash` tool, for `Anthropic`. Its directory and variables last, past a timeout too."""

    def call(self, input: object) -> str:
        with self._thread_turn:
            return run_sync(self._call(self._blocking, input))


class AsyncBroodBashTool(_BashTool, BetaAsyncBuiltinFunctionTool):
    """The same as `BroodBashTool`, for `AsyncAnthropic`."""

    async def call(self, input: object) -> str:
        async with self._task_turn:
            return await self._call(self._async, input)
