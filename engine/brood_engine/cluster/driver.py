"""The process that speaks to Ray for one engine. Its standard input is the `wire` to that engine.

It keeps nothing that the relays and the records do not, so it may die at any instant.
"""

import asyncio
import fcntl
import functools
import logging
import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

import msgspec
import ray
import uvloop

from brood_common.home import SOCKET
from brood_engine.cluster import demands, groups, head
from brood_engine.cluster.line import Line
from brood_engine.cluster.lobby import Lobby
from brood_engine.cluster.records import Records, cluster_folder
from brood_engine.cluster.remote import Remote
from brood_engine.cluster.wire import Wire
from brood_engine.keepers.launch import Launch
from brood_engine.output.segments import Segments
from brood_keeper import contract
from brood_keeper.contract import Message
from brood_keeper.platform.linux import ProcessTitle
from brood_keeper.platform.process import Process

_LOOK_AT_NODES = 0.5
_DISMISS_IDLE = 300.0
_CONNECT_WAIT = 10.0


class Driver:
    def __init__(self, home: str, stream_limit: int, descriptor_limit: int) -> None:
        self.wire, self.records, self.lobby = Wire(self._receive), Records(home), Lobby()
        self.segments, self.stream_limit = Segments(home), stream_limit
        self.nodes: demands.Nodes = {}
        self.lines: dict[str, Line] = {}
        self._engine_socket, self._descriptor_limit = os.path.join(home, SOCKET), descriptor_limit
        self._epoch = int.from_bytes(
            bytes.fromhex(ray.get_runtime_context().get_job_id()), "little"
        )
        self._remotes: dict[str, Remote] = {}
        self._tasks = asyncio.TaskGroup()

    async def run(self, engine: socket.socket) -> None:
        async with self._tasks:
            relays = await asyncio.to_thread(ray.util.list_named_actors)
            for line in [Line(str(name), self._epoch, self._engine_socket) for name in relays]:
                self._open(line, line.find_relay)
            self._tasks.create_task(self._watch_nodes())
            await self.wire.run(engine)
            _exit(0)

    def line_to(self, node: str) -> Line:
        for line in self.lines.values():
            if line.node == node and not (line.lost or line.outdated):
                line.used = time.monotonic()
                return line
        line = Line(Line.new_name(node), self._epoch, self._engine_socket)
        self._open(line, functools.partial(line.start_relay, self._descriptor_limit))
        return line

    def _open(self, line: Line, relay: Callable[[], Any]) -> None:
        self.lines[line.name] = line
        task = self._tasks.create_task(line.run(relay))
        task.add_done_callback(lambda _: self.lines.pop(line.name, None))

    def _receive(self, name: str, message: Message) -> None:
        verb = message[0]
        if verb == "recover":
            self._recover(message[1])
        elif verb == "disband":
            self._tasks.create_task(self._disband())
        elif verb == "start":
            if unsent := self._remotes.get(name):
                unsent.release()
            self._remotes[name] = Remote(name, self)
            self._remotes[name].start(msgspec.convert(message[1], Launch))
            self._remotes[name].check(self.nodes)
        elif remote := self._remotes.get(name):
            if verb == "release":
                self._remotes.pop(name).release()
            else:
                remote.obey(message)

    def _recover(self, names: list[str]) -> None:
        for name in names:
            self._remotes[name] = Remote(name, self)
            self._remotes[name].recover()
        groups.remove_all({remote.group.name for remote in self._remotes.values() if remote.group})
        for line in self.lines.values():
            self._tasks.create_task(self._release_forgotten(line))

    async def _release_forgotten(self, line: Line) -> None:
        await line.answered.wait()
        for name in line.found:
            if name not in self._remotes:
                line.send(name, ("release",))

    async def _watch_nodes(self) -> None:
        """Ray announces no change of membership, so this looks."""
        while True:
            nodes = {
                node["NodeID"]: (f"{node['NodeID'][:12]} at {node['NodeName']}", node["Resources"])
                for node in await asyncio.to_thread(ray.nodes)
                if node["Alive"]
            }
            if nodes != self.nodes:
                self.nodes = nodes
                self.wire.send("", ("nodes", nodes))
                for remote in self._remotes.values():
                    remote.check(nodes)
            for line in list(self.lines.values()):
                if not line.remotes and time.monotonic() > line.used + _DISMISS_IDLE:
                    self._tasks.create_task(self.lines.pop(line.name).dismiss())
            await asyncio.sleep(_LOOK_AT_NODES)

    async def _disband(self) -> None:
        dismissals = [line.dismiss() for line in self.lines.values()]
        await asyncio.gather(*dismissals, groups.remove_all(()))
        _exit(0)


def _exit(status: int) -> NoReturn:
    """Ray's own shutdown would wait on a cluster that may be gone."""
    os._exit(status)


def _exit_after(process: Process) -> NoReturn:
    """Ray would wait a minute for a cluster to come back, and this one never does."""
    process.wait()
    _exit(1)


def _crash(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> NoReturn:
    """After a fault the next driver starts from what is true, which this one may not know."""
    loop.default_exception_handler(context)
    _exit(1)


def _take_turn(folder: str) -> str:
    """Wait until the last driver has gone. Gives the namespace, which is this home's for good."""
    lock = os.open(os.path.join(folder, "namespace"), os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(lock, fcntl.LOCK_EX)
    if not os.fstat(lock).st_size:
        os.write(lock, f"brood-{os.urandom(8).hex()}".encode())
    return os.pread(lock, 64, 0).decode()


def _join(folder: str, address: str) -> None:
    namespace = _take_turn(folder)
    if address == head.LOCAL:
        address, process = head.ensure(folder)
        threading.Thread(target=_exit_after, args=[process], daemon=True).start()
    elif address != "auto":
        host, _, port = address.rpartition(":")
        try:  # Ray would go on trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_WAIT).close()
        except OSError as error:
            reason = error.strerror or error
            raise ConnectionError(f"{reason}; start it, or give --ray its address") from None
    ray.init(address, namespace=namespace, log_to_driver=False, logging_level=logging.WARNING)


async def _serve(driver: Callable[[], Driver], engine: socket.socket) -> None:
    asyncio.get_running_loop().set_exception_handler(_crash)
    await driver().run(engine)


def main(home: str, address: str, *limits: str) -> NoReturn:
    ProcessTitle(b"brood-ray-driver").take()
    engine = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        _join(cluster_folder(home), address)
    except Exception as error:
        traceback.print_exc()
        engine.sendall(contract.pack(("", ("failed", " ".join(str(error).split())))))
        _exit(1)
    try:
        uvloop.run(_serve(functools.partial(Driver, home, *map(int, limits)), engine))
    except BaseException:
        traceback.print_exc()
    _exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
