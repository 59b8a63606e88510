"""Running a coroutine at once, as far as it will go.

A task would first wait for a turn of the event loop, which doubles the cost of a short call, and
Python 3.11 has no eager tasks. The coroutine has no task: it cannot be cancelled, or use
`asyncio.timeout`. It lives as long as the future that it waits for.
"""

import asyncio
from collections.abc import Coroutine
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")


def start(coroutine: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
    async def run() -> None:
        try:
            result.set_result(await coroutine)
        except Exception as error:
            result.set_exception(error)

    result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
    advance(run())
    return result


def advance(coroutine: Coroutine[Any, None, None], _done: object = None) -> None:
    try:
        future = coroutine.send(None)
    except StopIteration:
        return
    if future is None:  # `asyncio.sleep(0)`
        asyncio.get_running_loop().call_soon(advance, coroutine)
    else:
        future._asyncio_future_blocking = False  # how any task tells a future that it has seen it
        future.add_done_callback(partial(advance, coroutine))
