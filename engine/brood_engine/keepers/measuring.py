"""Measuring the keepers of this machine on one thread, so that the event loop never waits."""

import asyncio

from brood_keeper.platform import usage
from brood_keeper.platform.usage import Measurement

_Answer = asyncio.Future[Measurement | None]


class Meter:
    """One pass over /proc at a time serves all the requests that were made before it began."""

    def __init__(self) -> None:
        self._requests: dict[int, list[_Answer]] = {}
        self._task: asyncio.Task[None] | None = None

    def measure(self, keeper_pid: int) -> _Answer:
        answer: _Answer = asyncio.get_running_loop().create_future()
        self._requests.setdefault(keeper_pid, []).append(answer)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._serve())
        return answer

    async def _serve(self) -> None:
        while self._requests:
            requests, self._requests = self._requests, {}
            try:
                found = await asyncio.to_thread(usage.measure, list(requests))
            except (OSError, RuntimeError):  # there is no descriptor, or no thread, to do it with
                found = [None] * len(requests)
            for answers, measurement in zip(requests.values(), found, strict=True):
                for answer in answers:
                    if not answer.done():
                        answer.set_result(measurement)
