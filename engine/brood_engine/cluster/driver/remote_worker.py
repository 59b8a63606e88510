"""One worker as the driver sees it. Until it has a node, this answers in place of a keeper."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import structs
from ray.exceptions import RayError

from brood_engine.cluster.driver.mirror import Mirror
from brood_engine.cluster.driver.placement_groups import Group
from brood_engine.cluster.driver.placement_queue import PlacementQueue
from brood_engine.cluster.driver.relay_client import RelayClient, Relays
from brood_engine.cluster.shared.connection import Connection, plain
from brood_engine.cluster.shared.records import Records
from brood_engine.cluster.shared.resources import Bundle, Nodes, bundle_of, why_infeasible
from brood_engine.core.streams import NO_OUTPUT, Stored
from brood_engine.keepers.launch import Launch
from brood_engine.keepers.link import Report
from brood_engine.output.segments import Segments
from brood_keeper.contract import Message
from brood_protocol.data import STREAMS, Stream

_MOST_WAITING_INPUT = 32 << 20
_NOT_STARTED = "it ended before it started"


@dataclass
class Context:
    """What a driver's workers share."""

    engine: Connection
    relays: Relays
    segments: Segments
    stream_limit: int
    records: Records = field(default_factory=Records)
    placements: PlacementQueue = field(default_factory=PlacementQueue)


class RemoteWorker:
    def __init__(self, name: str, context: Context) -> None:
        self.name, self._context = name, context
        self.group: Group | None = None
        self._launch: Launch | None = None
        """Only while it waits for a node."""
        self._bundle: Bundle = {}
        self._task: asyncio.Task[None] | None = None
        self._relay: RelayClient | None = None
        self._held: list[Message] = []
        self._mirrors: dict[Stream, Mirror] = {}
        self._ending: Report | None = None
        """Once the engine has this report it owns the output, which must not be written again."""
        self._was_queued = False
        self.is_over = False
        """Its processes have ended, so no more news of it will come."""

    def start(self, launch: Launch) -> None:
        self._launch, self._bundle = launch, bundle_of(launch.resources or {})
        self._task = asyncio.create_task(self._place(launch))

    def recover(self) -> None:
        record = self._context.records.read(self.name)
        if record.get("group"):
            self.group = Group.find(record["group"])
        self._task = asyncio.create_task(self._recover(record))

    def handle(self, message: Message) -> None:
        verb = message[0]
        if verb == "limit":  # it applies to the copy on the engine's disk
            if self._relay and not self._ending:
                self._mirrors[message[1]].lower_limit(message[2])
                self._relay.send(self.name, ("look", -1))  # only to get a new report
        elif self._relay:
            self._relay.send(self.name, message)
        elif self._launch is not None:
            self._handle_while_queued(self._launch, message)
        elif self._task and not self._task.done():
            self._held.append(message)
        elif verb not in ("stop", "notify", "answer"):
            self._send(("reply", message[1], _NOT_STARTED))

    def check(self, nodes: Nodes) -> None:
        """Fail a waiting worker if the last node that could run it has left.

        No node at all means that the cluster is going down, and the next driver will place it.
        """
        if nodes and self._launch and (reason := why_infeasible(self._bundle, nodes)):
            self._end_unstarted(unstartable=(126, reason))

    def suspend(self) -> None:
        """If it still waits for a node, it is left for the next driver to place."""
        if self._launch and self._task:
            self._task.cancel()
            self._free_resources(reusable=False)
            self._report_queued(self._launch)

    def release(self) -> None:
        self._launch = None
        self._free_resources(reusable=False)
        if self._task:
            self._task.cancel()
        if self._relay:
            del self._relay.workers[self.name]
            self._relay.send(self.name, ("release",), can_wait=self.is_over)

    def receive(self, message: Message, lag: float) -> None:
        """From the relay. Adding `lag` converts its node's times to this machine's clock."""
        if message[0] == "output":
            self._mirrors[message[1]].write(*message[2:])
        elif message[0] == "report":
            self._pass_on(msgspec.convert(message[1], Report), lag)
        else:
            self._send(message)

    def lose(self) -> None:
        assert self._relay
        for mirror in self._mirrors.values():
            mirror.stored(ended=False)
        self._send_lost(self._relay.node, self._relay.lost)

    def _send(self, message: Message) -> None:
        self._context.engine.send(self.name, message)

    def _send_report(self, report: Report, can_wait: bool = False) -> None:
        self._context.engine.send(self.name, ("report", plain(report)), can_wait)

    def _report_queued(self, launch: Launch) -> None:
        self._was_queued = True
        self._send_report(Report(launch.worker, queued=True), can_wait=not launch.announce)

    def _send_lost(self, node: str, why: str | None) -> None:
        self._free_resources(reusable=False)
        self._send(("lost", f"its node {node[:12]} was lost" + (f" ({why})" if why else "")))

    def _free_resources(self, reusable: bool) -> None:
        """It is `reusable` only if the record no longer names the group."""
        group, self.group = self.group, None
        if group and reusable:
            self._context.placements.give_back(group)
        elif group:
            group.remove()

    def _record(self, **fields: object) -> bool:
        """False if the disk is full. That must not stop a report from reaching the engine."""
        try:
            self._context.records.add(self.name, **fields)
        except OSError:
            return False
        return True

    async def _place(self, asked: Launch) -> None:
        context, worker, devices = self._context, asked.worker, None
        try:
            group = self.group = await context.placements.take(
                self._bundle, lambda: self._report_queued(asked)
            )
            relay, nodes = context.relays.on(node := group.node), context.placements.nodes
            if "GPU" in group.bundle:
                devices = (await group.devices()).encode()
            elif node in nodes and "GPU" in nodes[node][1]:
                devices = b""  # it asked for no GPU, so it sees none
            await relay.answered.wait()
            if relay.outdated:
                await (relay := context.relays.on(node)).answered.wait()
            if relay.lost:
                raise ValueError(
                    f"node {node[:12]} could not run Brood ({relay.lost}); "
                    "see that it is up, and has the engine's version of Brood installed"
                )
            context.records.add(self.name, sent=(relay.name, worker), group=group.name)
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
        if launch.time_limit is not None:
            remaining = min(launch.time_limit, remaining or launch.time_limit)
        if self._was_queued or launch.time_limit is not None:
            placed = Report(worker, host=node, spoke=time.monotonic())
            self._send_report(placed, can_wait=launch.time_limit is None)
        if devices is not None:
            environ = (launch.env.environ or b"") + b"\0CUDA_VISIBLE_DEVICES=" + devices
            launch = structs.replace(launch, env=structs.replace(launch.env, environ=environ))
        self._mirror(worker, dict.fromkeys(STREAMS, NO_OUTPUT))
        self._attach(relay, ("start", plain(launch), remaining))

    async def _recover(self, record: dict[str, Any]) -> None:
        if "sent" not in record:
            self._send(("unsent",))
            return
        relay_name, worker = record["sent"]
        if "ending" in record:
            self._ending = msgspec.convert(record["ending"], Report)
        if relay := self._context.relays.by_name.get(relay_name):
            await relay.answered.wait()
        if relay is None or relay.lost:
            if self._ending:
                self._send_report(self._ending)
            self._send_lost(relay_name, relay.lost if relay else None)
        elif self.name not in relay.found:
            self._send(("unsent",))
        else:
            found: dict[Stream, Stored]
            if self._ending:
                found = {"stdout": self._ending.stdout, "stderr": self._ending.stderr}
            else:
                found = {s: self._context.segments.salvage(worker, s, NO_OUTPUT) for s in STREAMS}
            self._mirror(worker, found)
            self._attach(relay, ("resume", {s: found[s].size for s in STREAMS}))

    def _mirror(self, worker: int, found: dict[Stream, Stored]) -> None:
        folder, limit = self._context.segments.folder(worker), self._context.stream_limit
        self._mirrors = {s: Mirror(folder, s, limit, found[s]) for s in STREAMS}

    def _attach(self, relay: RelayClient, first: Message) -> None:
        self._relay, relay.workers[self.name] = relay, self
        for message in (first, *self._held):
            relay.send(self.name, message)
        self._held.clear()

    def _handle_while_queued(self, launch: Launch, message: Message) -> None:
        verb = message[0]
        if verb == "stop":
            self._end_unstarted(cause="stopped")
        elif verb == "notify":
            self._held[:] = [*(m for m in self._held if m != message), message]
        elif verb == "write":
            if sum(len(m[2]) for m in self._held if m[0] == verb) > _MOST_WAITING_INPUT:
                self._send(("reply", message[1], "it is queued, and 32 MiB of input already wait"))
            else:
                self._held.append(message)
        else:
            if verb == "resize":
                self._launch = structs.replace(launch, pty=message[2:])
            refusal = "it is queued, and has no process yet" if verb == "signal" else None
            self._send(("reply", message[1], refusal))

    def _end_unstarted(self, **why: Any) -> None:
        assert self._launch and self._task
        worker, self._launch, now = self._launch.worker, None, time.monotonic()
        if self._task is not asyncio.current_task():
            self._task.cancel()
        self._task = None
        self._free_resources(reusable=False)
        while self._held:
            self.handle(self._held.pop(0))
        self._send_report(Report(worker, failed=now, ended=now, alive=False, **why))

    def _pass_on(self, report: Report, lag: float) -> None:
        assert self._relay
        ended = report.ended is not None and not report.holds_streams
        if self._ending:
            stdout, stderr = self._ending.stdout, self._ending.stderr
        else:
            stdout, stderr = (self._mirrors[stream].stored(ended) for stream in STREAMS)
        report = structs.replace(
            report,
            host=self._relay.node,
            stdout=stdout,
            stderr=stderr,
            spoke=report.spoke + lag,
            failed=report.failed and report.failed + lag,
            ended=report.ended and report.ended + lag,
        )
        self.is_over, news = not report.alive, {}
        if ended and not self._ending:
            self._ending, news["ending"] = report, plain(report)
        if self.is_over and self.group:
            news["group"] = None
        is_recorded = bool(news) and self._record(**news)
        if self.is_over:
            self._free_resources(reusable=is_recorded)
        self._send_report(report)
