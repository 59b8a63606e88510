"""The engine: the store, with the keepers and the upkeep that act on its commits."""

from brood_common.home import boot_id
from brood_engine.clock import Clock
from brood_engine.core import shutdown
from brood_engine.core.model import Limits
from brood_engine.core.registry import Changes
from brood_engine.keepers.launch import engine_env
from brood_engine.keepers.link import REBOOTED, Launcher
from brood_engine.keepers.supervisor import Supervisor
from brood_engine.log import log
from brood_engine.store import Store
from brood_engine.upkeep.quota import Quota
from brood_engine.upkeep.services import Services
from brood_engine.upkeep.sweeper import Sweeper
from brood_engine.upkeep.terminals import Terminals
from brood_engine.upkeep.tethers import Tethers
from brood_protocol.data import Done, Panic
from brood_protocol.endings import describe

_SKIP = 100_000  # far more ids or events than the commits that a power cut can undo
_MOST_LOGGED = 100


class Engine(Store):
    def __init__(self, home: str, limits: Limits, launcher: Launcher) -> None:
        super().__init__(home, limits)
        self.env = engine_env(home)
        self.keepers = Supervisor(self, launcher, self.env)
        self.sweeper = Sweeper(self)
        self.tethers = Tethers(self)
        self.services = Services(self, self.keepers)
        self.terminals = Terminals(self, self.keepers)
        Quota(self, self.keepers)
        self.after_replies.append(_log_reports)
        self.when_writable.append(self._resume_after_rollback)

    async def recover(self) -> None:
        """Take back the keepers, and apply what happened while no engine ran."""
        meta = self.journal.meta
        rebooted = meta.get("boot") not in (None, boot_id())
        if rebooted and meta.get("is_open", True):
            self._skip_lost_ids()
        await self.keepers.recover(rebooted)
        their_offset = self.clock.offset
        if rebooted:
            self.clock = Clock()
        self.keepers.resume(their_offset)
        if rebooted:
            with self as registry:
                for worker in shutdown.stop_everything(registry, Panic(REBOOTED), keep_queued=True):
                    self.keepers.give_up(worker, REBOOTED)
        # Saved with the next commit, which holds whatever a reboot has ended.
        self.journal.unsaved_meta.update(
            boot=boot_id(), clock_offset=self.clock.offset, is_open=True
        )
        self._start_upkeep()
        if rebooted:
            self.journal.syncer.now()
        self.sweeper.start()

    def close(self) -> None:
        """Keepers that have a worker go on, and report to the next engine."""
        self.is_running = False
        self.flush()
        self.sweeper.stop()
        self.tethers.clear()
        self.services.clear()
        self.terminals.close()
        self.keepers.close()
        self.journal.close()

    def _skip_lost_ids(self) -> None:
        """Callers may have been given ids whose commits never reached the disk (I7)."""
        registry = self.registry
        for counter in ("last_id", "last_seq", "last_serial"):
            skipped = (getattr(registry, counter) + _SKIP * 3 // 2) // _SKIP * _SKIP
            setattr(registry, counter, skipped)
            self.journal.unsaved_meta[counter] = skipped

    def _resume_after_rollback(self) -> None:
        self.keepers.resume(self.clock.offset)
        self._start_upkeep()

    def _start_upkeep(self) -> None:
        self.tethers.watch_all()  # first, so that nothing starts for a process that has gone
        self.run()
        self.services.watch_all()


def _log_reports(changes: Changes) -> None:
    for name, report in changes.reports_to_log:
        log.info("session %s closed with no caller to tell", name)
        for row in report.unobserved[:_MOST_LOGGED]:
            if isinstance(row.state, Done):
                ending = describe(row.id, row.title, row.state.outcome)
                log.warning("unobserved in session %s: %s", name, ending)
        if (more := len(report.unobserved) - _MOST_LOGGED) > 0:
            log.warning("session %s had %d more, which its `closed` event lists", name, more)
