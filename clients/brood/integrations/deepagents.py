"""For deepagents: `create_deep_agent(model, backend=BroodBackend(cwd))`."""

import copy
import functools
import json
import os
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar, Unpack

from brood._core.transport import run_sync
from brood.errors import BroodError
from brood.integrations import _files
from brood.integrations._commands import (
    NO_POOL,
    Adapter,
    Commands,
    Options,
    ToolCall,
    check_max_output,
    check_timeout,
)
from brood.integrations._extras import needs_extra
from brood.integrations._text import fit, timed_out, unusual_ending, with_line
from brood.status import status_of

with needs_extra("deepagents"):
    from deepagents.backends.protocol import (
        FILE_NOT_FOUND,
        INVALID_PATH,
        IS_DIRECTORY,
        PERMISSION_DENIED,
        ExecuteResponse,
        FileDownloadResponse,
        FileUploadResponse,
    )
    from deepagents.backends.sandbox import BaseSandbox
    from langgraph.config import get_config

__all__ = ["BroodBackend"]

P = ParamSpec("P")
R = TypeVar("R")

_MAX_FILE_TOOL_OUTPUT = 16 << 20
_TOO_MUCH = json.dumps({"error": "the answer is over 16 MiB; ask for less"})
_FILE_ERRORS: dict[type[Exception], str] = {
    FileNotFoundError: FILE_NOT_FOUND,
    IsADirectoryError: IS_DIRECTORY,
    PermissionError: PERMISSION_DENIED,
    ValueError: INVALID_PATH,
}

_call_of_task = functools.lru_cache(maxsize=4096)(ToolCall)


def _file_tool(
    method: Callable[Concatenate[BaseSandbox, P], R],
) -> Callable[Concatenate["BroodBackend", P], R]:
    """For a method that parses what `execute` gives, and would take a part of it for the whole."""

    @functools.wraps(method)
    def uncut(self: "BroodBackend", /, *args: P.args, **kwargs: P.kwargs) -> R:
        backend = copy.copy(self)
        backend._for_file_tool = True
        return method(backend, *args, **kwargs)

    return uncut


class BroodBackend(Adapter, BaseSandbox):
    """Commands run by `sh` in `cwd`, and files by their real paths, on the engine's machine.

    `timeout` is for a command that gives none. `max_output` bounds a command's bytes.
    """

    def __init__(
        self,
        cwd: str | os.PathLike[str] = ".",
        *,
        timeout: float | None = 120,
        max_output: int = 512 << 10,
        **options: Unpack[Options],
    ) -> None:
        super().__init__("BroodBackend", cwd, options)
        self._timeout, self._max_output = check_timeout(timeout), check_max_output(max_output)
        self._for_file_tool = False

    ls, als = _file_tool(BaseSandbox.ls), _file_tool(BaseSandbox.als)
    read, aread = _file_tool(BaseSandbox.read), _file_tool(BaseSandbox.aread)
    grep, agrep = _file_tool(BaseSandbox.grep), _file_tool(BaseSandbox.agrep)
    glob, aglob = _file_tool(BaseSandbox.glob), _file_tool(BaseSandbox.aglob)

    @property
    def id(self) -> str:
        return f"{self.session}/{self._settings.tag}"

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Run `command`, with stderr merged into stdout. A `timeout` of 0 means none."""
        return run_sync(self._execute(self._blocking, command, timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return await self._execute(self._async, command, timeout)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [run_sync(_upload(self._blocking, *file)) for file in files]

    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [await _upload(self._async, *file) for file in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [run_sync(_download(self._blocking, path)) for path in paths]

    async def adownload_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [await _download(self._async, path) for path in paths]

    async def _execute(
        self, commands: Commands, command: str, timeout: int | None
    ) -> ExecuteResponse:
        if not (command and isinstance(command, str)):
            return ExecuteResponse("Error: Command must be a non-empty string.", 1)
        seconds = self._timeout if timeout is None else check_timeout(timeout or None)
        limit = _MAX_FILE_TOOL_OUTPUT if self._for_file_tool else self._max_output
        call = None if self._for_file_tool else _current_call()
        try:
            params = commands.describe(["/bin/sh", "-c", command], seconds, call, title=command)
            params |= self._settings.env_params() | (NO_POOL if self._for_file_tool else {})
            result = await commands.run(**params, merge=True, limit=limit)
        except (BroodError, ConnectionError) as error:
            return ExecuteResponse(f"Error executing command ({type(error).__name__}): {error}", 1)
        truncated = bool(result.stdout.omitted)
        if truncated and self._for_file_tool:
            return ExecuteResponse(_TOO_MUCH, 1, truncated)
        [(output, _)] = fit([result], limit)
        output = with_line(output, unusual_ending(result))
        if timed_out(result):
            before = f"\n\nOutput before the timeout:\n{output}" if output else ""
            output = (
                f"Error: Command timed out after {seconds:g} seconds. "
                f"For long-running commands, re-run with a longer timeout.{before}"
            )
        return ExecuteResponse(output, status_of(result.outcome), truncated)


def _current_call() -> ToolCall | None:
    """LangGraph runs each tool call as a task, whose id is the same in a resumed run."""
    try:
        task = get_config().get("metadata", {}).get("langgraph_checkpoint_ns")
    except RuntimeError:  # called from outside a graph
        return None
    return _call_of_task(task) if task else None


async def _upload(commands: Commands, path: str, content: bytes) -> FileUploadResponse:
    try:
        await _files.write(commands, path, content)
    except (OSError, ValueError, BroodError) as error:
        return FileUploadResponse(path, _FILE_ERRORS.get(type(error), str(error)))
    return FileUploadResponse(path)


async def _download(commands: Commands, path: str) -> FileDownloadResponse:
    try:
        return FileDownloadResponse(path, await _files.read(commands, path))
    except (OSError, ValueError, BroodError) as error:
        return FileDownloadResponse(path, error=_FILE_ERRORS.get(type(error), str(error)))
