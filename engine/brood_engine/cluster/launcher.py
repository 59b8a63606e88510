"""The engine's side: spawns with `resources` go to the driver, and the rest to the local pool."""

import asyncio
import contextlib
import importlib.util
import os
import signal
import socket
import sys
from collections.abc import Callable

from msgspec import structs

from brood_engine.cluster import demands, head
from brood_engine.cluster.records import Records, cluster_folder
from brood_engine.cluster.wire import Wire, plain
from brood_engine.keepers.launch import Launch, without_secrets
from brood_engine.keepers.link import REBOOTED, Launcher, Link
from brood_engine.log import log
from brood_engine.settings import CannotServe, Settings
from brood_keeper.contract import Message
from brood_keeper.platform.spawn import Strings, spawn
from brood_protocol.errors import Conflict, Unavailable

_JOIN_WAIT = 90.0
_GREETING_WAIT = 10.0
_DISBAND_WAIT = 20.0
_SHORT_LIFE, _MOST_SHORT_LIVES = 10.0, 5


class RemoteLink(Link):
    def __init__(self, name: str, send: Callable[[str, Message], None], fresh: bool) -> None:
        super().__init__(name, fresh)
        self._send = send
        self._launch: Launch | None = None
        """Until it has a node."""
        self._stop: Message | None = None

    def send(self, message: Message) -> None:
        if message[0] == "stop":
            self._stop = message
        self._send(self.name, message)

    def _send_start(self, launch: Launch) -> None:
        self._launch = launch
        env = structs.replace(launch.env, environ=without_secrets(launch.env.environ or b""))
        self.send(("start", plain(structs.replace(launch, env=env))))

    async def listens(self, port: int) -> bool:
        return await self.ask("listens", port) is True

    def receive(self, message: Message) -> None:
        if message[0] == "lost":
            self.lose(message[1])
        elif message[0] == "unsent" and self._launch and not self._stop:
            self.repeat()
            self.start(self._launch)
        elif message[0] in ("unsent", "unborn"):
            self.known, self.began = True, None
            self.lose("its keeper is gone")
        else:
            super().receive(message)
            if self.report and self.report.host:
                self._launch = None

    def repeat(self) -> None:
        """What was on its way through a driver that has died may not have arrived."""
        self.refuse_questions("the line to its node broke, perhaps after it acted")
        if self._stop:
            self.send(self._stop)


class Cluster:
    """The launcher of an engine that was given `--ray`."""

    def __init__(self, settings: Settings, descriptor_limit: int, local: Launcher) -> None:
        home, address = settings.home, settings.ray or head.LOCAL
        if importlib.util.find_spec("ray") is None:
            raise CannotServe(
                "--ray needs Ray, which is not installed; in Brood's source folder, run: "
                "pip install '.[ray]'"
            )
        self._folder, self._address, self._local = cluster_folder(home), address, local
        self._command = [sys.executable, "-P", "-m", "brood_engine.cluster.driver", home, address]
        self._command += [str(settings.limits.max_stream), str(descriptor_limit)]
        self._records, self._log = Records(home), os.path.join(self._folder, head.LOG)
        self._links = {name: RemoteLink(name, self._send, False) for name in self._records.names()}
        self._nodes: demands.Nodes | None = None
        """None until the driver has joined."""
        self._trouble: str | None = None
        """Why the last driver could not join."""
        self._short_lives = 0
        self._wire: Wire | None = None
        self._driver: asyncio.Task[None] | None = None
        self._news = asyncio.Event()
        self._leaving = False

    async def join(self, insist: bool) -> None:
        """Failure is fatal only if `insist`, and there are no remote workers to account for."""
        insist = insist and not self._links
        try:
            self._start_driver()
        except OSError as error:
            raise CannotServe(f"cannot start Ray's driver ({error.strerror})") from None
        await self._until(lambda: self._nodes is not None or self._wire is None, None)
        if insist and self._nodes is None:
            await self.disband()
            raise CannotServe(self._unreachable())

    def check(self, resources: dict[str, float] | None) -> None:
        if resources is None:
            return
        bundle = demands.bundle_of(resources)
        if not self._nodes:  # a cluster with no node at all is on its way down
            self._start_driver()
            if self._trouble:
                raise Unavailable(self._unreachable(), retry=False)
            raise Unavailable("the engine is joining its cluster again; call again", retry=True)
        if reason := demands.shortfall(bundle, self._nodes):
            raise Conflict(reason)

    def acquire(self, launch: Launch) -> Link:
        if launch.resources is None:
            return self._local.acquire(launch)
        self._start_driver()
        # Sorted names keep the order of a queue that the next engine has to build again.
        name = f"ray-{launch.worker:012}-{os.urandom(4).hex()}"
        self._records.create(name)
        link = self._links[name] = RemoteLink(name, self._send, True)
        return link

    def release(self, link: Link) -> None:
        if not isinstance(link, RemoteLink):
            self._local.release(link)
            return
        del self._links[link.name]
        self._records.delete(link.name)
        link.send(("release",))

    async def recover(self, rebooted: bool) -> list[Link]:
        links = list(self._links.values())
        local = await self._local.recover(rebooted)
        await self._until(lambda: all(link.known or link.lost for link in links), _GREETING_WAIT)
        if rebooted:  # the records cannot be trusted; releasing a link ends what it still runs
            for link in links:
                link.known, link.lost, link.report = False, REBOOTED, None
        return [*local, *links]

    async def disband(self) -> None:
        """The engine is stopping for good: leave nothing on the cluster."""
        self._leaving = True
        self._send("", ("disband",))
        if not await self._until(lambda: self._wire is None, _DISBAND_WAIT):
            log.warning("the cluster did not answer, and may still hold actors of this engine")
        await asyncio.to_thread(head.stop, self._folder)

    def close(self) -> None:
        self._leaving = True
        self._local.close()
        if self._driver:
            self._driver.cancel()

    def _unreachable(self) -> str:
        return f"cannot use the Ray cluster at {self._address}: {self._trouble}"

    def _send(self, name: str, message: Message) -> None:
        if self._wire:
            self._wire.send(name, message)

    def _receive(self, name: str, message: Message) -> None:
        if link := self._links.get(name):
            link.receive(message)
        elif message[0] == "nodes":
            self._nodes, self._trouble = message[1], None
        elif message[0] == "failed":
            self._trouble = message[1]
        self._news.set()

    async def _until(self, condition: Callable[[], bool], patience: float | None) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while not condition():
                    self._news.clear()
                    await self._news.wait()
        return condition()

    def _start_driver(self) -> None:
        """Unless one runs. Raises OSError."""
        if self._wire:
            return
        ours, theirs = socket.socketpair()
        with contextlib.ExitStack() as undo, theirs:
            undo.enter_context(ours)
            log_file = self._log, os.O_WRONLY | os.O_APPEND | os.O_CREAT
            env = head.environment(self._folder, self._address)
            entries = Strings(os.fsencode(f"{name}={value}") for name, value in env.items())
            argv = [*map(os.fsencode, self._command)]
            pid = spawn(argv[0], argv, [entries], [(0, theirs.fileno()), (1, log_file), (2, 1)])
            undo.pop_all()
        self._wire = Wire(self._receive)
        self._wire.send("", ("recover", list(self._links)))
        self._driver = asyncio.create_task(self._attend(self._wire, ours, pid))

    async def _attend(self, wire: Wire, connection: socket.socket, pid: int) -> None:
        """`pid` is the driver, and stays its own until it is reaped here."""
        loop = asyncio.get_running_loop()

        def kill() -> None:
            os.kill(pid, signal.SIGKILL)

        began = loop.time()
        timer = loop.call_later(_JOIN_WAIT, lambda: kill() if self._nodes is None else None)
        try:
            await wire.run(connection)
        finally:
            timer.cancel()
            kill()
        await asyncio.to_thread(os.waitpid, pid, 0)
        self._short_lives = self._short_lives + 1 if loop.time() < began + _SHORT_LIFE else 0
        replace = self._nodes is not None and self._short_lives < _MOST_SHORT_LIVES
        self._nodes = self._wire = None
        self._news.set()
        if not self._leaving:
            self._carry_on(replace)

    def _carry_on(self, replace: bool) -> None:
        """A driver that had joined is replaced. With one that could not, the cluster is lost."""
        if replace:
            log.warning("Ray's driver has ended; joining the cluster again")
            with contextlib.suppress(OSError):
                self._start_driver()
        if self._wire is None:
            self._trouble = self._trouble or f"its driver gave up; see {self._log}"
            log.warning("%s", self._unreachable(), extra={"file_only": True})
        for link in list(self._links.values()):
            if self._wire:
                link.repeat()
            elif not link.lost:
                link.lose(f"its node was lost: {self._unreachable()}")
