"""Runs an `async def` body, and turns SIGTERM into an exception at its current `await`."""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from typing import Any

from brood import _runner


class Cancelled(_runner.Cancelled, asyncio.CancelledError):
    """Both, so that the body's handlers and asyncio's own each know it."""

    __module__ = "brood"


class Runner:
    def __init__(self, body: Coroutine[Any, Any, object]) -> None:
        self._body = body
        self._task: asyncio.Task[Any] | None = None
        self._stop_pending = False
        self._error: BaseException | None = None

    def run(self) -> object:
        value = asyncio.run(self._main())
        if self._error:
            raise self._error
        return value

    def cancel(self) -> None:
        """Called in a signal handler, so perhaps from inside the event loop's own code."""
        task = self._task
        if task is not None and task.done():
            return
        if task is None or asyncio.current_task(task.get_loop()) is task:
            raise Cancelled("this worker was told to stop")
        self._stop_pending = True
        task.get_loop().call_soon_threadsafe(task.cancel)

    async def _main(self) -> object:
        self._task = asyncio.current_task()
        try:
            return await self
        except BaseException as error:  # asyncio would put its own in place of a cancellation
            self._error = error
            return None

    def __await__(self) -> Generator[Any, Any, object]:
        step: Callable[[Any], Any] = self._body.send
        given: Any = None
        while True:
            try:
                awaited = step(given)
            except StopIteration as end:
                return end.value
            try:
                step, given = self._body.send, (yield awaited)
            except BaseException as error:
                step, given = self._body.throw, error
                if self._stop_pending and isinstance(error, asyncio.CancelledError):
                    self._stop_pending, given = False, Cancelled("this worker was told to stop")
