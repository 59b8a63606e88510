"""Workers that wait for resources. Among those that ask for the same, the oldest goes first.

Making a group costs far more than a short job, and Ray takes up to a second to offer freed
resources again. So a freed group goes straight to the next worker that asks for the same, as Ray's
own leases do, and no more groups are asked for than the cluster could grant at once. A group is
reused only for a time, so that other users get their turn; less, if our own other requests wait.
"""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable

from ray.exceptions import RayError

from brood_engine.cluster.driver.placement_groups import Group, free_room
from brood_engine.cluster.shared.resources import Bundle, Nodes, room_for

_REUSABLE_FOR, _REUSABLE_IF_WANTED = 30.0, 5.0
_KEPT_UNUSED = 0.1
_GIVES_WAY_FOR = 2.0  # Ray tries a waiting group again within a second of the resources being free
_LOOKS, _BETWEEN_LOOKS = 8, 0.02  # a node tells Ray what is free ten times a second

_Waiter = asyncio.Future[Group]


class _Queue:
    def __init__(self, bundle: Bundle, nodes: Nodes) -> None:
        self.bundle, self.room = bundle, room_for(bundle, nodes)
        self.waiters: dict[_Waiter, None] = {}
        self.untold: dict[_Waiter, Callable[[], None]] = {}
        """The waiters that have not been told that they are queued."""
        self.requests: dict[Group, asyncio.Task[None]] = {}
        self.looking: asyncio.Task[None] | None = None
        self.trimming: asyncio.TimerHandle | None = None
        self.giving_way: asyncio.TimerHandle | None = None
        """While this is set it asks for no group, which Ray could grant ahead of the others."""

    def next_waiter(self) -> _Waiter | None:
        waiter = next((waiter for waiter in self.waiters if not waiter.done()), None)
        if waiter:
            self.remove(waiter)
        return waiter

    def remove(self, waiter: _Waiter) -> None:
        self.waiters.pop(waiter, None)
        self.untold.pop(waiter, None)

    def withdraw_requests(self, keep: int) -> None:
        while len(self.requests) > keep:
            group, request = self.requests.popitem()
            request.cancel()
            group.remove()


class PlacementQueue:
    def __init__(self) -> None:
        self.nodes: Nodes = {}
        self._queues: dict[frozenset[tuple[str, float]], _Queue] = {}
        self._idle: dict[Group, asyncio.TimerHandle] = {}

    def set_nodes(self, nodes: Nodes) -> None:
        self.nodes = nodes
        for queue in self._queues.values():
            queue.room = room_for(queue.bundle, nodes)
            self._rebalance(queue)

    async def take(self, bundle: Bundle, queued: Callable[[], None]) -> Group:
        """`queued` is called if there is no room just now. Raises ValueError or a RayError."""
        for group in self._idle:
            if group.bundle == bundle:
                self._idle.pop(group).cancel()
                return group
        for group in list(self._idle):
            self._remove_idle(group)
        if (key := frozenset(bundle.items())) not in self._queues:
            self._queues[key] = _Queue(bundle, self.nodes)
        queue = self._queues[key]
        waiter: _Waiter = asyncio.get_running_loop().create_future()
        queue.waiters[waiter], queue.untold[waiter] = None, queued
        self._rebalance(queue)
        try:
            return await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled() and not waiter.exception():
                self.give_back(waiter.result())
            raise
        finally:
            queue.remove(waiter)
            self._rebalance(queue)

    def give_back(self, group: Group) -> None:
        queue = self._queues.get(frozenset(group.bundle.items()))
        rivals = [other for other in self._queues.values() if other is not queue and other.waiters]
        if time.monotonic() > group.granted + (_REUSABLE_IF_WANTED if rivals else _REUSABLE_FOR):
            if queue and any(other.bundle.keys() & queue.bundle for other in rivals):
                self._give_way(queue)
            group.remove()
        elif queue and (waiter := queue.next_waiter()):
            waiter.set_result(group)
        elif rivals:
            group.remove()
        else:
            loop = asyncio.get_running_loop()
            self._idle[group] = loop.call_later(_KEPT_UNUSED, self._remove_idle, group)

    def _give_way(self, queue: _Queue) -> None:
        def resume() -> None:
            queue.giving_way = None
            self._rebalance(queue)

        if not queue.giving_way:
            queue.giving_way = asyncio.get_running_loop().call_later(_GIVES_WAY_FOR, resume)
            queue.withdraw_requests(keep=0)

    def _remove_idle(self, group: Group) -> None:
        self._idle.pop(group).cancel()
        group.remove()

    async def _request(self, queue: _Queue, group: Group) -> None:
        try:
            await group.until_granted(lambda: self._on_refusal(queue))
        except (RayError, ValueError) as error:
            del queue.requests[group]
            group.remove()
            if waiter := queue.next_waiter():
                waiter.set_exception(error)
        else:
            del queue.requests[group]
            self.give_back(group)
        self._rebalance(queue)

    def _on_refusal(self, queue: _Queue) -> None:
        self._rebalance(queue)
        queue.looking = queue.looking or asyncio.create_task(self._look_for_room(queue))

    async def _look_for_room(self, queue: _Queue) -> None:
        """A queue's first refusal may rest on old news, so ask afresh if room soon appears.

        Ray would try again only after a second. Later requests do wait for that, as others' must.
        """
        for _ in range(_LOOKS):
            with contextlib.suppress(RayError):
                if room := await free_room(queue.bundle):
                    queue.withdraw_requests(keep=max(len(queue.requests) - room, 0))
                    self._rebalance(queue)
                    return
            await asyncio.sleep(_BETWEEN_LOOKS)

    def _rebalance(self, queue: _Queue) -> None:
        wanted = 0 if queue.giving_way else min(len(queue.waiters), max(queue.room, 1))
        while len(queue.requests) < wanted:
            group = Group.request(queue.bundle)
            queue.requests[group] = asyncio.create_task(self._request(queue, group))
        if queue.untold:
            undecided = sum(not group.waits for group in queue.requests)
            hopeful = set(itertools.islice(queue.waiters, undecided))
            for waiter in [waiter for waiter in queue.untold if waiter not in hopeful]:
                queued = queue.untold.pop(waiter)
                if not waiter.done():
                    queued()
        # Not at once, since the next worker often comes in a moment.
        if len(queue.requests) >= len(queue.waiters) and not queue.trimming:
            loop = asyncio.get_running_loop()
            queue.trimming = loop.call_later(_KEPT_UNUSED, self._trim, queue)

    def _trim(self, queue: _Queue) -> None:
        queue.trimming = None
        queue.withdraw_requests(keep=len(queue.waiters))
        if not queue.waiters and self._queues.get(key := frozenset(queue.bundle.items())) is queue:
            del self._queues[key]
