"""Between the core and the keepers: commands start after a commit, and reports become transitions.

Recovery is no special case. The engine pauses, gathers every keeper's latest report, and applies
them by the same code as live ones, in the order in which things happened.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from brood_common.text import printable
from brood_engine.core import ownership, places, transitions
from brood_engine.core.model import Node, round_seconds
from brood_engine.core.registry import Changes, Registry
from brood_engine.keepers import endings
from brood_engine.keepers.launch import Launch
from brood_engine.keepers.link import Launcher, Link, Report
from brood_engine.log import log
from brood_protocol.data import Panic, Process, Usage

if TYPE_CHECKING:
    from brood_engine.engine import Engine

_MOST_TRIES = 3
_ROUNDING = 1e-5  # so that a deadline that a keeper enforced has passed for the engine too

Step = tuple[float, Callable[[Registry, Node, Report], None], Node, Report]


class Supervisor:
    def __init__(self, engine: Engine, launcher: Launcher) -> None:
        self._engine, self.launcher = engine, launcher
        self._links: dict[str, Link] = {}
        self._finished: dict[Link, None] = {}
        self._launches: dict[int, Launch] = {}
        """Those whose births are being committed."""
        self._tries: Counter[int] = Counter()
        self._paused = True

    def link_of(self, node: Node) -> Link | None:
        """None unless a keeper has its processes."""
        link = self._links.get(node.keeper or "")
        return link if link and link.worker == node.id and link not in self._finished else None

    async def refresh(self, node: Node, thorough: bool = False, slack: float = 0) -> Report | None:
        """Bring a running worker's output up to date, or to within `slack` seconds of that.

        `thorough`: its lingering processes too.
        """
        link = self.link_of(node) if node.busy else None
        if link and (thorough or not (link.armed or time.monotonic() < link.heard + slack)):
            await link.ask("look")
        return link.report if link and link.report and link.report.worker == node.id else None

    def arm(self, node: Node) -> None:
        """Have its next output signalled in `engine.activity`."""
        if node.busy and (link := self.link_of(node)):
            link.arm()

    async def recover(self, rebooted: bool) -> None:
        for link in await self.launcher.recover(rebooted):
            self._adopt(link)

    def stop_all(self) -> None:
        for link in self._links.values():
            link.send(("stop", self._grace(self._engine.registry.nodes.get(link.worker or 0))))

    def close(self) -> None:
        self._paused = True
        self.launcher.close()

    def pause(self) -> None:
        """The registry has been rebuilt from the journal. Reports wait in their links."""
        self._paused = True
        self._finished.clear()
        self._match_links()

    def resume(self, offset: float) -> None:
        """Apply all that has waited. `offset` is that of the clock on which it was stamped."""
        self._paused = False
        engine, registry = self._engine, self._engine.registry
        unkept = self._match_links()
        for link in self._links.values():
            node = registry.nodes.get(link.worker or 0)
            if node is None or node.signalled:  # with no row, nothing could ever stop it
                link.send(("stop", self._grace(node)))
        self._apply(list(self._links.values()), offset)
        now = engine.clock.now()
        for node in registry.changes.starts:
            if node.keeper is None:  # born of an ending in the past, but it starts only now
                node.born, node.started = now.steady, now.wall
        with engine:
            for node in unkept:
                self.give_up(node, "its keeper is gone, and left no record")
        if not registry.changes:
            self._release_finished()

    def assign(self, starts: list[Node]) -> None:
        """Give each new worker a keeper, whose name is committed with the birth."""
        self._launches.clear()
        for node in starts:
            if node.busy and node.keeper is None:
                launch = self._launches[node.id] = self._launch(node)
                try:
                    link = self.launcher.acquire(launch)
                except OSError as error:
                    with self._engine:
                        self._cannot_start(node, error.strerror or str(error))
                else:
                    link.worker, node.keeper = node.id, link.name
                    self._adopt(link)

    def carry_out(self, changes: Changes) -> None:
        for node in changes.starts:
            if (link := self.link_of(node)) and link.began != node.id:
                link.start(self._launches.get(node.id) or self._launch(node))
        self._launches.clear()
        for node in changes.stops:
            if link := self.link_of(node):
                link.send(("stop", self._grace(node)))
        self._release_finished()

    def give_up(self, node: Node, reason: str) -> None:
        """Nothing more will be heard of its processes. Call it in a transition."""
        registry = self._engine.registry
        if node.busy:
            log.warning("worker %d (%s) is lost: %s", node.id, printable(node.title), reason)
            self._engine.outputs.salvage(node)
            transitions.end_body(registry, node, Panic(f"worker {node.id}: {reason}"))
        transitions.end_processes(registry, node, None, False)

    def _launch(self, node: Node) -> Launch:
        engine, registry, plan = self._engine, self._engine.registry, node.plan
        assert plan and plan.body is not None
        session, deadline = registry.rolls[node.session].session, _earliest_deadline(registry, node)
        return Launch(
            worker=node.id,
            session=node.session,
            body=plan.body,
            env=places.place_of(registry, session, node, engine.env),
            merge=plan.merge,
            stdin=plan.stdin,
            pty=plan.pty,
            memory=plan.memory,
            resources=plan.resources,
            grace=session.policy.grace,
            deadline=deadline and deadline - engine.clock.offset,
            stream_limit=engine.limits.max_stream,
            announce=engine.activity.is_awaited(node.id),
        )

    def _adopt(self, link: Link) -> None:
        link.listener = self._heard
        self._links[link.name] = link

    def _match_links(self) -> list[Node]:
        """Pair links with the nodes that name them; give the nodes whose keeper has vanished."""
        for link in self._links.values():
            link.worker = None
        unkept = []
        for node in self._engine.registry.nodes.values():
            if node.keeper in self._links and _has_processes(node):
                self._links[node.keeper].worker = node.id
            elif node.keeper and _has_processes(node):
                unkept.append(node)
        return unkept

    def _heard(self, link: Link) -> None:
        if not self._paused and link.name in self._links:
            self._apply((link,), self._engine.clock.offset)
            if not self._engine.registry.changes:
                self._release_finished()

    def _apply(self, links: Iterable[Link], offset: float) -> None:
        engine, registry = self._engine, self._engine.registry
        steps: list[Step] = []
        for link in links:
            node, report = registry.nodes.get(link.worker or 0), link.report
            if node and report and report.worker == node.id:
                steps += self._steps(node, report)
        steps.sort(key=lambda step: step[0])
        for when, step, node, report in steps:
            engine.begin(engine.clock.then(when + offset + _ROUNDING))
            ownership.pass_time(registry)
            step(registry, node, report)
            ownership.advance_all(registry)
        for link in links:
            self._review(link, registry.nodes.get(link.worker or 0))

    def _steps(self, node: Node, report: Report) -> list[Step]:
        engine = self._engine
        if not node.busy:
            if node.left is not None:
                with engine as registry:
                    _note_left(registry, node, report)
            return []
        node.pid, node.host, node.queued = report.pid, report.host, report.queued
        engine.outputs.update(node, report.stdout, report.stderr)
        engine.activity.send(node.id)
        steps: list[Step] = []
        if report.failed is not None and node.ending is None:
            steps.append((report.failed, _note_failure, node, report))
        if report.ended is not None:
            steps.append((report.ended, _note_end, node, report))
        return steps

    def _review(self, link: Link, node: Node | None) -> None:
        """Deal with a keeper that is lost, or that has nothing more to do."""
        if node and _has_processes(node) and node.keeper == link.name:
            if link.known and link.began != node.id:
                self._start_again(node)
            elif link.lost:
                with self._engine:
                    self.give_up(node, link.lost)
            else:
                return
        elif not link.lost and (not link.known or (link.report and link.report.alive)):
            return
        self._finished[link] = None

    def _start_again(self, node: Node) -> None:
        self._tries[node.id] += 1
        with self._engine as registry:
            if self._tries[node.id] < _MOST_TRIES:
                transitions.restart_body(registry, node)
            else:
                self._cannot_start(node, "the machine is out of processes or memory")

    def _cannot_start(self, node: Node, reason: str) -> None:
        log.warning("no keeper could be started for worker %d: %s", node.id, reason)
        message = f"no keeper could be started: {reason}; let some workers end first"
        registry = self._engine.registry
        transitions.end_body(registry, node, transitions.failure(node, "spawn", 126, message))
        transitions.end_processes(registry, node, None, False)

    def _release_finished(self) -> None:
        for link in self._finished:
            del self._links[link.name]
            link.worker = None
            link.refuse_questions("its processes have ended")
            self.launcher.release(link)
        self._finished.clear()
        if self._tries:
            nodes = self._engine.registry.nodes
            self._tries = Counter({k: n for k, n in self._tries.items() if k in nodes})

    def _grace(self, node: Node | None) -> float:
        roll = self._engine.registry.roll_of(node) if node else None
        return roll.session.policy.grace if roll else 0.0


def _earliest_deadline(registry: Registry, node: Node) -> float | None:
    """A worker born in a clean-up trap is not bound by the deadline that sprang the trap."""
    earliest = None
    above: Node | None = node
    while above and above.verdict is None:
        if above.deadline is not None and (earliest is None or above.deadline < earliest):
            earliest = above.deadline
        above = registry.owner_of(above)
    return earliest


def _has_processes(node: Node) -> bool:
    return node.busy or node.left is not None


def _note_failure(registry: Registry, node: Node, report: Report) -> None:
    if verdict := endings.verdict(node, report):
        transitions.stop(registry, node, verdict)
    elif report.status:
        transitions.end_body(registry, node, endings.ending(node, report))


def _note_end(registry: Registry, node: Node, report: Report) -> None:
    node.usage = report.usage and Usage(round_seconds(report.usage[0]), report.usage[1])
    if node.ending is None:
        transitions.end_body(registry, node, endings.ending(node, report))
    _note_left(registry, node, report)


def _note_left(registry: Registry, node: Node, report: Report) -> None:
    left = [Process(*process) for process in report.left] if report.alive else None
    transitions.end_processes(registry, node, left, report.stuck and report.alive)
