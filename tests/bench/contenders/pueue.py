"""pueue: CBOR on a unix socket. It has no call that waits, so the client polls."""

import asyncio
import json
import shlex

import cbor2

from contenders.base import Contender, installed
from contenders.rpc import Refused
from processes import ENV, command
from timing import eventually


class Pueue(Contender):
    name = "pueue"
    program = installed("pueue/bin/pueue")
    listing = ("status",)
    tick = 0.3

    async def start(self):
        config, address = self.folder / "pueue.yml", str(self.folder / "pueue.sock")
        shared = {"pueue_directory": str(self.folder), "unix_socket_path": address}
        config.write_text(json.dumps({"shared": {**shared, "use_unix_socket": True}}))
        self.env["PUEUE_CONFIG_PATH"] = str(config)
        self.launch(self.program.with_name("pueued"))
        self._lock = asyncio.Lock()
        self._reader, self._writer = await eventually(lambda: asyncio.open_unix_connection(address))
        self.exits.callback(self._writer.close)
        await self._exchange((self.folder / "shared_secret").read_bytes())
        await self._call("Parallel", parallel_tasks=0, group="default")

    async def _exchange(self, payload):
        async with self._lock:
            self._writer.write(len(payload).to_bytes(8) + payload)
            return await self._reader.readexactly(int.from_bytes(await self._reader.readexactly(8)))

    async def _call(self, method, **params):
        [(kind, body)] = cbor2.loads(await self._exchange(cbor2.dumps({method: params}))).items()
        if kind == "Failure":
            raise Refused(body)
        return body

    async def spawn(self, argv, at_once=True):
        place = {"path": str(self.folder), "envs": ENV, "group": "default"}
        when = {"start_immediately": at_once, "stashed": False, "dependencies": []}
        return (await self._call("Add", command=shlex.join(argv), **place, **when))["task_id"]

    async def hold_queue(self):
        await self._call("Pause", tasks="All", wait=False)

    async def enqueue(self, argv):
        await self.spawn(argv, at_once=False)

    async def queued(self):
        tasks = cbor2.loads(await self._exchange(cbor2.dumps("Status")))["Status"]["tasks"]
        return sum("Queued" in task["status"] for task in tasks.values())

    async def wait(self, job):
        async def status():
            logs = await self._call("Log", tasks={"TaskIds": [job]}, send_logs=False, lines=None)
            if done := logs[job]["task"]["status"].get("Done"):
                return 0 if done["result"] == "Success" else done["result"]["Failed"]
            return None

        return await self.poll(status)

    async def output(self, job):
        """Straight from the disk, as its own client reads it."""
        return (self.folder / "task_logs" / f"{job}.log").read_bytes()

    async def run_large(self, argv):
        await self.wait(job := await self.spawn(argv))
        return (await command(self.program, "log", "--full", str(job), env=self.env))[1]
