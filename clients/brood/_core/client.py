"""Calls to the engine. Each is repeated, under one key, until it has been answered."""

from __future__ import annotations

import os
import time

from brood._core.refusal import Json, Refused, result_of
from brood._core.retry import ABSENT, PATIENCE, retrying, start
from brood._core.transport import NoAnswer, Transport, read_all
from brood_common.home import pid_namespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


SLACK = 3.0
"""Seconds for which an answer may be overdue before the client checks that the engine is alive."""

_GIVE_RESULTS = ("run", "await", "await_all", "race", "gather.close", "poll")
_SUIT_ANY_JOURNAL = ("engine.info", "sessions", "workers", "gathers", "pools", "history")
_OLDER_ENGINE = "the running engine is older than this client; `brood restart` upgrades it"
_WAIT_WITHOUT_KEY = ("first_settled", "wait_for")


def new_key() -> str:
    """A key for one call. The time comes first so that the journal's index grows at its end."""
    return f"{time.time_ns():x}{os.urandom(8).hex()}"


def shares_pids(info: Json) -> bool:
    """Whether a pid means the same here as to the engine that gave this `engine.info`."""
    try:
        return bool(info["pid_namespace"] == pid_namespace())
    except FileNotFoundError:  # no /proc, so the engine is on another machine
        return False


class Request:
    """One call, through all its tries. `sent` says whether any of them may have arrived.

    `patience` is how long the engine may be silent when it is asked whether it is alive.
    """

    def __init__(self, method: str, params: Json, patience: float | None = None) -> None:
        self.method, self.params, self.sent = method, params, False
        self._patience, self._slack, self._check_first = patience, SLACK, False
        self._began: float | None = None

    async def attempt(self, transport: Transport) -> Any:
        """One try. Raises Refused, or an OSError if there was no answer."""
        method, params, sent_before = self.method, self._shortened(), self.sent
        timeout = params.get("timeout")
        timed = min(max(timeout, 0), 1e9) if isinstance(timeout, int | float) else None
        unbounded = timed is None and ("key" in params or method in _WAIT_WITHOUT_KEY)
        due = None if unbounded else (timed or 0) + self._slack
        # A retry must not reach another journal, so the journal is learnt before the first try.
        self._check_first |= transport.endpoint.journal is None and method not in _SUIT_ANY_JOURNAL
        if self._check_first:
            # Giving up on a `run` would leave a worker whose id nobody knows.
            brief = None if timed is None or method == "run" else timed + SLACK
            await transport.check_health(self._patience or brief or PATIENCE)
            self._check_first = False
        number, request = transport.encode_request(method, params)
        self.sent = True
        try:
            return result_of(await transport.exchange(number, request, due), method)
        except ABSENT:
            self.sent = sent_before
            raise
        except NoAnswer as error:
            self._check_first, self._slack = True, self._slack * 2
            raise ConnectionResetError("the engine did not answer in time") from error

    def _shortened(self) -> Json:
        """The parameters of this try. A retry waits only for what is left of the time."""
        if self._began is None:
            self._began = time.monotonic()
            return self.params
        params, spent = dict(self.params), time.monotonic() - self._began
        # The deadline of a spawn counts from the spawn, and is part of what its key stands for.
        for clock in ("timeout", "deadline") if self.method == "race" else ("timeout",):
            if isinstance(params.get(clock), int | float):
                params[clock] = max(params[clock] - spent, 0)
        return params


class Client:
    """The calls of one session, or with no `session` of the default one.

    `long_lived`: a call may start an engine again after `brood stop`, as the first call did.
    `wants_values`: fetch the values of Python bodies that were too large for their reply.
    """

    def __init__(
        self, transport: Transport, session: str | None, *, long_lived: bool, wants_values: bool
    ) -> None:
        self.transport, self.session = transport, session
        self.long_lived, self._wants_values = long_lived, wants_values
        self._info: Json | None = None

    async def call(self, method: str, params: Json) -> Any:
        return await self.send(Request(method, params))

    async def send(self, request: Request, cleanup: bool = False) -> Any:
        """The result. Raises Refused or Unreachable. A `cleanup` never undoes `brood stop`."""
        transport, endpoint = self.transport, self.transport.endpoint
        given = request.params.get("caller")
        limits = given.get("limits") if isinstance(given, dict) else None
        if limits and endpoint.autostart and not (endpoint.in_worker or cleanup):
            from brood_common.process_limits import is_too_limited

            # No engine can raise its own hard limits, so a less limited caller replaces it.
            if is_too_limited(endpoint.home, limits):
                await start(transport, replace=True)
        new_work = self.long_lived and not cleanup and request.method != "engine.stop"
        fetch = self._wants_values and request.method in _GIVE_RESULTS
        try:
            answer = await retrying(transport, lambda: request.attempt(transport), new_work)
        except Refused as refusal:
            # Only an engine that is older than this client names no journal.
            if endpoint.journal == "" and refusal.kind in ("invalid_params", "method_not_found"):
                raise Refused({**refusal.error, "message": _OLDER_ENGINE}) from None
            if fetch:
                await self._fetch_values(refusal.data.get("results", []))
            raise
        if fetch:
            await self._fetch_values(answer if isinstance(answer, list) else [answer])
        return answer

    async def _fetch_values(self, results: list[Json]) -> None:
        """Put into each outcome the value that the engine left out to keep its reply small."""
        for result in results:
            if size := result.get("outcome", {}).pop("omitted", 0):
                from brood._core.output import OutputReader

                value = await read_all(OutputReader(self.transport, result["id"], "value", 0, size))
                result["outcome"]["value"] = self.transport.codec.decode(value)

    async def claim(self, request: Request) -> tuple[list[Json], Refused | None]:
        """The results of a claiming call, and its refusal if a worker failed."""
        try:
            answer = await self.send(request)
        except Refused as refusal:
            if refusal.kind != "failed":
                raise
            return refusal.data.get("results", [refusal.data["result"]]), refusal
        return answer if isinstance(answer, list) else [answer], None

    async def tether(self) -> int | None:
        """This process's pid, if it means the same to the engine."""
        self._info = self._info or await self.call("engine.info", {})
        return os.getpid() if shares_pids(self._info) else None
