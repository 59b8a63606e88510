"""For Anthropic's SDK: `client.beta.messages.tool_runner(..., tools=[BroodBashTool()])`."""

import asyncio
import os
import threading
import weakref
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
from brood.integrations._text import (
    BYTES_PER_CHARACTER,
    fit,
    reason,
    timed_out,
    unusual_ending,
    with_line,
)
from brood_protocol.data import Ok, Result

with needs_extra("anthropic"):
    from anthropic.lib.tools import BetaAsyncBuiltinFunctionTool, BetaBuiltinFunctionTool, ToolError
    from anthropic.types.beta import BetaCacheControlEphemeralParam, BetaToolBash20250124Param

__all__ = ["AsyncBroodBashTool", "BroodBashTool"]

_NAME = "BroodBashTool"
_SHELL_GONE = (
    "[This command did not run, because the shell is gone. The next one starts a new shell in the "
    "original working directory, without the old shell's variables and background jobs.]"
)

_shells_in_use = weakref.WeakValueDictionary[str, "_BashTool"]()
"""The runner closes no tool, and a session has room for only so many shells."""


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
        super().__init__(_NAME, cwd, options)
        self._timeout, self._max_output = check_timeout(timeout), check_max_output(max_output)
        self._cache_control, self._has_shell = cache_control, False
        # Calls take turns, since each starts from the state that the one before it left.
        self._thread_turn, self._task_turn = threading.Lock(), asyncio.Lock()
        _shells_in_use[self._settings.tag] = self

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
        shells = {row.shell for row in await commands.call("shells")}
        exists = shell in shells
        if self._has_shell and not exists:  # the command might rely on an earlier `cd`
            self._has_shell = False
            raise ToolError(_SHELL_GONE)
        params = commands.describe(command, self._timeout)
        if not exists:  # for a shell that exists, these would override its state
            params |= self._settings.env_params()
            await self._free_abandoned(commands, shells)
        limit = self._max_output * BYTES_PER_CHARACTER
        result = await commands.run(**params, shell=shell, limit=limit, encoding="clean")
        if not exists and reason(result) == "spawn":  # or the shell would move to a parent of `cwd`
            await self._clean_up(commands)
            raise ToolError(f"bash: cannot start in {self._settings.cwd}; check that it exists")
        self._has_shell = exists or result.cwd is not None
        return result

    async def _free_abandoned(self, commands: Commands, shells: set[str]) -> None:
        if not self._settings.named:
            for shell in shells:
                if shell.startswith(_NAME) and shell not in _shells_in_use:
                    await commands.call("shell.reset", shell=shell, caller=None)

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
        await commands.call("shell.reset", shell=self._settings.tag, caller=None)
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
