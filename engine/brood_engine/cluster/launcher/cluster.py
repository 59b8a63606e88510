"""Spawns with `resources` go to the driver, and the rest to the local pool."""

import asyncio
import contextlib
import importlib.util
import os
import signal
import socket
import sys
from collections.abc import Callable

from brood_engine.cluster.launcher.remote_link import RemoteLink
from brood_engine.cluster.local import control
from brood_engine.cluster.shared.connection import Connection
from brood_engine.cluster.shared.records import FOLDER, Records
from brood_engine.cluster.shared.resources import Nodes, bundle_of, why_infeasible
from brood_engine.keepers.launch import Launch
from brood_engine.keepers.link import REBOOTED, Launcher, Link
from brood_engine.log import log
from brood_engine.settings import CannotServe, Settings
from brood_keeper.contract import Message
from brood_keeper.platform.spawn import spawn
from brood_protocol.errors import Conflict, Unavailable

_JOIN_WAIT = 90.0
_RECOVERY_WAIT = 10.0
_SHUT_DOWN_WAIT = 20.0
_QUICK_EXIT, _MOST_QUICK_EXITS = 10.0, 5


class Cluster:
    """The launcher of an engine that was given `--ray`."""

    def __init__(self, settings: Settings, descriptor_limit: int, local: Launcher) -> None:
        home, address = settings.home, settings.ray or control.LOCAL
        if importlib.util.find_spec("ray") is None:
            raise CannotServe(
                "--ray needs Ray, which is not installed; in Brood's source folder, run: "
                "pip install '.[ray]'"
            )
        self._folder, self._address, self._local = os.path.join(home, FOLDER), address, local
        self._command = [sys.executable, "-P", "-m", "brood_engine.cluster.driver", home, address]
        self._command += [str(settings.limits.max_stream), str(descriptor_limit)]
        self._records, self._log = Records(), os.path.join(self._folder, control.LOG)
        self._links = {name: RemoteLink(name, self._send, False) for name in self._records.names()}
        self._nodes: Nodes | None = None
        """None until the driver has joined."""
        self._join_error: str | None = None
        """Why the last driver could not join."""
        self._quick_exits = 0
        self._connection: Connection | None = None
        self._driver: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()
        self._closing = self._is_suspended = False

    async def join(self, insist: bool) -> None:
        """Failure is fatal only if `insist`, and there are no started workers to account for."""
        insist = insist and not any(map(self._records.read, self._links))
        try:
            self._start_driver()
        except OSError as error:
            raise CannotServe(f"cannot start Ray's driver ({error.strerror})") from None
        await self._until(lambda: self._nodes is not None or self._connection is None, None)
        if insist and self._nodes is None:
            await self.disband()
            raise CannotServe(self._unreachable())

    def check(self, resources: dict[str, float] | None) -> None:
        if resources is None:
            return
        bundle = bundle_of(resources)
        if not self._nodes:  # a cluster with no node at all is on its way down
            self._start_driver()
            if self._join_error:
                raise Unavailable(self._unreachable(), retry=False)
            raise Unavailable("the engine is joining its cluster again; call again", retry=True)
        if reason := why_infeasible(bundle, self._nodes):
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
        if self._connection:
            self._connection.send(link.name, ("release",), can_wait=True)

    async def recover(self, rebooted: bool) -> list[Link]:
        links = list(self._links.values())
        local = await self._local.recover(rebooted)
        await self._until(lambda: all(link.known or link.lost for link in links), _RECOVERY_WAIT)
        for link in links if rebooted else ():
            # Releasing a link ends what it still runs. One that never ran may wait on.
            if not (link.known and link.began is None):
                link.known, link.lost, link.report = False, REBOOTED, None
        return [*local, *links]

    async def suspend(self) -> None:
        """The workers that wait for a node now will not get one from this driver."""
        self._is_suspended = False
        self._send("", ("suspend",))
        await self._until(lambda: self._is_suspended or not self._connection, _RECOVERY_WAIT)

    async def disband(self) -> None:
        """The engine is stopping for good: leave nothing on the cluster."""
        self._closing = True
        self._send("", ("shut_down",))
        if not await self._until(lambda: self._connection is None, _SHUT_DOWN_WAIT):
            log.warning("the cluster did not answer, and may still hold actors of this engine")
        await asyncio.to_thread(control.stop, FOLDER)

    def close(self) -> None:
        self._closing = True
        self._local.close()
        if self._driver:
            self._driver.cancel()

    def _unreachable(self) -> str:
        return f"cannot use the Ray cluster at {self._address}: {self._join_error}"

    def _send(self, name: str, message: Message) -> None:
        if self._connection:
            self._connection.send(name, message)

    def _receive(self, name: str, message: Message) -> None:
        if link := self._links.get(name):
            link.receive(message)
        elif message[0] == "nodes":
            self._nodes, self._join_error = message[1], None
        elif message[0] == "failed":
            self._join_error = message[1]
        elif message[0] == "suspend":
            self._is_suspended = True
        self._changed.set()

    async def _until(self, condition: Callable[[], bool], timeout: float | None) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    self._changed.clear()
                    await self._changed.wait()
        return condition()

    def _start_driver(self) -> None:
        """Does nothing if a driver is running. Raises OSError."""
        if self._connection:
            return
        ours, theirs = socket.socketpair()
        with contextlib.ExitStack() as undo, theirs:
            undo.enter_context(ours)
            log_file = self._log, os.O_WRONLY | os.O_APPEND | os.O_CREAT
            env = control.environment(self._folder, self._address)
            entries = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
            argv = [*map(os.fsencode, self._command)]
            pid = spawn(argv[0], argv, entries, [(0, theirs.fileno()), (1, log_file), (2, 1)])
            undo.pop_all()
        self._connection = Connection(self._receive)
        self._connection.send("", ("recover", list(self._links)))
        self._driver = asyncio.create_task(self._supervise(self._connection, ours, pid))

    async def _supervise(self, connection: Connection, ours: socket.socket, pid: int) -> None:
        """The driver's `pid` cannot be reused before it is reaped here, so it is safe to kill."""
        loop = asyncio.get_running_loop()

        def kill() -> None:
            os.kill(pid, signal.SIGKILL)

        began = loop.time()
        timer = loop.call_later(_JOIN_WAIT, lambda: kill() if self._nodes is None else None)
        try:
            await connection.run(ours)
        finally:
            timer.cancel()
            kill()
        await asyncio.to_thread(os.waitpid, pid, 0)
        self._quick_exits = self._quick_exits + 1 if loop.time() < began + _QUICK_EXIT else 0
        replace = self._nodes is not None and self._quick_exits < _MOST_QUICK_EXITS
        self._nodes = self._connection = None
        self._changed.set()
        if not self._closing:
            self._carry_on(replace)

    def _carry_on(self, replace: bool) -> None:
        """A driver that had joined is replaced. With one that could not, the cluster is lost."""
        if replace:
            log.warning("Ray's driver has ended; joining the cluster again")
            with contextlib.suppress(OSError):
                self._start_driver()
        if self._connection is None:
            self._join_error = self._join_error or f"its driver gave up; see {self._log}"
            log.warning("%s", self._unreachable(), extra={"file_only": True})
        for link in list(self._links.values()):
            if self._connection:
                link.resend()
            elif not link.lost:
                link.lose(f"its node was lost: {self._unreachable()}")
