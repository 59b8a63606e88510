"""What all calls share: the engine, the calls in flight, and the wish to stop or restart."""

import asyncio
import sqlite3
import time
from collections.abc import Hashable

from brood_engine.engine import Engine
from brood_engine.keepers.forks import Forks
from brood_engine.log import log
from brood_engine.rpc.call import Call
from brood_engine.rpc.feed import Feed
from brood_engine.rpc.metrics import Metrics
from brood_engine.state_dir import StateDir
from brood_protocol.errors import InternalError, Refusal, Unavailable

_LOG_PAUSE = 10.0


class Service:
    def __init__(self, engine: Engine, state_dir: StateDir) -> None:
        self.engine, self.state_dir = engine, state_dir
        self.started = time.time()
        self.feed = Feed(engine)
        self.metrics = Metrics(engine)
        self.detacher = Forks("detacher", engine.home, state_dir.descriptor_limit)
        self.calls: dict[Call, None] = {}
        self.unanswered = 0
        """Requests and batches. A batch is answered a little after its last call has closed."""
        self.keyed: dict[tuple[str, str], Call] = {}
        self.acts: dict[Hashable, asyncio.Future[object]] = {}
        self.turn_to_act = asyncio.Lock()
        self.leaving = asyncio.Event()
        self.restart = False
        self._logged: dict[str, float] = {}
        engine.after_rollback.append(self._void_calls)

    def leave(self, restart: bool) -> None:
        """A stop overrules a restart."""
        self.restart = restart and (self.restart or not self.leaving.is_set())
        self.leaving.set()

    def shutdown_error(self) -> Unavailable:
        doing = "restarting" if self.restart else "stopping"
        return Unavailable(f"the engine is {doing}; call again once it is back", retry=True)

    def refusal_for(self, error: Exception) -> Refusal:
        """What to tell a caller of an exception."""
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
        """Log what an operator should know of, but not each time that it happens."""
        now = time.monotonic()
        if now >= self._logged.get(kind, now):
            self._logged[kind] = now + _LOG_PAUSE
            log.warning("refused %s", message)

    def _void_calls(self, reason: str) -> None:
        for call in list(self.calls):
            call.void = Unavailable(reason, retry=call.is_blocked)
            call.interrupt(call.void)
