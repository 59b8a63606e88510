"""Ray's placement groups. Each is detached, holds a worker's resources, and picks its node."""

import asyncio
import os
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import ray
from ray.util import placement_group, placement_group_table, remove_placement_group
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from brood_engine.cluster.shared.resources import Bundle, room_for

T = TypeVar("T")

_FIRST_POLL, _SLOWEST_POLL = 0.05, 1.0
_NO_ROOM = ("NO_RESOURCES", "INFEASIBLE")

# These calls block. With one thread, a group is never removed before it is made.
_executor = ThreadPoolExecutor(1)


def _in_executor(function: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
    return asyncio.wrap_future(_executor.submit(function, *arguments))


def _prefix() -> str:
    """Ray's table of groups does not show their namespaces."""
    return f"{ray.get_runtime_context().namespace}-"


@ray.remote(num_cpus=0, max_retries=0, max_calls=0)
def _visible_devices() -> str:
    return os.environ.get("CUDA_VISIBLE_DEVICES", "")


class Group:
    def __init__(self, name: str, bundle: Bundle, get: Callable[[], PlacementGroup]) -> None:
        self.name, self.bundle = name, bundle
        self.node = ""
        self.granted = -float("inf")
        self.waits = False
        """Ray has looked for room, and found none."""
        self._devices: str | None = None
        self._group = _executor.submit(get)

    @classmethod
    def request(cls, bundle: Bundle) -> "Group":
        name = _prefix() + os.urandom(8).hex()
        return cls(name, bundle, lambda: placement_group([bundle], name=name, lifetime="detached"))

    @classmethod
    def find(cls, name: str) -> "Group":
        return cls(name, {}, lambda: ray.util.get_placement_group(name))

    async def until_granted(self, waiting: Callable[[], None]) -> None:
        """Raises ValueError or a RayError if it never will be."""
        group = await _in_executor(self._group.result)
        ready, pause = asyncio.wrap_future(group.ready().future()), _FIRST_POLL
        try:
            while not self.node:
                if ready.done():  # it was granted, but its node has died and Ray is moving it
                    await asyncio.sleep(pause)
                else:
                    await asyncio.wait([ready], timeout=None if self.waits else pause)
                pause = min(pause * 2, _SLOWEST_POLL)
                table = await _in_executor(placement_group_table, group)
                if not table or table["state"] == "REMOVED":
                    raise ValueError("its placement group was removed")
                if table["state"] == "CREATED":
                    self.node, self.granted = table["bundles_to_node_id"][0], time.monotonic()
                elif table["stats"]["scheduling_state"] in _NO_ROOM:
                    self.waits = True
                    waiting()
        finally:
            ready.cancel()

    async def devices(self) -> str:
        """Ray tells which GPUs a group holds only to a task that runs in it."""
        if self._devices is None:
            strategy = PlacementGroupSchedulingStrategy(self._group.result(), 0)
            task = _visible_devices.options(
                num_gpus=self.bundle["GPU"], scheduling_strategy=strategy
            )
            self._devices = await task.remote()
        return self._devices

    def remove(self) -> None:
        _executor.submit(lambda: remove_placement_group(self._group.result()))


async def free_room(bundle: Bundle) -> int:
    """At most how many of it would fit now, as far as Ray has heard from the nodes."""
    return room_for(bundle, {"all": ("", await _in_executor(ray.available_resources))})


def remove_all(kept: Collection[str]) -> asyncio.Future[None]:
    """Remove the groups that this engine has asked for so far, except those named."""

    def remove() -> None:
        for number, table in placement_group_table().items():
            unwanted = table["name"].startswith(_prefix()) and table["name"] not in kept
            if unwanted and table["state"] != "REMOVED":
                remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(number)))

    return _in_executor(remove)
