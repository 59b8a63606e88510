"""How a call blocks, and how a timeout, a lost connection or a shutdown interrupts it.

A handler's task is never cancelled, since it may already have claimed a result that it must send.
An interruption is raised only where the handler blocks through one of these methods, or checks.
"""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

from brood_engine.core.waits import Wait
from brood_engine.core.worker import Worker
from brood_engine.engine import Engine
from brood_engine.notifier import Notifier
from brood_protocol.errors import Refusal, Timeout

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


class _TimeIsUp(Timeout):
    pass


def _resolve(future: asyncio.Future[T], value: T) -> None:
    if not future.done():
        future.set_result(value)


class BlockingCall:
    def __init__(self, engine: Engine, request: object) -> None:
        self.engine, self.request = engine, request
        self.rollback_error: Refusal | None = None
        """Set when a failed commit undid the call's work. It replaces the handler's answer."""
        self._interruption: Refusal | None = None
        self._blocked: tuple[asyncio.Future[Any], Callable[[], object]] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._ignores_timeouts = False

    @property
    def is_blocked(self) -> bool:
        return self._blocked is not None and not self._blocked[0].done()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def limit(self, timeout: float | None, advice: str = "call again") -> None:
        """From now on, whatever still blocks after `timeout` raises Timeout."""
        if timeout is not None:
            error = _TimeIsUp(f"still waiting after {timeout:g} s; that harms nothing, so {advice}")
            self._timer = self.engine.loop.call_later(timeout, self.interrupt, error)

    @contextlib.contextmanager
    def for_at_most(self, timeout: float) -> Iterator[None]:
        """Leave the block with no error after `timeout`. Other interruptions still raise."""
        self.limit(timeout)
        with contextlib.suppress(_TimeIsUp):
            yield

    def ignore_timeouts(self) -> None:
        """Let no timeout end the call, because it has claimed a result that would then be lost."""
        self._ignores_timeouts = True
        if isinstance(self._interruption, Timeout):
            self._interruption = None

    def interrupt(self, error: Refusal) -> None:
        if self._ignores_timeouts and isinstance(error, Timeout):
            return
        self._interruption = self._interruption or error
        if self._blocked and not self._blocked[0].done():
            future, withdraw = self._blocked
            withdraw()
            future.set_result(error)

    def check(self) -> None:
        """Raise if the call has been interrupted."""
        if self._interruption:
            raise self._interruption

    async def wait(self, wait: Wait[T]) -> T:
        """Block until the core answers `wait`. An interrupted call claims nothing."""
        future: asyncio.Future[T | Refusal] = self.engine.loop.create_future()
        if self.rollback_error:
            raise self.rollback_error
        with self.engine:
            wait.prepare()
            self.check()
            wait.begin(functools.partial(_resolve, future))
        return await self._block(future, wait.withdraw)

    async def until(self, notifier: Notifier[K], key: K) -> None:
        """Block until the next notification for `key`."""
        self.check()
        future: asyncio.Future[Refusal | None] = self.engine.loop.create_future()
        wake = functools.partial(_resolve, future, None)
        notifier.listen(key, wake)
        await self._block(future, functools.partial(notifier.forget, key, wake))

    async def follow(self, work: asyncio.Future[T]) -> T:
        """Block until `work` is done. An interruption leaves it running."""
        self.check()
        future: asyncio.Future[Refusal | None] = self.engine.loop.create_future()

        def wake(_: object) -> None:
            _resolve(future, None)

        work.add_done_callback(wake)
        await self._block(future, functools.partial(work.remove_done_callback, wake))
        return work.result()

    async def until_activity(self, worker: Worker) -> None:
        """Block until a worker has more output, or has changed."""
        self.engine.keepers.arm(self.engine.current(worker))
        await self.until(self.engine.activity, worker.id)

    async def _block(
        self, future: asyncio.Future[T | Refusal], withdraw: Callable[[], object]
    ) -> T:
        self._blocked = future, withdraw
        try:
            value = await future
        except asyncio.CancelledError:
            withdraw()
            raise
        finally:
            self._blocked = None
        if isinstance(value, Refusal):
            raise value
        return value
