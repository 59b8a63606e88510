"""Calls to one session of one engine, with keys and retries."""

import contextlib
import contextvars
import functools
import itertools
import os
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping
from typing import Any

import msgspec

from brood._api import caller
from brood._api.transport import Transport
from brood.endpoint import Outage, Unreachable, new_key, shortened
from brood.errors import BroodError, InvalidParams, from_wire
from brood_common.home import pid_namespace
from brood_protocol.methods import METHODS

current_gathers: contextvars.ContextVar[Mapping[tuple[str, str], int]] = contextvars.ContextVar(
    "brood_gathers",
    default={},  # noqa: B039 - replaced, never changed
)
"""The innermost open `gather` block, by engine and session."""

_FIELDS = {name: frozenset(method.params.__struct_fields__) for name, method in METHODS.items()}
_MOST_INTERRUPTED = 10_000

_numbers = itertools.count(1)
_encode = msgspec.json.Encoder().encode


def is_interruption(error: BaseException) -> bool:
    """Whether `error` came from the caller's side, and the engine can still be told of it."""
    return not isinstance(error, BroodError | Unreachable | GeneratorExit)


class Channel:
    """`opening` is the call that opens the session, if it has yet to be made."""

    def __init__(self, transport: Transport, session: str, owner: int | None) -> None:
        self.transport, self.session, self.owner = transport, session, owner
        self.scope = (transport.endpoint.address, session)
        self.opening: Callable[[], Coroutine[Any, Any, None]] | None = None
        self._interrupted: dict[object, str] = {}
        self._shares_pids: bool | None = None

    async def ready(self) -> None:
        if self.opening:
            await self.opening()
            self.opening = None

    async def call(self, method: str, params: dict[str, Any]) -> Any:
        if self.opening:
            await self.ready()
        return await self.send(method, self.complete(method, params))

    def complete(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        """Add to `params` whichever of the session, a key, the owner and the caller belong."""
        fields = _FIELDS.get(method)
        if fields is None:
            raise ValueError(f"there is no method {method!r}; the methods are {', '.join(METHODS)}")
        for clock in ("timeout", "deadline"):
            if params.get(clock) != params.get(clock):  # JSON would make it null: no limit at all
                raise InvalidParams(f"{method}: `{clock}` is NaN; give seconds, or None")
        if "session" in fields:
            params.setdefault("session", self.session)
        if "key" in fields and "key" not in params:
            params["key"] = new_key()
        if "owner" in fields and "owner" not in params and params["session"] == self.session:
            params["owner"] = current_gathers.get().get(self.scope, self.owner)
        if "caller" in fields and "caller" not in params:
            params["caller"] = caller.encoded()
        return params

    async def send(self, method: str, params: dict[str, Any]) -> Any:
        """The typed result of a call that is repeated until an engine answers it."""
        began, outage, attempt = time.monotonic(), None, params
        while True:
            number, request = encode_request(method, attempt)
            try:
                reply = await self.transport.exchange(number, request)
            except OSError as error:
                if isinstance(error, TimeoutError) and error.errno is None:
                    raise  # not the kernel's: a signal handler of the caller's raised it
                lost: Exception = error
            else:
                if reply.error is None:
                    return _decoder(method)(reply.result)
                lost = from_wire(reply.error, params.get("encoding"))
                if not reply.error.data.get("retry"):
                    raise lost
            outage = outage or Outage(self.transport.endpoint)
            await self.transport.pause(outage, lost)
            attempt = shortened(method, params, time.monotonic() - began)

    @contextlib.contextmanager
    def resumable(self, what: object, key: str | None = None) -> Iterator[str]:
        """A key for claiming `what`: that of an interrupted try, which may have won the claim."""
        key = key or self._interrupted.pop(what, None) or new_key()
        try:
            yield key
        except BaseException as error:
            if not isinstance(error, BroodError):
                if len(self._interrupted) >= _MOST_INTERRUPTED:
                    self._interrupted.pop(next(iter(self._interrupted)), None)
                self._interrupted[what] = key
            raise

    async def clean_up(self, cleanup: Coroutine[Any, Any, Any]) -> None:
        """Undo something while an exception is on its way, which stays the one to be raised."""

        async def quietly() -> None:
            with contextlib.suppress(BroodError, Unreachable):
                await cleanup

        await self.transport.finish(quietly())

    async def tether(self, wanted: bool | int) -> int | None:
        """The pid to tether to. This process's own means nothing in another pid namespace."""
        if wanted is not True:
            return wanted or None
        if self._shares_pids is None:
            info = await self.send("engine.info", {})
            self._shares_pids = info.pid_namespace == pid_namespace()
        return os.getpid() if self._shares_pids else None


def encode_request(method: str, params: dict[str, Any]) -> tuple[int, bytes]:
    number = next(_numbers)
    try:
        return number, _encode({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidParams(f"{method}: an argument cannot be sent as JSON ({error})") from None


@functools.cache
def _decoder(method: str) -> Callable[[msgspec.Raw], Any]:
    return msgspec.json.Decoder(METHODS[method].result).decode
