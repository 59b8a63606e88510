"""One worker as the driver sees it. Until it has a node, this answers in place of a keeper."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import structs
from ray.exceptions import RayError

from brood_engine.cluster import demands
from brood_engine.cluster.groups import Group
from brood_engine.cluster.mirror import Mirror
from brood_engine.cluster.wire import plain
from brood_engine.core.model import NO_OUTPUT, Stored
from brood_engine.keepers.launch import Launch
from brood_engine.keepers.link import Report
from brood_keeper.contract import Message
from brood_protocol.data import STREAMS, Stream

if TYPE_CHECKING:
    from brood_engine.cluster.driver import Driver
    from brood_engine.cluster.line import Line

_MOST_WAITING_INPUT = 32 << 20
_NOT_STARTED = "it ended before it started"


class Remote:
    def __init__(self, name: str, driver: Driver) -> None:
        self.name, self._driver = name, driver
        self.group: Group | None = None
        self._launch: Launch | None = None
        """Only while it waits for a node."""
        self._bundle: demands.Bundle = {}
        self._task: asyncio.Task[None] | None = None
        self._line: Line | None = None
        self._held: list[Message] = []
        self._mirrors: dict[Stream, Mirror] = {}
        self._ending: Report | None = None
        """Once the engine has this, it may join to the output or delete it, so hands off."""

    def start(self, launch: Launch) -> None:
        self._launch, self._bundle = launch, demands.bundle_of(launch.resources or {})
        self._task = asyncio.create_task(self._place(launch.worker))

    def recover(self) -> None:
        record = self._driver.records.read(self.name)
        if record.get("group"):
            self.group = Group.find(record["group"])
        self._task = asyncio.create_task(self._recover(record))

    def obey(self, message: Message) -> None:
        verb = message[0]
        if verb == "limit":  # on the engine's copy, which is what its disk holds
            if self._line and not self._ending:
                self._mirrors[message[1]].lower_limit(message[2])
                self._line.send(self.name, ("look", -1))  # for the report; no caller has the ticket
        elif self._line:
            self._line.send(self.name, message)
        elif self._launch is not None:
            self._obey_queued(self._launch, message)
        elif self._task and not self._task.done():
            self._held.append(message)
        elif verb not in ("stop", "notify"):
            self._tell(("reply", message[1], _NOT_STARTED))

    def check(self, nodes: demands.Nodes) -> None:
        """The last node that it could have waited for may have left.

        No node at all is the whole cluster going down, and the next driver takes the order up.
        """
        if nodes and self._launch and (reason := demands.shortfall(self._bundle, nodes)):
            self._end_unstarted(unstartable=(126, reason))

    def release(self) -> None:
        self._launch = None
        self._leave_room(reusable=False)
        if self._task:
            self._task.cancel()
        if self._line:
            del self._line.remotes[self.name]
            self._line.send(self.name, ("release",))

    def receive(self, message: Message, lag: float) -> None:
        """From the relay. Adding `lag` brings a stamp of its node's onto this machine's clock."""
        if message[0] == "output":
            self._mirrors[message[1]].write(*message[2:])
        elif message[0] == "report":
            self._pass_on(msgspec.convert(message[1], Report), lag)
        else:
            self._tell(message)

    def lose(self) -> None:
        assert self._line
        for mirror in self._mirrors.values():
            mirror.stored(ended=False)
        self._tell_lost(self._line.node, self._line.lost)

    def _tell(self, message: Message) -> None:
        self._driver.wire.send(self.name, message)

    def _tell_report(self, report: Report) -> None:
        self._tell(("report", plain(report)))

    def _tell_lost(self, node: str, why: str | None) -> None:
        self._leave_room(reusable=False)
        self._tell(("lost", f"its node {node[:12]} was lost" + (f" ({why})" if why else "")))

    def _leave_room(self, reusable: bool) -> None:
        group, self.group = self.group, None
        if group and reusable and self._note(group=None):
            self._driver.lobby.give_back(group)
        elif group:
            group.remove()

    def _note(self, **fields: object) -> bool:
        """False if the disk is full, which must keep no ending from the engine."""
        try:
            self._driver.records.add(self.name, **fields)
        except OSError:
            return False
        return True

    async def _place(self, worker: int) -> None:
        driver, devices = self._driver, None
        try:
            group = self.group = await driver.lobby.take(
                self._bundle, lambda: self._tell_report(Report(worker, queued=True))
            )
            line = driver.line_to(node := group.node)
            if "GPU" in group.bundle:
                devices = (await group.devices()).encode()
            elif node in driver.nodes and "GPU" in driver.nodes[node][1]:
                devices = b""  # they are for those who ask
            await line.answered.wait()
            if line.outdated:
                await (line := driver.line_to(node)).answered.wait()
            if line.lost:
                raise ValueError(
                    f"node {node[:12]} could not run Brood ({line.lost}); "
                    "see that it is up, and has the engine's version of Brood installed"
                )
            driver.records.add(self.name, sent=(line.name, worker), group=group.name)
        except (RayError, ValueError, OSError) as error:
            self._end_unstarted(unstartable=(126, f"it could not be placed: {error}"))
            return
        launch = self._launch
        assert launch
        remaining = None if launch.deadline is None else launch.deadline - time.monotonic()
        if remaining is not None and remaining <= 0:
            self._end_unstarted(cause="timed_out")
            return
        self._launch = None
        if devices is not None:
            environ = (launch.env.environ or b"") + b"\0CUDA_VISIBLE_DEVICES=" + devices
            launch = structs.replace(launch, env=structs.replace(launch.env, environ=environ))
        self._mirror(worker, dict.fromkeys(STREAMS, NO_OUTPUT))
        self._take_line(line, ("start", plain(launch), remaining))

    async def _recover(self, record: dict[str, Any]) -> None:
        if "sent" not in record:
            self._tell(("unsent",))
            return
        relay, worker = record["sent"]
        if "ending" in record:
            self._ending = msgspec.convert(record["ending"], Report)
        if line := self._driver.lines.get(relay):
            await line.answered.wait()
        if line is None or line.lost:
            if self._ending:
                self._tell_report(self._ending)
            self._tell_lost(relay, line.lost if line else None)
        elif self.name not in line.found:
            self._tell(("unsent",))
        else:
            found: dict[Stream, Stored]
            if self._ending:
                found = {"stdout": self._ending.stdout, "stderr": self._ending.stderr}
            else:
                found = {s: self._driver.segments.salvage(worker, s, NO_OUTPUT) for s in STREAMS}
            self._mirror(worker, found)
            self._take_line(line, ("resume", {s: found[s].size for s in STREAMS}))

    def _mirror(self, worker: int, found: dict[Stream, Stored]) -> None:
        folder, limit = self._driver.segments.folder(worker), self._driver.stream_limit
        self._mirrors = {s: Mirror(folder, s, limit, found[s]) for s in STREAMS}

    def _take_line(self, line: Line, first: Message) -> None:
        self._line, line.remotes[self.name] = line, self
        for message in (first, *self._held):
            line.send(self.name, message)
        self._held.clear()

    def _obey_queued(self, launch: Launch, message: Message) -> None:
        verb = message[0]
        if verb == "stop":
            self._end_unstarted(cause="stopped")
        elif verb == "notify":
            self._held[:] = [*(m for m in self._held if m != message), message]
        elif verb == "write":
            if sum(len(m[2]) for m in self._held if m[0] == verb) > _MOST_WAITING_INPUT:
                self._tell(("reply", message[1], "it is queued, and 32 MiB of input already wait"))
            else:
                self._held.append(message)
        else:
            if verb == "resize":
                self._launch = structs.replace(launch, pty=message[2:])
            refusal = "it is queued, and has no process yet" if verb == "signal" else None
            self._tell(("reply", message[1], refusal))

    def _end_unstarted(self, **why: Any) -> None:
        assert self._launch and self._task
        worker, self._launch, now = self._launch.worker, None, time.monotonic()
        if self._task is not asyncio.current_task():
            self._task.cancel()
        self._task = None
        self._leave_room(reusable=False)
        while self._held:
            self.obey(self._held.pop(0))
        self._tell_report(Report(worker, failed=now, ended=now, alive=False, **why))

    def _pass_on(self, report: Report, lag: float) -> None:
        assert self._line
        ended = report.ended is not None
        if self._ending:
            stdout, stderr = self._ending.stdout, self._ending.stderr
        else:
            stdout, stderr = (self._mirrors[stream].stored(ended) for stream in STREAMS)
        report = structs.replace(
            report,
            host=self._line.node,
            stdout=stdout,
            stderr=stderr,
            spoke=report.spoke + lag,
            failed=report.failed and report.failed + lag,
            ended=report.ended and report.ended + lag,
        )
        if ended and not self._ending:
            self._ending = report
            self._note(ending=plain(report))
        if not report.alive:
            self._leave_room(reusable=True)
        self._tell_report(report)
