"""The driver's program. Its standard input is the connection to its engine.

It keeps nothing that the relays and the records do not, so it may die at any instant.
"""

import asyncio
import fcntl
import logging
import os
import socket
import sys
import threading
import traceback
from typing import Any, NoReturn

import msgspec
import ray
import uvloop

from brood_engine.cluster.driver import placement_groups
from brood_engine.cluster.driver.relay_client import RelayClient, Relays
from brood_engine.cluster.driver.remote_worker import Context, RemoteWorker
from brood_engine.cluster.local import control
from brood_engine.cluster.shared.connection import Connection
from brood_engine.cluster.shared.records import FOLDER
from brood_engine.keepers.launch import Launch
from brood_engine.output.segments import Segments
from brood_keeper import contract
from brood_keeper.contract import Message
from brood_keeper.platform.linux import ProcessTitle
from brood_keeper.platform.process import Process

_NODE_POLL = 0.5
_CONNECT_WAIT = 10.0


class Driver:
    def __init__(self, stream_limit: int, descriptor_limit: int) -> None:
        self._tasks, self._engine = asyncio.TaskGroup(), Connection(self._receive)
        self._relays = Relays(self._tasks, descriptor_limit)
        self._context = Context(self._engine, self._relays, Segments("."), stream_limit)
        self._workers: dict[str, RemoteWorker] = {}

    async def run(self, engine: socket.socket) -> None:
        asyncio.get_running_loop().set_exception_handler(_crash)
        async with self._tasks:
            await self._relays.attach_all()
            self._tasks.create_task(self._watch_nodes())
            await self._engine.run(engine)
            _exit(0)

    def _receive(self, name: str, message: Message) -> None:
        verb = message[0]
        if verb == "recover":
            self._recover(message[1])
        elif verb == "shut_down":
            self._tasks.create_task(self._shut_down())
        elif verb == "suspend":
            for waiting in self._workers.values():
                waiting.suspend()
            self._engine.send("", message)
        elif verb == "start":
            if unsent := self._workers.get(name):
                unsent.release()
            new = self._workers[name] = RemoteWorker(name, self._context)
            new.start(msgspec.convert(message[1], Launch))
            new.check(self._context.placements.nodes)
        elif worker := self._workers.get(name):
            if verb == "release":
                self._workers.pop(name).release()
            else:
                worker.handle(message)

    def _recover(self, names: list[str]) -> None:
        for name in names:
            self._workers[name] = RemoteWorker(name, self._context)
            self._workers[name].recover()
        placement_groups.remove_all({w.group.name for w in self._workers.values() if w.group})
        for relay in self._relays.by_name.values():
            self._tasks.create_task(self._release_forgotten(relay))

    async def _release_forgotten(self, relay: RelayClient) -> None:
        await relay.answered.wait()
        for name in relay.found:
            # After a power cut, a record may have lost its word that the command was sent.
            if name not in self._workers or "sent" not in self._context.records.read(name):
                relay.send(name, ("release",))

    async def _watch_nodes(self) -> None:
        """Polls, since Ray does not announce that a node has joined or left."""
        while True:
            nodes = {
                node["NodeID"]: (f"{node['NodeID'][:12]} at {node['NodeName']}", node["Resources"])
                for node in await asyncio.to_thread(ray.nodes)
                if node["Alive"]
            }
            if nodes != self._context.placements.nodes:
                self._context.placements.set_nodes(nodes)
                self._engine.send("", ("nodes", nodes))
                for worker in self._workers.values():
                    worker.check(nodes)
            self._relays.close_idle()
            await asyncio.sleep(_NODE_POLL)

    async def _shut_down(self) -> None:
        closings = [relay.close() for relay in self._relays.by_name.values()]
        await asyncio.gather(*closings, placement_groups.remove_all(()))
        _exit(0)


def _exit(status: int) -> NoReturn:
    """Ray's own shutdown would wait on a cluster that may be gone."""
    os._exit(status)


def _exit_after(process: Process) -> NoReturn:
    """Exit with the local cluster. Ray would wait a minute for it to come back."""
    process.wait()
    _exit(1)


def _crash(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> NoReturn:
    """After a bug this driver's state may be wrong. The next one rebuilds it from the records."""
    loop.default_exception_handler(context)
    _exit(1)


def _lock_namespace() -> str:
    """Wait until the last driver has gone. Gives this state folder's Ray namespace."""
    lock = os.open(os.path.join(FOLDER, "namespace"), os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(lock, fcntl.LOCK_EX)
    if not os.fstat(lock).st_size:
        os.write(lock, f"brood-{os.urandom(8).hex()}".encode())
    return os.pread(lock, 64, 0).decode()


def _join(folder: str, address: str) -> None:
    namespace = _lock_namespace()
    if address == control.LOCAL:
        from brood_engine.cluster.local.head import check_ray  # only this needs private names

        check_ray()
        address, process = control.ensure(folder)
        threading.Thread(target=_exit_after, args=[process], daemon=True).start()
    elif address != "auto":
        host, _, port = address.rpartition(":")
        try:  # Ray would go on trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_WAIT).close()
        except OSError as error:
            reason = error.strerror or error
            raise ConnectionError(f"{reason}; start it, or give --ray its address") from None
    ray.init(address, namespace=namespace, log_to_driver=False, logging_level=logging.WARNING)


def main(home: str, address: str, *limits: str) -> NoReturn:
    ProcessTitle(b"brood-ray-driver").take()
    engine = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        _join(os.path.join(home, FOLDER), address)
    except Exception as error:
        traceback.print_exc()
        engine.sendall(contract.pack(("", ("failed", " ".join(str(error).split())))))
        _exit(1)
    try:
        # A copy, since the engine kills a driver that hangs up, before it could log an exception.
        uvloop.run(Driver(*map(int, limits)).run(engine.dup()))
    except BaseException:
        traceback.print_exc()
    _exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
