"""A scripted model, which calls the tools through the MCP SDK's client or on a Toolbox."""

import contextlib
import re
import shlex
import sys

from anyio.from_thread import start_blocking_portal

from brood.tools import Toolbox
from rig import BROOD, PATIENCE

PYTHON = shlex.quote(sys.executable)


class Reply(str):
    failed = False

    @property
    def id(self):
        return int(re.match(r"worker (\d+)", self)[1])

    @property
    def status(self):
        return self.partition("\n")[0]

    @property
    def output(self):
        return self.partition("\n")[2]


class Model:
    """Calls tools, and blocks. It holds every reply to the size limit, and keeps them in `log`."""

    def __init__(self, portal, client):
        self.portal, self.client, self.log = portal, client, []

    def begin(self, tool, /, **arguments):
        return self.portal.start_task_soon(self._call, tool, arguments)

    def __call__(self, tool, /, **arguments):
        return self.begin(tool, **arguments).result(PATIENCE * 2)

    def run(self, command, title="job", timeout=PATIENCE, **arguments):
        return self("run", title=title, command=command, timeout=timeout, **arguments)

    async def _call(self, tool, arguments):
        if isinstance(self.client, Toolbox):
            result = await self.client.call(tool, arguments)
            reply = Reply(result.text)
            reply.failed = result.failed
        else:
            result = await self.client.call_tool(tool, arguments)
            [content] = result.content
            reply = Reply(content.text)
            reply.failed = result.is_error
        assert len(reply.encode()) <= 16_000 + (arguments.get("max_output") or 0)
        self.log.append((tool, arguments, reply))
        return reply


@contextlib.contextmanager
def _driving(client):
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(client) as entered:
        yield Model(portal, entered)


def on_toolbox(folder, *arguments, **options):
    return _driving(Toolbox(*arguments, cwd=folder, **options))


def through_mcp(engine, folder, *flags, command=(BROOD, "mcp"), **env):
    from mcp import Client, StdioServerParameters

    env = {**engine.env, "HOME": str(folder), **env}
    program, *words = *command, *flags
    return _driving(Client(StdioServerParameters(command=program, args=words, env=env, cwd=folder)))
