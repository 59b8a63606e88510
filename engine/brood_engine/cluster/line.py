"""The driver's end of the line to one relay."""

from __future__ import annotations

import asyncio
import itertools
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import ray
from ray.exceptions import ActorUnavailableError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from brood_engine.cluster.relay import Batch, Relay
from brood_engine.cluster.tunnels import Tunnels
from brood_keeper import contract
from brood_keeper.contract import Message

if TYPE_CHECKING:
    from brood_engine.cluster.remote import Remote

_CALL_AGAIN = 0.25
_CLOSE_WAIT = 15.0

_RelayActor: Any = ray.remote(Relay)


class Line:
    """A relay's name is its node's id and a random part, so a new one never passes for the old."""

    def __init__(self, name: str, epoch: int, engine_socket: str) -> None:
        self.name, self.node = name, name.partition("/")[0]
        self.remotes: dict[str, Remote] = {}
        self.found: list[str] = []
        """The workers that the relay had when this driver came."""
        self.lost: str | None = None
        self.outdated = False
        """Its relay is from before an upgrade. It keeps its workers, and gets no more."""
        self.answered = asyncio.Event()
        """Set once `found` or `lost` is."""
        self.used = time.monotonic()
        self._epoch, self._engine_socket = epoch, engine_socket
        self._actor: Any = None
        self._outbox: Batch = []
        self._posted = asyncio.Event()
        self._tunnels = Tunnels(self.send)

    @staticmethod
    def new_name(node: str) -> str:
        return f"{node}/{os.urandom(4).hex()}"

    def find_relay(self) -> Any:
        return ray.get_actor(self.name)

    def start_relay(self, descriptor_limit: int) -> Any:
        return _RelayActor.options(
            name=self.name,
            lifetime="detached",
            num_cpus=0,
            max_restarts=0,
            max_task_retries=0,
            enable_task_events=False,
            scheduling_strategy=NodeAffinitySchedulingStrategy(self.node, soft=False),
        ).remote(descriptor_limit)

    async def run(self, relay: Callable[[], Any]) -> None:
        """Carry messages both ways until the relay is gone."""
        try:
            self._actor = await asyncio.to_thread(relay)
            version, self.found = await self._call("attach")
            self.outdated = version < contract.VERSION and relay == self.find_relay
            if version != contract.VERSION and not self.outdated:
                raise ValueError("its version of Brood does not match the engine's")
            self.answered.set()
            async with asyncio.TaskGroup() as both:
                both.create_task(self._deliver())
                both.create_task(self._collect())
        except* (RayError, ValueError) as errors:
            self.lost = str(errors.exceptions[0]).strip().splitlines()[-1].strip()
        self.answered.set()
        self._tunnels.close()
        for remote in list(self.remotes.values()):
            remote.lose()
        await self._kill()

    def send(self, name: str | int, message: Message) -> None:
        self._outbox.append((name, message))
        self._posted.set()
        self.used = time.monotonic()

    async def dismiss(self) -> None:
        await self.answered.wait()
        if not self.lost:
            closing = asyncio.wrap_future(self._actor.close.remote().future())
            closing.add_done_callback(asyncio.Future.exception)  # if it is dead, so much the better
            await asyncio.wait([closing], timeout=_CLOSE_WAIT)
            await self._kill()

    async def _kill(self) -> None:
        if self._actor is not None:
            await asyncio.to_thread(ray.kill, self._actor)

    async def _call(self, method: str, *arguments: object) -> Any:
        """Whether a silent node is dead is for Ray to say."""
        while True:
            try:
                return await getattr(self._actor, method).remote(self._epoch, *arguments)
            except ActorUnavailableError:
                await asyncio.sleep(_CALL_AGAIN)

    async def _deliver(self) -> None:
        for number in itertools.count(1):
            await self._posted.wait()
            self._posted.clear()
            batch, self._outbox = self._outbox, []
            await self._call("deliver", number, batch)

    async def _collect(self) -> None:
        for number in itertools.count(1):
            their_time, batch = await self._call("collect", number)
            if not batch:
                raise ValueError("another engine, with a copy of this home, has taken its relay")
            # Late by the time in transit, so a deadline that passed there has passed here too.
            lag = time.monotonic() - their_time
            for name, message in batch:
                if message[0] == "open":
                    self._tunnels.dial(name, self._engine_socket)
                elif isinstance(name, int):
                    self._tunnels.receive(name, message)
                elif remote := self.remotes.get(name):
                    remote.receive(message, lag)
