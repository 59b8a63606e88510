"""Codex's `exec-server`: JSON-RPC on a loopback WebSocket, with pushed events.

At its best: it takes 32 requests at once, and the client acknowledges each packet at once.
Without that, Nagle's algorithm holds up every job by 40 ms.
"""

import asyncio
import base64
import itertools

from contenders.base import Contender, free_port, installed
from contenders.rpc import Socket
from processes import ENV
from timing import IN_FLIGHT, eventually

_CONFIG = """\
check_for_update_on_startup = false
[analytics]
enabled = false
[feedback]
enabled = false
[otel]
exporter = "none"
trace_exporter = "none"
metrics_exporter = "none"
"""


class _Job:
    def __init__(self):
        self.exited, self.closed, self.output = asyncio.Future(), asyncio.Event(), bytearray()


class Codex(Contender):
    name = "Codex exec-server"
    program = installed("codex/node_modules/@openai/codex-linux-*/vendor/*/bin/codex")

    async def start(self):
        (self.folder / "config.toml").write_text(_CONFIG)
        self.env["CODEX_HOME"] = str(self.folder)
        self._jobs, self._ids = {}, itertools.count()
        address = f"127.0.0.1:{free_port()}"
        flags = ("--listen", f"ws://{address}", "--concurrent-requests", str(IN_FLIGHT))
        self.launch(self.program, "exec-server", *flags)
        http = self.client(f"http://{address}")
        self._socket = await eventually(lambda: Socket.open(http, "/", self._notice, True))
        await self._socket.call("initialize", clientName="bench")
        await self._socket.websocket.send_json({"method": "initialized", "params": {}})

    def _notice(self, method, params):
        match method, self._jobs.get(params.get("processId")):
            case "process/output", _Job() as job if params["stream"] == "stdout":
                job.output += base64.b64decode(params["chunk"])
            case "process/exited", _Job() as job:
                job.exited.set_result(params["exitCode"])
            case "process/closed", _Job() as job:
                job.closed.set()

    async def spawn(self, argv):
        job = f"p{next(self._ids)}"
        self._jobs[job] = _Job()
        place = {"cwd": self.folder.as_uri(), "env": ENV}
        await self._socket.call("process/start", processId=job, argv=argv, tty=False, **place)
        return job

    async def wait(self, job):
        return await self._jobs[job].exited

    async def output(self, job):
        await self._jobs[job].closed.wait()
        return self._jobs.pop(job).output
