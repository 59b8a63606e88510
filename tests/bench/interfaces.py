"""The ways in. By default each works in a session of its own, named after it.

`floor` is the least that any call could cost on that way, with the same client.
"""

import asyncio
import contextlib
import io
import shlex
from pathlib import Path

from msgspec import json
from rig import BROOD

from brood_protocol.methods import METHODS
from contenders.rpc import Refused
from mcp import Client, StdioServerParameters
from method_cases import as_agent
from processes import PYTHON_PASS, command
from timing import expect
from typescript import IS_BUILT, NODE

_NODE_WARM_UPS = 200  # for its compiler


class Interface:
    name: str

    def __init__(self, engine, session=None):
        self.engine, self.session = engine, session or self.name

    @staticmethod
    def has(method, case):
        return not METHODS[method].websocket_only

    async def open(self):
        await self.engine.call("session.open", session=self.session)

    async def floor(self):
        await self.engine.empty_call()


class Http(Interface):
    name = "HTTP"

    async def floor(self):
        async with self.engine.http.get("/health", raise_for_status=True) as response:
            await response.read()

    async def call(self, method, case, params):
        await self.engine.post(method, **as_agent(method, self.session, params))


class WebSocket(Interface):
    name = "WebSocket"

    @staticmethod
    def has(method, case):
        return True

    async def call(self, method, case, params):
        await self.engine.call(method, **as_agent(method, self.session, params))


class Cli(Interface):
    name = "CLI"

    @staticmethod
    def has(method, case):
        return case.cli is not None

    async def floor(self):
        await command(*PYTHON_PASS)

    async def call(self, method, case, params):
        line = case.cli(**params) if callable(case.cli) else case.cli.format(**params)
        await self.engine.cli("-s", self.session, *shlex.split(line))


class Python(Interface):
    name = "brood"

    async def open(self):
        self._api, self._raw = self.engine.python(self.session), self.engine.thinnest_client()

    async def floor(self):
        await self._raw("gathers")

    async def call(self, method, case, params):
        with _silenced():
            _begin(self._api, method, case, params)


class Aio(Interface):
    name = "brood.aio"

    async def open(self):
        self._api = await self.engine.aio(self.session)

    async def call(self, method, case, params):
        with _silenced():
            await _begin(self._api, method, case, params)


def _begin(session, method, case, params):
    return case.api(session, **params) if case.api else session.call(method, **params)


def _silenced():
    """A wait replays the worker's output, which must stay out of the tables."""
    return contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO()))


class TypeScript(Interface):
    """Each call is a line to a Node process, which makes it with `session.call`."""

    name = "TypeScript"

    @staticmethod
    def has(method, case):
        return IS_BUILT and Interface.has(method, case)

    async def open(self):
        script, pipe = Path(__file__).with_suffix(".mjs"), asyncio.subprocess.PIPE
        self._node = await asyncio.create_subprocess_exec(
            NODE, script, self.session, env=self.engine.env, stdin=pipe, stdout=pipe
        )
        self.engine.exits.push_async_callback(self._node.wait)
        self.engine.exits.callback(self._node.kill)
        for _ in range(_NODE_WARM_UPS):
            await self.floor()

    async def floor(self):
        await self.call("gathers", None, {})

    async def call(self, method, case, params):
        self._node.stdin.write(json.encode([method, params]) + b"\n")
        expect(await self._node.stdout.readline(), b"done\n")


class Mcp(Interface):
    name = "MCP"

    @staticmethod
    def has(method, case):
        return case.mcp is not None

    async def open(self):
        await super().open()
        args = ["mcp", "--session", self.session]
        server = StdioServerParameters(command=BROOD, args=args, env=self.engine.env)
        self._client = await self.engine.exits.enter_async_context(Client(server))

    async def floor(self):
        await self._client.session.list_tools()

    async def call(self, method, case, params):
        result = await self._client.call_tool(*case.mcp(**params))
        if result.is_error:
            raise Refused(result.content[0].text)


INTERFACES = (Http, WebSocket, Python, Aio, TypeScript, Cli, Mcp)
