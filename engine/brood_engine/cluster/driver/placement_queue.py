"""Workers that wait for resources. Each asks Ray for a group, and the oldest gets the next one.

Ray takes up to a second to offer freed resources again, so a freed group goes straight to the next
worker that asks for the same, as Ray's own leases do. A group is reused for a few seconds at most,
so that other requests, and other users of the cluster, get their turn.
"""

import asyncio
import time
from collections.abc import Callable

from ray.exceptions import RayError

from brood_engine.cluster.driver.placement_groups import Group
from brood_engine.cluster.shared.resources import Bundle

_REUSABLE_FOR = 5.0
_KEPT_IDLE = 0.1


class _Queue:
    def __init__(self) -> None:
        self.waiters: dict[asyncio.Future[Group], Callable[[], None]] = {}
        self.requests: dict[Group, asyncio.Task[None]] = {}
        self.told: set[asyncio.Future[Group]] = set()


class PlacementQueue:
    def __init__(self) -> None:
        self._queues: dict[frozenset[tuple[str, float]], _Queue] = {}
        self._idle: dict[Group, asyncio.TimerHandle] = {}

    async def take(self, bundle: Bundle, queued: Callable[[], None]) -> Group:
        """`queued` is called if there is no room just now. Raises ValueError or a RayError."""
        for group in self._idle:
            if group.bundle == bundle:
                self._idle.pop(group).cancel()
                return group
        for group in list(self._idle):
            self._remove_idle(group)
        queue = self._queues.setdefault(key := frozenset(bundle.items()), _Queue())
        waiter: asyncio.Future[Group] = asyncio.get_running_loop().create_future()
        queue.waiters[waiter], group = queued, Group.request(bundle)
        queue.requests[group] = asyncio.create_task(self._request(queue, group))
        try:
            return await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled() and not waiter.exception():
                self.give_back(waiter.result())
            raise
        finally:
            queue.waiters.pop(waiter, None)
            queue.told.discard(waiter)
            self._rebalance(queue)
            if not queue.waiters and self._queues.get(key) is queue:
                del self._queues[key]

    def give_back(self, group: Group) -> None:
        queue = self._queues.get(frozenset(group.bundle.items()))
        if time.monotonic() > group.granted + _REUSABLE_FOR:
            group.remove()
        elif queue and (waiter := _next_waiter(queue)):
            waiter.set_result(group)
        elif self._queues:
            group.remove()
        else:
            loop = asyncio.get_running_loop()
            self._idle[group] = loop.call_later(_KEPT_IDLE, self._remove_idle, group)

    def _remove_idle(self, group: Group) -> None:
        self._idle.pop(group).cancel()
        group.remove()

    async def _request(self, queue: _Queue, group: Group) -> None:
        try:
            await group.until_granted(lambda: self._rebalance(queue))
        except (RayError, ValueError) as error:
            del queue.requests[group]
            group.remove()
            if waiter := _next_waiter(queue):
                waiter.set_exception(error)
        else:
            del queue.requests[group]
            self.give_back(group)

    def _rebalance(self, queue: _Queue) -> None:
        while len(queue.requests) > len(queue.waiters):
            group, request = queue.requests.popitem()
            request.cancel()
            group.remove()
        undecided = sum(not group.waits for group in queue.requests)
        for waiter, queued in list(queue.waiters.items())[undecided:]:
            if not waiter.done() and waiter not in queue.told:
                queue.told.add(waiter)
                queued()


def _next_waiter(queue: _Queue) -> asyncio.Future[Group] | None:
    waiter = next((waiter for waiter in queue.waiters if not waiter.done()), None)
    if waiter:
        del queue.waiters[waiter]
    return waiter
