"""task-spooler has no API, so each step is a `tsp` process.

A job is queued and then collected by id. `tsp -nf` is quicker, but runs it in the caller's own
foreground, which is not background work.
"""

from rig import named

from contenders.base import Contender, QueueFull, installed
from processes import SLEEP, command

_QUEUE_FULL = 2


class TaskSpooler(Contender):
    name = "task-spooler"
    program = installed("debian/usr/bin/tsp", on_path="tsp")
    listing = ("-l",)

    async def start(self):
        self.env |= {"TS_SOCKET": str(self.folder / "ts.sock"), "TS_SLOTS": "1000"}
        await self._tsp()  # the first call forks the server
        [self.pid] = [process.pid for process in named("tsp")]

    async def _tsp(self, *args):
        return await command(self.program, *args, env=self.env, check=False)

    async def spawn(self, argv):
        status, printed = await self._tsp("-B", *argv)
        if status == _QUEUE_FULL:
            raise QueueFull
        return str(int(printed))

    async def hold_queue(self):
        await self._tsp("-S", "1")
        await self.spawn(SLEEP)

    enqueue = spawn

    async def queued(self):
        return bytes((await self._tsp("-l"))[1]).count(b" queued ")

    async def wait(self, job):
        return (await self._tsp("-w", job))[0]

    async def output(self, job):
        return (await self._tsp("-c", job))[1]
