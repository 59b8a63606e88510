"""For the OpenAI Agents SDK: `Agent(..., tools=[ShellTool(executor=BroodExecutor())])`."""

import os
from typing import Unpack

from brood.endpoint import Unreachable
from brood.errors import BroodError
from brood.integrations._commands import (
    Adapter,
    Options,
    ToolCall,
    check_max_output,
    check_timeout,
)
from brood.integrations._extras import needs_extra
from brood.integrations._text import BYTES_PER_CHARACTER, fit, timed_out, unusual_ending, with_line
from brood.status import OWN_ERROR, status_of
from brood_protocol.data import Result

with needs_extra("openai-agents"):
    from agents import ShellCallOutcome, ShellCommandOutput, ShellCommandRequest, ShellResult

__all__ = ["BroodExecutor"]


class BroodExecutor(Adapter):
    """Runs the commands of a shell call in turn, each in a fresh bash in `cwd`.

    `timeout` is for each command of a call that gives no `timeout_ms`. A timeout ends the call.
    `max_output` bounds a call's characters, and the call's `max_output_length` may lower it.
    """

    def __init__(
        self,
        cwd: str | os.PathLike[str] = ".",
        *,
        timeout: float | None = 300,
        max_output: int = 100_000,
        **options: Unpack[Options],
    ) -> None:
        options.setdefault("inherit_env", True)
        super().__init__("BroodExecutor", cwd, options)
        self._timeout, self._max_output = check_timeout(timeout), check_max_output(max_output)

    async def __call__(self, request: ShellCommandRequest) -> ShellResult:
        action, call = request.data.action, ToolCall(request.data.call_id)
        asked = action.max_output_length
        room = self._max_output if asked is None else min(max(asked, 0), self._max_output)
        milliseconds = action.timeout_ms or 0
        timeout = milliseconds / 1000 if milliseconds > 0 else self._timeout
        results: list[Result] = []
        refused: list[ShellCommandOutput] = []
        for command in action.commands:
            try:
                params = self._async.describe(command, timeout, call) | self._settings.env_params()
                results.append(await self._async.run(**params, limit=room * BYTES_PER_CHARACTER))
            except (BroodError, Unreachable, ValueError) as error:
                # Raising would hide from the model that the commands before this one have run.
                failed = ShellCallOutcome("exit", OWN_ERROR)
                refused.append(ShellCommandOutput("", f"brood: {error}\n", failed, command))
            if refused or timed_out(results[-1]) or unusual_ending(results[-1]):
                break
        # The SDK would cut the end off, where errors usually are, so all is made to fit here.
        notes = [*map(unusual_ending, results), *(output.stderr for output in refused)]
        texts = fit(results, max(room - sum(len(note) + 1 for note in notes if note), 0))
        ran = [
            ShellCommandOutput(stdout, with_line(stderr, note), _outcome(result), command)
            for command, result, (stdout, stderr), note in zip(
                action.commands, results, texts, notes, strict=False
            )
        ]
        return ShellResult(ran + refused, max_output_length=asked)


def _outcome(result: Result) -> ShellCallOutcome:
    if timed_out(result):
        return ShellCallOutcome("timeout")
    return ShellCallOutcome("exit", status_of(result.outcome))
