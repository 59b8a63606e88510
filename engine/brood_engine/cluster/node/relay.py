"""The actor on each node. It runs keepers as an engine does, in a private state folder.

A call through Ray costs more than a short job does, so one call, `exchange`, can both deliver a
batch of messages and collect one. Only one call collects at a time, so output moves no faster than
it is stored. Batches are numbered, so they keep their order, and a call whose fate is unknown can
be made again. A driver's `epoch` exceeds that of any before it, whose late calls do nothing.
"""

import asyncio
import contextlib
import functools
import marshal
import os
import socket
import tempfile
import time

import msgspec
from msgspec import structs

from brood_common.home import SOCKET, SocketAddress
from brood_engine.cluster.node import cleanup
from brood_engine.cluster.node.relay_worker import RelayWorker
from brood_engine.cluster.shared.tunnels import Tunnels
from brood_engine.keepers.connection import KeeperConnection
from brood_engine.keepers.exits import on_exit
from brood_engine.keepers.forks import Forks
from brood_engine.keepers.launch import Launch
from brood_engine.keepers.pool import Pool
from brood_engine.output.segments import Segments
from brood_engine.state_dir import BACKLOG
from brood_keeper import contract
from brood_keeper.contract import Message
from brood_keeper.platform.linux import OomScore
from brood_keeper.platform.process import Process

Batch = list[tuple[str | int, Message]]
"""A worker's messages go by the name of its link, and a tunnel's by its number."""

_BATCH_BYTES = 2 << 20
_SHORT_JOB = 0.003


class Relay:
    """To attach to a relay, a later driver needs its methods and their types by the same names."""

    def __init__(self, descriptor_limit: int) -> None:
        self._descriptor_limit = descriptor_limit
        self._home = tempfile.mkdtemp(prefix="brood-node-")
        os.chdir(self._home)  # as the pool needs
        self._cleanup = cleanup.arrange(self._home)
        self._segments = Segments(self._home)
        self._workers: dict[str, RelayWorker] = {}
        self._with_news: dict[str, None] = {}
        self._outbox: Batch = []
        self._tunnels = Tunnels(self._post)
        self._news = asyncio.Event()
        self._epoch = self._delivered = self._collected = 0
        self._early: dict[int, Batch] = {}
        self._last: Batch = []
        self._server: asyncio.Server | None = None
        """uvloop closes a server that nothing refers to."""
        # Ray marks its actors for the OOM killer, but this one's death ends every worker here.
        with contextlib.closing(OomScore()) as score:
            score.set(b"0")

    @functools.cached_property
    def _pool(self) -> Pool:
        """Made on first use, since Ray runs `__init__` outside the event loop."""
        return Pool(self._home, Forks("zygote", self._descriptor_limit))

    async def attach(self, epoch: int) -> tuple[int, list[str]]:
        """The version of the messages, and the workers here. Each is silent until it is resumed."""
        first = not self._epoch
        if epoch > self._epoch:
            self._tunnels.close()
            for worker in self._workers.values():
                worker.suspend()
            self._epoch, self._delivered, self._collected = epoch, 0, 0
            self._outbox, self._early, self._last = [], {}, []
            self._news.set()
        if first:
            await self._open()
        return contract.VERSION, list(self._workers)

    async def exchange(self, request: bytes) -> bytes:
        """Marshalled both ways, since Ray carries bytes faster than it pickles.

        It takes the epoch, the number of a batch, that batch, and the number of the one to collect.
        A number is 0 if there is no such batch. It gives the time on the clock that stamped the
        reports, and the collected batch.
        """
        epoch, number, batch, collect = marshal.loads(request)
        if epoch == self._epoch and number > self._delivered:
            self._early[number] = batch
            while next_batch := self._early.pop(self._delivered + 1, None):
                self._delivered += 1
                self._deliver(next_batch)
        if collect and (new := [n for n, m in batch if m[0] == "start" and not m[1]["announce"]]):
            await self._until_over(new)
        news = await self._collect(epoch, collect) if collect else []
        return marshal.dumps((time.monotonic(), news))

    def _deliver(self, batch: Batch) -> None:
        for name, message in batch:
            if isinstance(name, int):
                self._tunnels.receive(name, message)
            elif message[0] == "start":
                self._start(name, msgspec.convert(message[1], Launch), message[2])
            elif message[0] == "release":
                self._release(name)
            elif worker := self._workers.get(name):
                worker.handle(message)

    async def _until_over(self, started: list[str]) -> None:
        """Give new workers a moment, so that short ones share a reply."""
        workers = [worker for name in started if (worker := self._workers.get(name))]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SHORT_JOB):
                while any(worker.alive for worker in workers):
                    self._news.clear()
                    await self._news.wait()

    async def _collect(self, epoch: int, number: int) -> Batch:
        """Waits for news."""
        while epoch == self._epoch and number > self._collected:
            if batch := self._next_batch():
                self._collected, self._last = number, batch
            else:
                self._news.clear()
                await self._news.wait()
        return self._last if epoch == self._epoch else []

    async def close(self) -> None:
        """Returns once nothing of ours is left on this node."""
        for worker in self._workers.values():
            assert isinstance(worker.link, KeeperConnection)
            worker.link.disconnect()
        self._pool.close()
        self._cleanup.shutdown(socket.SHUT_WR)
        await asyncio.to_thread(self._cleanup.recv, 1)

    async def _open(self) -> None:
        loop, listener = asyncio.get_running_loop(), socket.socket(socket.AF_UNIX)
        # Exit with the raylet. Ray's own check mistakes a zombie raylet for a live one.
        on_exit(Process(os.getppid()), lambda: os._exit(1))
        with SocketAddress(os.path.join(self._home, SOCKET)) as address:
            listener.bind(address)
            os.chmod(address, 0o600)
        self._server = await loop.create_unix_server(
            self._tunnels.accept, sock=listener, backlog=BACKLOG
        )

    def _post(self, name: str | int, message: Message) -> None:
        self._outbox.append((name, message))
        self._news.set()

    def _note_news(self, name: str) -> None:
        self._with_news[name] = None
        self._news.set()

    def _next_batch(self) -> Batch:
        batch, self._outbox, room = self._outbox, [], _BATCH_BYTES
        for name in list(self._with_news):
            if room <= 0:
                break
            del self._with_news[name]
            if (worker := self._workers.get(name)) and worker.pending:
                taken = worker.take(room)
                batch += [(name, message) for message in taken]
                room -= sum(len(message[3]) for message in taken if message[0] == "output")
                if worker.pending:  # to the back, so that a flood holds up no other worker
                    self._with_news[name] = None
        return batch

    def _start(self, name: str, launch: Launch, remaining: float | None) -> None:
        """`remaining` stands for the deadline, which is on another machine's clock."""
        deadline = None if remaining is None else time.monotonic() + remaining
        launch = structs.replace(launch, deadline=deadline, resources=None)
        try:
            link = self._pool.acquire(launch)
        except OSError:
            self._post(name, ("unborn",))
            return
        wake = functools.partial(self._note_news, name)
        self._workers[name] = RelayWorker(launch.worker, link, self._segments, wake)
        link.start(launch)

    def _release(self, name: str) -> None:
        """A worker that is still alive is one that the engine has given up, so it is killed."""
        if (worker := self._workers.pop(name, None)) is None:
            return

        def release_if_dead(_: object) -> None:
            if not worker.alive:
                worker.link.listener = lambda link: None
                self._pool.release(worker.link)
                if os.path.exists(self._segments.folder(worker.id)):  # spares a thread's waking
                    self._segments.delete([worker.id])

        worker.link.listener = release_if_dead
        if worker.alive:
            worker.link.send(("stop", 0.0))
        release_if_dead(None)
