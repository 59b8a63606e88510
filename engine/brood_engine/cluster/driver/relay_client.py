"""The driver's connections to the relays."""

import asyncio
import functools
import itertools
import marshal
import os
import time
from collections.abc import Callable
from typing import Any, Protocol

import ray
from ray.exceptions import ActorUnavailableError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from brood_common.home import SOCKET
from brood_engine.cluster.node.relay import Batch, Relay
from brood_engine.cluster.shared.connection import LULL
from brood_engine.cluster.shared.tunnels import Tunnels
from brood_keeper import contract
from brood_keeper.contract import Message

_RETRY_PAUSE = 0.25
_CLOSE_WAIT = 15.0
_LONGEST_IDLE = 300.0

_RelayActor: Any = ray.remote(Relay)


class _Worker(Protocol):
    is_over: bool

    def receive(self, message: Message, lag: float) -> None: ...

    def lose(self) -> None: ...


class RelayClient:
    """A relay's name is its node's id and a random part, which tells a new one from the old."""

    def __init__(self, name: str, epoch: int) -> None:
        self.name, self.node = name, name.partition("/")[0]
        self.workers: dict[str, _Worker] = {}
        self.found: list[str] = []
        """The workers that the relay had when this driver attached."""
        self.lost: str | None = None
        self.outdated = False
        """Its relay is from before an upgrade. It keeps its workers, and gets no more."""
        self.answered = asyncio.Event()
        """Set once `found` or `lost` is."""
        self.used = time.monotonic()
        self._epoch = epoch
        self._actor: Any = None
        self._outbox: Batch = []
        self._batches = itertools.count(1)
        self._is_collecting = False
        self._to_collector, self._to_deliverer = asyncio.Event(), asyncio.Event()
        self._later: asyncio.TimerHandle | None = None
        self._tunnels = Tunnels(self.send)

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
            version, self.found = await self._call("attach", self._epoch)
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
        for worker in list(self.workers.values()):
            worker.lose()
        await self._kill()

    def send(self, name: str | int, message: Message, can_wait: bool = False) -> None:
        self._outbox.append((name, message))
        self.used = time.monotonic()
        if can_wait:
            self._post_later()
        else:
            self._post()

    def _post_later(self) -> None:
        self._later = self._later or asyncio.get_running_loop().call_later(LULL, self._post)

    def _post(self) -> None:
        self._cancel_later()
        (self._to_deliverer if self._is_collecting else self._to_collector).set()

    def _cancel_later(self) -> None:
        if self._later:
            self._later.cancel()
            self._later = None

    async def close(self) -> None:
        await self.answered.wait()
        if not self.lost:
            closing = asyncio.wrap_future(self._actor.close.remote().future())
            closing.add_done_callback(asyncio.Future.exception)  # it may be dead already
            await asyncio.wait([closing], timeout=_CLOSE_WAIT)
            await self._kill()

    async def _kill(self) -> None:
        if self._actor is not None:
            await asyncio.to_thread(ray.kill, self._actor)

    async def _call(self, method: str, *arguments: object) -> Any:
        """Retries until the relay answers, or Ray declares it dead."""
        while True:
            try:
                return await getattr(self._actor, method).remote(*arguments)
            except ActorUnavailableError:
                await asyncio.sleep(_RETRY_PAUSE)

    async def _deliver(self) -> None:
        """For what cannot wait until the relay has answered the call that collects."""
        while True:
            await self._to_deliverer.wait()
            self._to_deliverer.clear()
            if self._outbox:
                await self._exchange(collect=0)

    async def _exchange(self, collect: int) -> Any:
        if self.outdated and collect:  # version 1 has a call for each direction
            self._to_deliverer.set()
            return await self._call("collect", self._epoch, collect)
        self._cancel_later()
        batch, self._outbox = self._outbox, []
        delivery = self._epoch, next(self._batches) if batch else 0, batch
        if self.outdated:
            return await self._call("deliver", *delivery)
        return marshal.loads(await self._call("exchange", marshal.dumps((*delivery, collect))))

    async def _collect(self) -> None:
        for number in itertools.count(1):
            await asyncio.sleep(0)  # for a worker that has just been handed a group
            if all(worker.is_over for worker in self.workers.values()):
                self._post_later()  # it must still be called, or its death would go unseen
                await self._to_collector.wait()
            self._to_collector.clear()
            self._is_collecting = True
            their_time, batch = await self._exchange(number)
            self._is_collecting = False
            if not batch:
                raise ValueError(
                    "another engine, with a copy of this state folder, has taken its relay"
                )
            # It includes the time in transit, so a deadline that passed there has passed here too.
            lag = time.monotonic() - their_time
            for name, message in batch:
                if message[0] == "open":
                    self._tunnels.dial(name, SOCKET)
                elif isinstance(name, int):
                    self._tunnels.receive(name, message)
                elif worker := self.workers.get(name):
                    worker.receive(message, lag)


class Relays:
    """The clients that are running, by their relay's name."""

    def __init__(self, tasks: asyncio.TaskGroup, descriptor_limit: int) -> None:
        self.by_name: dict[str, RelayClient] = {}
        self._tasks, self._descriptor_limit = tasks, descriptor_limit
        job = ray.get_runtime_context().get_job_id()
        self._epoch = int.from_bytes(bytes.fromhex(job), "little")

    async def attach_all(self) -> None:
        """To the relays that earlier drivers started."""
        for name in await asyncio.to_thread(ray.util.list_named_actors):
            client = RelayClient(str(name), self._epoch)
            self._run(client, client.find_relay)

    def on(self, node: str) -> RelayClient:
        """The node's relay, which is started if there is none."""
        for client in self.by_name.values():
            if client.node == node and not (client.lost or client.outdated):
                client.used = time.monotonic()
                return client
        client = RelayClient(f"{node}/{os.urandom(4).hex()}", self._epoch)
        self._run(client, functools.partial(client.start_relay, self._descriptor_limit))
        return client

    def close_idle(self) -> None:
        for client in list(self.by_name.values()):
            if not client.workers and time.monotonic() > client.used + _LONGEST_IDLE:
                self._tasks.create_task(self.by_name.pop(client.name).close())

    def _run(self, client: RelayClient, relay: Callable[[], Any]) -> None:
        self.by_name[client.name] = client
        task = self._tasks.create_task(client.run(relay))
        task.add_done_callback(lambda _: self.by_name.pop(client.name, None))
