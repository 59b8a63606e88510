"""The engine: it runs the core's transitions, commits them, and only then acts on them.

Transitions made in one turn of the event loop share a commit. Nothing is answered, announced or
done to a process before that commit, so a crash at any instant leaves the journal telling the
truth. If a commit fails, memory is rebuilt from the journal, as a new engine would build it.
"""

import asyncio
import os
import sqlite3
from collections.abc import Callable

from brood_common.home import boot_id
from brood_common.text import format_size
from brood_engine.clock import Clock
from brood_engine.core import ownership, transitions
from brood_engine.core.model import Limits, Node, Now
from brood_engine.core.registry import Changes, Registry
from brood_engine.journal.journal import Journal
from brood_engine.keepers.launch import engine_env
from brood_engine.keepers.link import REBOOTED, Launcher
from brood_engine.keepers.supervisor import Supervisor
from brood_engine.log import log
from brood_engine.notifier import Notifier
from brood_engine.output.files import Outputs
from brood_engine.settings import FAILED, CannotServe
from brood_engine.upkeep.sweeper import Sweeper
from brood_engine.upkeep.tethers import Tethers
from brood_protocol.data import Done, Panic
from brood_protocol.endings import describe
from brood_protocol.errors import Unavailable

_TRY_DISK_AGAIN = 1.0
_LONGEST_TIMER = 86400.0


class Engine:
    """`with engine as registry:` makes one transition, now."""

    def __init__(self, home: str, limits: Limits, launcher: Launcher) -> None:
        self.home, self.limits = home, limits
        self.loop = asyncio.get_running_loop()
        self.journal = Journal(home)
        self.outputs = Outputs(home, limits)
        self.env = engine_env(home)
        self.clock = Clock(self.journal.clock_offset)
        self.keepers = Supervisor(self, launcher)
        self.sweeper = Sweeper(self)
        self.tethers = Tethers(self)
        self.activity: Notifier[int] = Notifier()
        """By worker: it has more output, or has changed."""
        self.after_commit: list[Callable[[Changes], None]] = []
        self.after_rollback: list[Callable[[str], None]] = []
        self._flush_due = False
        self._awaiting_commit: list[asyncio.Future[None]] = []
        self._timer: tuple[float, asyncio.TimerHandle] | None = None
        self._stalled: str | None = None
        """Why the last commit failed, until there is reason to think that another would not."""
        self._recovered = self._closed = False
        self.registry = self._load()

    def __enter__(self) -> Registry:
        return self.begin(self.clock.now())

    def __exit__(self, *_: object) -> None:
        ownership.advance_all(self.registry)

    def begin(self, now: Now) -> Registry:
        if not self._flush_due:
            self._flush_due = True
            self.loop.call_soon(self.flush)
        self.registry.now = now
        return self.registry

    async def recover(self) -> None:
        """Take back the keepers, and apply what happened while no engine ran."""
        rebooted = self.journal.boot not in (None, boot_id())
        await self.keepers.recover(rebooted)
        their_offset = self.clock.offset
        if rebooted:
            self.clock = Clock()
        self.keepers.resume(their_offset)
        if rebooted:
            self._bury_all(REBOOTED)
        self.journal.set_clock(boot_id(), self.clock.offset)
        self._carry_on()
        self.sweeper.start()

    def close(self) -> None:
        """Keepers that have a worker go on, and report to the next engine."""
        self.flush()
        self._recovered, self._closed = False, True
        self.sweeper.stop()
        self.tethers.clear_all()
        self.keepers.close()
        self.journal.close()

    async def committed(self) -> None:
        """Return once all that is in memory is in the journal, or has been rolled back."""
        if self.registry.changes:
            self._awaiting_commit.append(future := self.loop.create_future())
            await future

    def flush(self) -> None:
        self._flush_due = False
        registry = self.registry
        if not registry.changes:
            return
        self.keepers.assign(registry.changes.starts)
        changes, registry.changes = registry.changes, Changes()
        doomed = self.outputs.give_up(changes.wipes)
        try:
            self.journal.commit(changes, registry)
        except sqlite3.Error as error:
            self._roll_back(error)
        else:
            self.keepers.carry_out(changes)
            if self.activity:
                for number in changes.nodes:
                    self.activity.send(number)
            for listener in self.after_commit:
                listener(changes)
            self.outputs.delete(doomed)
            self.loop.call_soon(self._follow_up, changes, registry)
        for future in self._awaiting_commit:
            if not future.done():
                future.set_result(None)
        self._awaiting_commit.clear()

    # The core's host.

    def load(self, node: int) -> Node | None:
        return self.journal.past_node(node)

    def check_room(self) -> None:
        if self._stalled or not self.journal.has_reserve():
            raise Unavailable(
                f"the journal cannot be written ({self._stalled or 'the disk is full'}); "
                f"free some space under {self.home}",
                retry=False,
            )
        # Claimed output does not count: the sweeper deletes it as soon as this is committed.
        if self.outputs.is_full() and _disk_of(self.registry) >= self.limits.max_output:
            raise Unavailable(
                f"unclaimed output fills the limit of {format_size(self.limits.max_output)} on "
                "disk; await or cancel some workers (workers lists them), or raise --max-output",
                retry=False,
            )

    def join(self, owner: Node, child: Node) -> None:
        self.outputs.join(owner, child)

    def tail(self, node: Node) -> str:
        return self.outputs.tail(node)

    def _load(self) -> Registry:
        registry = Registry(self, self.limits, len(os.sched_getaffinity(0)))
        self.journal.restore(registry)
        self.outputs.used = self.journal.past_disk() + _disk_of(registry)
        return registry

    def _carry_on(self) -> None:
        """With the keepers' news applied, start what runs by itself: timers and tethers."""
        self._recovered = True
        self._pass_time()
        self.tethers.watch_all()
        with self as registry:
            registry.stirred_rolls.update(
                (roll, None) for roll in registry.rolls.values() if roll.session.closing
            )
        self.flush()

    def _bury_all(self, reason: str) -> None:
        with self as registry:
            live = [node for node in registry.nodes.values() if node.seated]
            for node in live:
                transitions.stop(registry, node, Panic(reason))
            for node in live:
                self.keepers.give_up(node, reason)

    def _follow_up(self, changes: Changes, registry: Registry) -> None:
        """What can wait until the answers have been sent."""
        if registry is not self.registry or self._closed:
            return
        self.tethers.follow(changes)
        for name, report in changes.unheard:
            log.info("session %s closed with no caller to tell", name)
            for row in report.unobserved:
                if isinstance(row.state, Done):
                    ending = describe(row.id, row.title, row.state.outcome)
                    log.warning("unobserved in session %s: %s", name, ending)
        self.sweeper.expect_work()
        self._set_timer()

    def _set_timer(self) -> None:
        due = self.registry.next_timer()
        if due is None or not self._recovered or (self._timer and self._timer[0] <= due[0]):
            return
        if self._timer:
            self._timer[1].cancel()
        delay = min(due[0] - self.clock.now().steady, _LONGEST_TIMER)
        self._timer = due[0], self.loop.call_later(max(delay, 0.001), self._pass_time)

    def _pass_time(self) -> None:
        self._timer = None
        if self._recovered:
            with self as registry:
                ownership.pass_time(registry)
            self._set_timer()

    def _roll_back(self, error: sqlite3.Error) -> None:
        if not self._stalled:
            log.error("the journal cannot be written (%s); changes are refused meanwhile", error)
            self.loop.call_later(_TRY_DISK_AGAIN, self._try_disk_again)
        self._stalled, self._recovered = str(error), False
        self.tethers.clear_all()
        try:
            self.registry = self._load()
        except (CannotServe, sqlite3.Error) as damage:
            log.error("the engine cannot go on, and leaves its workers running: %s", damage)
            os._exit(FAILED)
        self.keepers.pause()
        for listener in self.after_rollback:
            listener(f"the journal cannot be written ({error}); free some space under {self.home}")

    def _try_disk_again(self) -> None:
        if not self.journal.can_write():
            self.loop.call_later(_TRY_DISK_AGAIN, self._try_disk_again)
            return
        log.info("the journal can be written again")
        self._stalled = None
        self.keepers.resume(self.clock.offset)
        self._carry_on()


def _disk_of(registry: Registry) -> int:
    return sum(node.disk for node in registry.nodes.values())
