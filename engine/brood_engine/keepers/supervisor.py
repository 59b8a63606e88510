"""Between the core and the keepers: commands start after a commit, and reports become transitions.

Recovery is no special case. The engine pauses, gathers every keeper's latest report, and applies
them by the same code as live ones, in the order in which things happened.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable

from brood_common.text import printable
from brood_engine.core import advance, claims, process_env, shells, transitions
from brood_engine.core.model import ProcessEnv
from brood_engine.core.registry import Changes
from brood_engine.core.worker import Worker
from brood_engine.keepers import reports
from brood_engine.keepers.launch import Launch
from brood_engine.keepers.link import Launcher, Link, Report
from brood_engine.log import log
from brood_engine.store import Store
from brood_protocol.data import STREAMS, Panic
from brood_protocol.errors import Refusal

_MOST_TRIES = 3
_ROUNDING = 1e-5  # so that a deadline that a keeper enforced has passed for the engine too


class Supervisor:
    def __init__(self, store: Store, launcher: Launcher, env: ProcessEnv) -> None:
        self._store, self.launcher, self._env = store, launcher, env
        self.after_report: list[Callable[[], None]] = []
        self.on_queries: list[Callable[[Link, Worker], None]] = []
        """Called when a program waits for answers from its terminal."""
        self._links: dict[str, Link] = {}
        self._finished: dict[Link, None] = {}
        self._launches: list[tuple[Worker, Link, Launch]] = []
        """Those whose starts are being committed."""
        self._tries: Counter[int] = Counter()
        self._paused = True
        store.before_commit.append(self._assign)
        store.after_commit.append(self._carry_out)
        store.after_rollback.append(self._pause)

    def link_of(self, worker: Worker) -> Link | None:
        """None unless a keeper has its processes."""
        return self._links.get(worker.processes.keeper or "") if worker.processes else None

    async def refresh(
        self, worker: Worker, thorough: bool = False, slack: float = 0
    ) -> Report | None:
        """Bring a running worker's output up to date, or to within `slack` seconds of that.

        `thorough`: its lingering processes too.
        """
        link = self._writing_link(worker)
        if link and (thorough or not (link.armed or time.monotonic() < link.heard + slack)):
            await link.ask("look")
        return link.report if link and link.report and link.report.worker == worker.id else None

    def arm(self, worker: Worker) -> None:
        """Have its next output announced in `store.activity`."""
        if link := self._writing_link(worker):
            link.arm()

    def _writing_link(self, worker: Worker) -> Link | None:
        return self.link_of(worker) if worker.has_body_processes or worker.holds_streams else None

    async def recover(self, rebooted: bool) -> None:
        for link in await self.launcher.recover(rebooted):
            self._adopt(link)

    def stop_all(self) -> None:
        for link in self._links.values():
            self._stop(link)

    def close(self) -> None:
        self._paused = True
        self.launcher.close()

    def resume(self, offset: float) -> None:
        """Apply all that has waited. `offset` is that of the clock on which it was stamped."""
        self._paused = False
        registry = self._store.registry
        for link in self._links.values():
            worker = registry.by_keeper.get(link.name)
            # With no worker, nothing else could ever stop it.
            if worker is None or (worker.processes and worker.processes.signalled):
                self._stop(link)
        unkept = [worker for name, worker in registry.by_keeper.items() if name not in self._links]
        self._apply(list(self._links.values()), offset)
        with self._store:
            for worker in unkept:
                self.give_up(worker, "its keeper is gone, and left no record")
        if not registry.changes:
            self._release_finished()

    def give_up(self, worker: Worker, reason: str) -> None:
        """Nothing more will be heard of its processes. Call it in a transition."""
        registry, segments = self._store.registry, self._store.outputs.segments
        if worker.has_body_processes:
            log.warning("worker %d (%s) is lost: %s", worker.id, printable(worker.title), reason)
            for stream in STREAMS:
                found = segments.salvage(worker.id, stream, worker.layout(stream).own)
                claims.set_output(registry, worker, stream, found)
            transitions.end_body(registry, worker, Panic(f"worker {worker.id}: {reason}"))
        elif worker.processes and worker.holds_streams:
            number = worker.processes.started_as
            own = (self._store.lookup(number) or worker).layout
            late = [segments.salvage(number, stream, own(stream).own) for stream in STREAMS]
            reports.take_late_output(self._store, worker, *late)
        transitions.end_processes(registry, worker)

    def _pause(self, reason: str) -> None:
        """The registry has been rebuilt from the journal. Reports wait in their links."""
        self._paused = True
        self._finished.clear()
        self._launches.clear()

    def _assign(self, changes: Changes) -> None:
        """Give each new command a keeper, whose name is committed with the start."""
        for worker in changes.starts:
            if worker.processes and worker.processes.keeper is None:
                try:
                    link = self.launcher.acquire(launch := self._launch(worker))
                except Exception as error:
                    self._cannot_start(worker, error)
                else:
                    transitions.give_keeper(self._store.registry, worker, link.name)
                    self._adopt(link)
                    self._launches.append((worker, link, launch))

    def _carry_out(self, changes: Changes) -> None:
        launches, self._launches = self._launches, []
        for worker, link, launch in launches:
            try:
                link.start(launch)
            except Exception as error:
                self._cannot_start(worker, error)
                self._finished[link] = None
        for worker in changes.stops:
            if stopped := self.link_of(worker):
                self._stop(stopped)
        if not self._store.registry.changes:
            self._release_finished()

    def _launch(self, worker: Worker) -> Launch:
        store, registry, plan = self._store, self._store.registry, worker.plan
        assert plan.body is not None
        session = registry.by_serial[worker.session_serial].session
        deadline = None
        # A worker that a clean-up trap spawns is not bound by the deadline that set off the trap.
        for above in registry.lineage(worker):
            if above.stop:
                break
            if above.deadline is not None and (deadline is None or above.deadline < deadline):
                deadline = above.deadline
        env, shell = process_env.whole(registry, session, worker, self._env), None
        if plan.shell:
            env, shell = shells.start(registry, worker, env)
        return Launch(
            worker=worker.id,
            session=worker.session,
            body=plan.body,
            env=env,
            shell=shell,
            linger=plan.linger,
            merge=plan.merge,
            stdin=plan.stdin,
            pty=plan.pty,
            memory=plan.memory,
            resources=plan.resources,
            grace=session.policy.grace,
            deadline=deadline and deadline - store.clock.offset,
            time_limit=worker.schedule.time_limit,
            stream_limit=store.limits.max_stream,
            report_bytes=min(max(store.limits.max_output // 64, 1 << 20), 16 << 20),
            announce=worker.is_service or worker.is_attempt or store.activity.is_awaited(worker.id),
        )

    def _stop(self, link: Link) -> None:
        registry = self._store.registry
        worker = registry.by_keeper.get(link.name)
        session = worker and registry.session_of(worker)
        link.send(("stop", session.session.policy.grace if session else 0.0))

    def _adopt(self, link: Link) -> None:
        link.listener = self._heard
        self._links[link.name] = link

    def _heard(self, link: Link) -> None:
        if not self._paused and link.name in self._links:
            self._apply((link,), self._store.clock.offset)
            if not self._store.registry.changes:
                self._release_finished()
            for listener in self.after_report:
                listener()

    def _apply(self, links: Iterable[Link], offset: float) -> None:
        store, registry = self._store, self._store.registry
        steps: list[reports.Step] = []
        for link in links:
            worker, report = registry.by_keeper.get(link.name), link.report
            if worker and worker.processes and report:
                if report.worker == worker.processes.started_as:
                    steps += reports.take_in(store, worker, report)
                    for listener in self.on_queries if report.queries else ():
                        listener(link, worker)
        steps.sort(key=lambda step: step[0])
        for when, step in steps:
            store.begin(store.clock.then(when + offset + _ROUNDING))
            advance.pass_time(registry)
            step()
            advance.advance_all(registry)
        for link in links:
            self._review(link, registry.by_keeper.get(link.name))

    def _review(self, link: Link, worker: Worker | None) -> None:
        """Deal with a keeper that is lost, or that has nothing more to do."""
        if worker and worker.processes:
            if link.known and link.began != worker.processes.started_as:
                self._start_again(worker)
            elif link.lost:
                with self._store:
                    self.give_up(worker, link.lost)
            else:
                return
        elif not link.lost and (not link.known or (link.report and link.report.alive)):
            return
        self._finished[link] = None

    def _start_again(self, worker: Worker) -> None:
        self._tries[worker.id] += 1
        if self._tries[worker.id] >= _MOST_TRIES:
            self._cannot_start(worker, OSError("the machine is out of processes or memory"))
            return
        with self._store as registry:
            transitions.start_again(registry, worker)

    def _cannot_start(self, worker: Worker, error: Exception) -> None:
        """Whatever the cause, it fails this worker alone."""
        if isinstance(error, Refusal):
            message = error.message
        elif isinstance(error, OSError):
            reason = error.strerror or error
            message = f"no keeper could be started: {reason}; let some workers end first"
            log.warning("no keeper could be started for worker %d: %s", worker.id, reason)
        else:
            message = "this is a fault in Brood; the engine's log has the details"
            log.error("worker %d could not be started", worker.id, exc_info=error)
        with self._store as registry:
            transitions.end_body(
                registry, worker, transitions.failure(worker, "spawn", 126, message)
            )
            transitions.end_processes(registry, worker)

    def _release_finished(self) -> None:
        for link in self._finished:
            del self._links[link.name]
            link.refuse_questions("its processes have ended")
            self.launcher.release(link)
            link.report = None  # it can hold a large value
        self._finished.clear()
        if self._tries:
            workers = self._store.registry.workers
            self._tries = Counter({k: n for k, n in self._tries.items() if k in workers})
