"""Brood, with its defaults and its journal, on TCP loopback with the token."""

import asyncio
import collections
import functools
import time

import aiohttp
from brood_common.home import SOCKET, TOKEN
from msgspec import json
from rig import BROOD

import brood
import brood.aio
from brood._transport.wire import UnixConnection
from brood.endpoint import Endpoint
from contenders.base import Contender, free_port
from contenders.rpc import Socket, call_on_http, request, result_of
from processes import command
from timing import eventually

_DEFAULT_CAP = 64


class Brood(Contender):
    """`call` goes by the WebSocket."""

    name = "Brood WebSocket"
    program = BROOD
    listing = ("workers",)

    def __init__(self, folder, exits):
        super().__init__(folder, exits)
        self.use_home(folder / "home")
        self._endings = collections.defaultdict(asyncio.Future)

    def use_home(self, home):
        self.home = home
        self.env |= {"BROOD_HOME": str(home), "BROOD_AUTOSTART": "0"}

    async def start(self):
        address = f"127.0.0.1:{free_port()}"
        self.launch(self.program, "serve", "--listen", address)
        self.local = self.client(path=self.home / SOCKET)
        await self.answers()
        token = (self.home / TOKEN).read_text().strip()
        self.http = self.client(f"http://{address}", headers={"Authorization": f"Bearer {token}"})
        self.post = functools.partial(call_on_http, self.http)
        self.socket = await Socket.open(self.http, "/ws")
        self._subscriber = None

    def kill(self):
        self.daemon.kill()
        self.daemon.wait()

    async def answers(self):
        """Give `engine.info`, once there is an engine to ask."""

        async def ask():
            try:
                return await call_on_http(self.local, "engine.info")
            except aiohttp.ServerDisconnectedError as error:
                raise ConnectionResetError from error

        return await eventually(ask)

    async def call(self, method, /, **params):
        return await self.socket.call(method, **params)

    async def empty_call(self):
        await self.call("gathers")

    async def cli(self, *args, **options):
        return await command(self.program, *args, env=self.env, **options)

    def python(self, session="default"):
        return self.exits.enter_context(brood.session(session, home=self.home))

    def thinnest_client(self):
        """Blocking HTTP on the socket, with no library in the way: gives its `call`."""
        connection = UnixConnection(Endpoint(str(self.home)))
        self.exits.callback(connection.close)

        async def call(method, /, **params):
            body = request(method, params)
            _, _, reply = connection.request("/rpc", {"Content-Length": len(body)}, body, None)
            return result_of(json.decode(b"".join(reply)))

        return call

    async def aio(self, session="default"):
        return await self.exits.enter_async_context(brood.aio.session(session, home=self.home))

    async def subscribe(self, notify, **params):
        """On a connection of its own."""
        socket = await Socket.open(self.http, "/ws", notify)
        await socket.call("subscribe", **params)
        return socket

    async def prepare(self, argv, slots):
        if slots > _DEFAULT_CAP:
            await self.call("session.open", session="default", policy={"cap": slots})

    async def spawn(self, argv, **params):
        return (await self.call("spawn", body=argv, **params))["id"]

    async def hold_queue(self):
        await self.call("pool.set", pool="held", jobs=0)

    async def enqueue(self, argv):
        await self.spawn(argv, pool="held")

    async def queued(self):
        return (await self.call("engine.info"))["queued"]

    async def wait(self, job):
        await self.call("await", id=job, limit=0)
        return 0  # any other ending is an error of the call

    async def output(self, job):
        output = bytearray()
        async with self.http.get(f"/workers/{job}/stdout", raise_for_status=True) as response:
            async for chunk in response.content.iter_any():
                output += chunk
        return output

    async def run(self, argv):
        return 0, (await self.call("run", body=argv))["stdout"]["data"].encode()

    async def run_large(self, argv):
        return await self.output((await self.call("run", body=argv, limit=0))["id"])

    async def run_noticed(self, argv):
        self._subscriber = self._subscriber or await self.subscribe(self._notice)
        job = await self.spawn(argv)
        await self._endings[job]
        noticed = time.time_ns()
        await self.wait(job)
        return noticed, await self.output(job)

    def _notice(self, kind, event):
        if kind == "done":
            self._endings[event["id"]].set_result(None)


class BroodOnHttp(Brood):
    name = "Brood HTTP"

    async def call(self, method, /, **params):
        return await self.post(method, **params)


class BroodInPython(Brood):
    """Through Brood's own client, as pueue and task-spooler go through theirs."""

    name = "Brood Python"

    async def run_large(self, argv):
        return self.python().capture(argv).stdout
