"""What all calls share: the engine, its connections and calls, and whether it is shutting down."""

import asyncio
import sqlite3
import time

from brood_engine.engine import Engine
from brood_engine.feed import Feed
from brood_engine.keepers.forks import Forks
from brood_engine.log import log
from brood_engine.metrics import Metrics
from brood_engine.rpc.blocking import BlockingCall
from brood_engine.rpc.idempotency import InFlight
from brood_engine.rpc.peer import Peer
from brood_engine.state_dir import StateDir
from brood_protocol.errors import InternalError, Refusal, Unavailable

_LOG_PAUSE = 10.0


class Service:
    def __init__(self, engine: Engine, state_dir: StateDir) -> None:
        self.engine, self.state_dir = engine, state_dir
        self.started = time.time()
        self.feed = Feed(engine)
        self.metrics = Metrics(engine)
        self.detacher = Forks("detacher", state_dir.descriptor_limit)
        self.peers: set[Peer] = set()
        self.calls: dict[BlockingCall, None] = {}
        self.in_flight = InFlight()
        self.shutting_down = asyncio.Event()
        self.restart = False
        self.keep_queued = True
        """A signal to stop often comes from a reboot, after which queued work should run."""
        self._logged: dict[str, float] = {}
        engine.after_rollback.append(self._fail_calls)

    def shut_down(self, restart: bool) -> None:
        """Ask the engine to stop or restart. If both are asked for, it stops."""
        self.restart = restart and (self.restart or not self.shutting_down.is_set())
        self.shutting_down.set()

    def shutdown_error(self) -> Unavailable:
        if self.restart:
            return Unavailable("the engine is restarting; call again once it is back", retry=True)
        return Unavailable("the engine is stopping; start it again to go on", retry=False)

    def refusal_for(self, error: Exception) -> Refusal:
        """The error to send to a caller whose handler raised this exception."""
        if isinstance(error, Refusal):
            return error
        if isinstance(error, OSError):
            reason = f"the engine has run short ({error.strerror or error})"
            return Unavailable(f"{reason}; let some work end, and call again", retry=False)
        if isinstance(error, sqlite3.DatabaseError):
            reason = f"the journal cannot be read ({error})"
            return Unavailable(f"{reason}; see to the disk under {self.engine.home}", retry=False)
        log.error("a call failed", exc_info=error)
        return InternalError("this is a fault in Brood; the engine's log has the details")

    def warn(self, kind: str, message: str) -> None:
        """Log a refusal for the operator, at most once in ten seconds for each kind."""
        now = time.monotonic()
        if now >= self._logged.get(kind, now):
            self._logged[kind] = now + _LOG_PAUSE
            log.warning("refused %s", message)

    def _fail_calls(self, reason: str) -> None:
        for call in list(self.calls):
            call.rollback_error = Unavailable(reason, retry=call.is_blocked)
            call.interrupt(call.rollback_error)
