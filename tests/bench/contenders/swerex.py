"""SWE-ReX: HTTP on loopback. A job is an open request, and it runs one at a time."""

import asyncio
import secrets

from msgspec import json

from contenders.base import Contender, free_port, installed
from contenders.rpc import post
from processes import TRUE
from timing import eventually


class SweRex(Contender):
    name = "SWE-ReX"
    program = installed("swerex/bin/swerex-remote")
    concurrent = False

    async def start(self):
        port, token = free_port(), secrets.token_hex()
        self.launch(self.program, "--host", "127.0.0.1", "--port", str(port), "--auth-token", token)
        self.http = self.client(f"http://127.0.0.1:{port}", headers={"X-API-Key": token})
        await eventually(lambda: self.run(TRUE))

    async def run(self, argv):
        reply = await post(self.http, "/execute", json.encode({"command": argv}))
        return reply["exit_code"], reply["stdout"].encode()

    async def spawn(self, argv):
        return asyncio.create_task(self.run(argv))

    async def wait(self, job):
        return (await job)[0]

    async def output(self, job):
        return (await job)[1]
