"""Blocking calls side by side."""

from collections.abc import Callable, Iterable
from queue import SimpleQueue
from threading import Thread
from typing import Any


def in_threads(
    *tasks: Callable[[], Any], background: Iterable[Callable[[], Any]] = ()
) -> list[Any]:
    """The values of `tasks`, or the first exception of any. Those `background` need not end.

    The threads are daemons, unlike an executor's: a blocked call cannot be interrupted, and this
    process is about to exit.
    """
    ended: SimpleQueue[tuple[int, Any, BaseException | None]] = SimpleQueue()

    def perform(index: int, task: Callable[[], Any]) -> None:
        try:
            ended.put((index, task(), None))
        except BaseException as error:
            ended.put((index, None, error))

    for numbered in enumerate([*tasks, *background]):
        Thread(target=perform, args=numbered, daemon=True).start()
    values: dict[int, Any] = {}
    while len(values) < len(tasks):
        index, value, error = ended.get()
        if error:
            raise error
        if index < len(tasks):
            values[index] = value
    return [values[index] for index in range(len(tasks))]
