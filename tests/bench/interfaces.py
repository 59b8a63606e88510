"""The six ways in. Each works in a session of its own, named after it.

`floor` is the least that any call could cost on that way, with the same client.
"""

import contextlib
import io

from rig import BROOD

from brood_protocol.methods import METHODS
from contenders.rpc import Refused
from mcp import Client, StdioServerParameters
from method_cases import CASES
from processes import PYTHON_PASS, command


class Interface:
    name: str

    def __init__(self, engine):
        self.engine, self.session = engine, self.name

    @staticmethod
    def has(method):
        return not METHODS[method].websocket_only

    async def open(self):
        await self.engine.call("session.open", session=self.session)

    async def floor(self):
        await self.engine.empty_call()

    def _in_session(self, method, params):
        takes_one = "session" in METHODS[method].params.__struct_fields__
        return {"session": self.session, **params} if takes_one else params


class Http(Interface):
    name = "HTTP"

    async def floor(self):
        async with self.engine.http.get("/health", raise_for_status=True) as response:
            await response.read()

    async def call(self, method, params):
        await self.engine.post(method, **self._in_session(method, params))


class WebSocket(Interface):
    name = "WebSocket"

    @staticmethod
    def has(method):
        return True

    async def call(self, method, params):
        await self.engine.call(method, **self._in_session(method, params))


class Cli(Interface):
    name = "CLI"

    @staticmethod
    def has(method):
        return CASES[method].cli is not None

    async def floor(self):
        await command(*PYTHON_PASS)

    async def call(self, method, params):
        await self.engine.cli("-s", self.session, *CASES[method].cli.format(**params).split())


class Python(Interface):
    name = "brood"

    async def open(self):
        self._api, self._raw = self.engine.python(self.session), self.engine.thinnest_client()

    async def floor(self):
        await self._raw("gathers")

    async def call(self, method, params):
        with _silenced():
            _begin(self._api, method, params)


class Aio(Interface):
    name = "brood.aio"

    async def open(self):
        self._api = await self.engine.aio(self.session)

    async def call(self, method, params):
        with _silenced():
            await _begin(self._api, method, params)


def _begin(session, method, params):
    verb = CASES[method].api
    return verb(session, **params) if verb else session.call(method, **params)


def _silenced():
    """A wait replays the worker's output, which must stay out of the tables."""
    return contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO()))


class Mcp(Interface):
    name = "MCP"

    @staticmethod
    def has(method):
        return CASES[method].mcp is not None

    async def open(self):
        await super().open()
        args = ["mcp", "--session", self.session]
        server = StdioServerParameters(command=BROOD, args=args, env=self.engine.env)
        self._client = await self.engine.exits.enter_async_context(Client(server))

    async def floor(self):
        await self._client.session.list_tools()

    async def call(self, method, params):
        result = await self._client.call_tool(*CASES[method].mcp(**params))
        if result.is_error:
            raise Refused(result.content[0].text)


INTERFACES = (Http, WebSocket, Python, Aio, Cli, Mcp)
