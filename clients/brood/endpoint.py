"""Where the engine is, whose births this process makes, and what to do when no engine answers.

Every client goes through here, the CLI included, so imports are few and the slow ones are late.
"""

import os
import time

from brood.autostart import CannotStart, start_engine
from brood_common.home import AUTOSTARTED, KEEPER, SCOPE, SOCKET, find_home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PATIENCE = 30.0
"""Seconds for which a client retries after losing its engine."""

ABSENT = (FileNotFoundError, ConnectionRefusedError)
"""Nothing listens. Only after one of these can `Outage.pause` start an engine, and so block."""


class Unreachable(ConnectionError):
    """No engine answers, and retrying is of no use."""


class Endpoint:
    """One engine: at `url` with a `token`, or else on the socket in `home`."""

    def __init__(
        self, home: str | None = None, url: str | None = None, token: str | None = None
    ) -> None:
        self.home = os.path.abspath(home) if home else find_home()
        self.url = url or (None if home else os.environ.get("BROOD_URL")) or None
        self.token = (token or os.environ.get("BROOD_TOKEN", "")).strip()
        self.socket = os.path.join(self.home, SOCKET)
        self.address = self.url or self.home
        self.autostart = not self.url and os.environ.get("BROOD_AUTOSTART") != "0"
        self.in_worker = os.environ.get(KEEPER, "").partition(":")[2] == self.address
        self.reached = False
        """Set by a transport once it has connected: from then on, a failure is a lost engine."""

    def scope(self, session: str | None = None) -> tuple[str | None, int | None]:
        """The session and owner of this process's births, given the session that it asked for."""
        named, owner = os.environ.get("BROOD_SESSION", ""), os.environ.get("BROOD_OWNER", "")
        given = os.environ.get(SCOPE, "").split(":", 2)
        given_session, given_owner, address = given if len(given) == 3 else (named, "", "")
        foreign = address not in ("", self.address)
        if foreign and named == given_session:
            named = ""
        session = session or named
        if owner == given_owner and (foreign or session != given_session):
            owner = ""
        if owner and not owner.isdecimal():
            raise ValueError(f"BROOD_OWNER is {owner!r}; unset it, or give a worker's id")
        return session or None, int(owner) if owner else None


class Outage:
    """The retries of one call. Make one at its first failure, and ask `pause` after each."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._began = self._failed = time.monotonic()
        self._pause = 0.005
        self._has_started = False

    def pause(self, error: Exception) -> float:
        """Start an engine if that is called for (this blocks); say how long to sleep.

        Raises Unreachable when it is time to give up, or if `error` is one.
        """
        if isinstance(error, Unreachable):
            raise error
        endpoint, now = self._endpoint, time.monotonic()
        if now - self._failed > 1:  # the last try held for a while, so this is a new outage
            self._began, self._pause = now, 0.005
        waiting = endpoint.reached or endpoint.in_worker
        absent = isinstance(error, ABSENT)
        replaceable = not waiting or os.path.exists(os.path.join(endpoint.home, AUTOSTARTED))
        if now - self._began > PATIENCE:
            raise Unreachable(
                f"the engine at {endpoint.address} did not come back in {PATIENCE:.0f} s "
                f"({error}); start it with: brood serve"
            ) from error
        if absent and endpoint.autostart and replaceable and not endpoint.in_worker:
            try:
                start_engine(endpoint.home)
            except CannotStart as failure:
                raise Unreachable(str(failure)) from None
            if not self._has_started:  # it listens by now, unless a rival got there first
                self._has_started, self._failed = True, time.monotonic()
                return 0
        elif not waiting:
            raise Unreachable(
                f"no engine answers at {endpoint.address} ({error}); start one with: brood serve"
            ) from error
        self._failed = time.monotonic()
        self._pause = min(self._pause * 2, 0.25)
        return self._pause


def shortened(method: str, params: "dict[str, Any]", spent: float) -> "dict[str, Any]":
    """The parameters of a retry, which waits only for what is left of the time."""
    # The deadline of a spawn starts at the birth, and is part of what its key stands for.
    clocks = ("timeout", "deadline") if method == "race" else ("timeout",)
    left = {c: max(params[c] - spent, 0) for c in clocks if isinstance(params.get(c), int | float)}
    return {**params, **left}


def new_key() -> str:
    """A key for one call. The time comes first so that the journal's index grows at its end."""
    return f"{time.time_ns():x}{os.urandom(8).hex()}"
