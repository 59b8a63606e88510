"""What a client does when no engine answers: start one, wait for one, or give up."""

from __future__ import annotations

import errno
import os
import time

from brood._core.transport import NoAnswer, Transport
from brood.endpoint import Endpoint, Unreachable
from brood_common.home import AUTOSTARTED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable
    from typing import TypeVar

    T = TypeVar("T")

PATIENCE = 30.0
"""Seconds for which a client retries after losing its engine."""

ABSENT = (FileNotFoundError, ConnectionRefusedError)
"""Nothing listens. An engine that is stopped removes its socket; one that crashes leaves it."""

_SOCKET_GRACE = 2.0  # seconds; a new engine removes a crashed one's socket before making its own
_FORBIDDEN = "if this process runs in a sandbox, allow it there; otherwise check who owns it"
_NO_DESCRIPTORS = "close some files, or raise `ulimit -n`"
_BAD_PATH = "set BROOD_HOME to a folder with a shorter, valid path"
_WAYS_OUT = {
    **dict.fromkeys((errno.EPERM, errno.EACCES), _FORBIDDEN),
    **dict.fromkeys((errno.EMFILE, errno.ENFILE), _NO_DESCRIPTORS),
    **dict.fromkeys((errno.ENAMETOOLONG, errno.ENOTDIR, errno.ELOOP), _BAD_PATH),
}
"""For the errors that are this process's own, which neither waiting nor a new engine would mend."""

_starting: dict[str, object] = {}
"""The state folders for which a thread or task is starting an engine, so that others only wait."""
os.register_at_fork(after_in_child=_starting.clear)


async def retrying(
    transport: Transport, attempt: Callable[[], Awaitable[T]], new_work: bool = False
) -> T:
    """Repeat `attempt` until an engine answers it. Raises Unreachable when it is time to give up.

    An engine that was stopped on purpose is started again only for `new_work`, so that a client
    that is just following or cleaning up does not undo `brood stop`.
    """
    outage = None
    while True:
        try:
            return await attempt()
        except OSError as error:
            # A TimeoutError with no errno is not the kernel's: a signal handler raised it.
            if isinstance(error, Unreachable) or (type(error) is TimeoutError and not error.errno):
                raise
            outage = outage or _Outage(transport.endpoint, new_work)
            if not (outage.needs_engine(error) and await start(transport)):
                await transport.sleep(outage.pause)
            outage.last_try = time.monotonic()


async def start(transport: Transport, replace: bool = False) -> bool:
    """Start an engine, and return once it serves. False if another call is doing that already."""
    from brood.autostart import CannotStart, start_engine

    home, ours = transport.endpoint.home, object()
    try:
        if _starting.setdefault(home, ours) is not ours:
            return False
        await transport.run_blocking(lambda: start_engine(home, replace=replace))
    except CannotStart as error:
        raise Unreachable(*error.args) from None
    finally:
        if _starting.get(home) is ours:
            del _starting[home]
    return True


class _Outage:
    def __init__(self, endpoint: Endpoint, new_work: bool) -> None:
        self._endpoint, self._new_work = endpoint, new_work
        self._began = self.last_try = time.monotonic()
        self.pause = 0.005

    def needs_engine(self, error: OSError) -> bool:
        """Whether to start an engine before the next try, or only to pause. Raises Unreachable."""
        endpoint, address, now = self._endpoint, self._endpoint.address, time.monotonic()
        if now - self.last_try > 1:  # the last try held for a while, so this is a new outage
            self._began, self.pause = now, 0.005
        self.pause = min(self.pause * 2, 0.25)
        endpoint.reached |= isinstance(error, ConnectionError) and not isinstance(error, ABSENT)
        stopped = isinstance(error, FileNotFoundError)
        if way_out := _WAYS_OUT.get(error.errno or 0):
            problem = f"cannot connect to {endpoint.url or endpoint.socket} ({error.strerror})"
        elif isinstance(error, NoAnswer):
            problem = f"the engine at {address} does not answer"
            way_out = "it is overloaded, or was suspended and needs SIGCONT; its workers go on"
        elif now - self._began > PATIENCE:
            problem = f"the engine at {address} did not come back in {PATIENCE:.0f} s ({error})"
        elif isinstance(error, ABSENT) and self._may_start(stopped):
            return True
        elif not (endpoint.reached or endpoint.in_worker):
            problem = f"no engine answers at {address} ({error})"
        elif stopped and not self._new_work and now - self._began > _SOCKET_GRACE:
            problem = f"the engine at {address} was stopped"
        else:
            return False
        raise Unreachable(f"{problem}; {way_out or 'start one with: brood serve'}") from error

    def _may_start(self, stopped: bool) -> bool:
        """A crashed engine that somebody started by hand is left to them, or to systemd."""
        endpoint = self._endpoint
        if not endpoint.autostart or endpoint.in_worker:
            return False
        if not endpoint.reached or (stopped and self._new_work):
            return True
        return os.path.exists(os.path.join(endpoint.home, AUTOSTARTED))
