"""The client core as the Python API uses it: parameters filled in, and answers given types."""

import contextlib
import contextvars
import os
import sys
from collections.abc import Callable, Coroutine, Iterator, Mapping
from typing import Any

import msgspec

from brood._core import caller
from brood._core.cleanup import or_abandon
from brood._core.client import Client, Request, new_key
from brood._core.refusal import Refused
from brood._core.transport import Transport
from brood.errors import BroodError, Conflict, InvalidParams, translated
from brood_protocol.methods import METHODS

current_gathers: contextvars.ContextVar[Mapping[tuple[str, str], "Identified"]] = (
    contextvars.ContextVar(
        "brood_gathers",
        default={},  # noqa: B039 - replaced, never changed
    )
)
"""The innermost open `gather` block, by engine and session."""

_FIELDS = {name: frozenset(method.params.__struct_fields__) for name, method in METHODS.items()}
_MOST_INTERRUPTED = 10_000


class Codec:
    decode = msgspec.json.Decoder().decode

    @staticmethod
    def encode(value: Any) -> bytes:
        try:
            return msgspec.json.encode(value)
        except (TypeError, ValueError, RecursionError) as error:
            message = f"an argument cannot be sent as JSON ({error})"
            raise Refused({"code": InvalidParams.code, "message": message}) from None


class Identified:
    """A handle or a gather: an id, and the channel to the engine that gave it."""

    id: int
    _channel: "Channel"


class Channel:
    """One session's calls. `opening` is the call that opens the session, until it has been made."""

    def __init__(self, transport: Transport, session: str, owner: int | None) -> None:
        self.client = Client(transport, session, long_lived=True, wants_values=True)
        self.transport, self.session, self.owner = transport, session, owner
        self.scope = (transport.endpoint.address, session)
        self.opening: Callable[[], Coroutine[Any, Any, None]] | None = None
        self.preload: list[str] | None = None
        self._interrupted: dict[object, str] = {}

    async def ready(self) -> None:
        if self.opening:
            with translated():
                await self.opening()
            self.opening = None

    async def call(self, method: str, params: dict[str, Any], undo: bool = False) -> Any:
        """The typed result. With `undo`, an interruption cancels what the call has started."""
        request = await self.prepare(method, params)
        with translated(params.get("encoding")):
            sending = self.client.send(request)
            answer = await (or_abandon(self.client, request, sending) if undo else sending)
        return msgspec.convert(answer, METHODS[method].result)

    async def prepare(self, method: str, params: dict[str, Any]) -> Request:
        """Add whichever of the session, a key, the owner and the caller the method takes."""
        fields = _FIELDS.get(method)
        if fields is None:
            raise ValueError(f"there is no method {method!r}; the methods are {', '.join(METHODS)}")
        for clock in ("timeout", "deadline", "time_limit"):
            if params.get(clock) != params.get(clock):  # JSON would make it null: no limit at all
                raise InvalidParams(f"`{clock}` is NaN; give seconds, or None")
        await self.ready()
        if "session" in fields:
            params.setdefault("session", self.session)
        if "key" in fields and "key" not in params:
            params["key"] = new_key()
        if "owner" in fields and "owner" not in params and params["session"] == self.session:
            params["owner"] = current_gathers.get().get(self.scope, self.owner)
        if "caller" in fields and "caller" not in params:
            endpoint = self.transport.endpoint
            params["caller"] = caller.describe(endpoint, directory(), caller.environment())
        if "tether" in params:
            params["tether"] = await self.tether(params["tether"])
        for name in ("id", "owner"):
            if name in params:
                params[name] = self._id_of(params[name])
        for name in ("ids", "after"):
            if isinstance(params.get(name), list):
                params[name] = [self._id_of(each) for each in params[name]]
        return Request(method, params)

    async def tether(self, wanted: bool | int | None) -> int | None:
        with translated():
            return await self.client.tether() if wanted is True else wanted or None

    @contextlib.contextmanager
    def resumable(self, what: object, key: str | None = None) -> Iterator[str]:
        """A key for claiming `what`: after an interruption the same one, in case that try won."""
        key = key or self._interrupted.pop(what, None) or new_key()
        try:
            yield key
        except BaseException as error:
            if not isinstance(error, BroodError):
                if len(self._interrupted) >= _MOST_INTERRUPTED:
                    self._interrupted.pop(next(iter(self._interrupted)), None)
                self._interrupted[what] = key
            raise

    def _id_of(self, given: object) -> object:
        if not isinstance(given, Identified):
            return given
        journals = given._channel.transport.endpoint.journal, self.transport.endpoint.journal
        if all(journals) and journals[0] != journals[1]:
            raise Conflict(
                f"id {given.id} is from another engine, or from a state folder that has since "
                "been replaced; here it would name a different worker"
            )
        return given.id


def directory() -> str:
    """The current one. If it was deleted, Linux still names it, and a spawn in it says so."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        if sys.platform != "linux":
            raise
        return os.readlink("/proc/self/cwd")
