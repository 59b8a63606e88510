"""Idempotency keys: a call that is repeated with the same key takes effect once (I12).

A key's record is committed together with the call's effect, so a retry finds both or neither.
An effect outside the journal, such as a write to a worker's input, goes through `once`.
"""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Hashable

import msgspec
from msgspec import structs

from brood_engine.core.model import IdempotencyRecord
from brood_engine.core.worker import Worker
from brood_engine.engine import Engine
from brood_engine.rpc.blocking import BlockingCall
from brood_protocol.bodies import to_bytes
from brood_protocol.errors import Conflict, Refusal, Timeout
from brood_protocol.methods import METHODS, Method
from brood_protocol.params import DEFAULT_SESSION, Params, Race, Start

# A retry may wait for less, ask for another view, or come from another shell.
_MAY_DIFFER = ("key", "session", "timeout", "limit", "encoding", "caller", "by")
_IGNORED = {
    method.name: {
        field: None
        for field in method.params.__struct_fields__
        if field in _MAY_DIFFER or (method.params is Race and field == "deadline")
    }
    for method in METHODS.values()
}
_encode_sorted = msgspec.json.Encoder(order="deterministic").encode


class InFlight:
    """What the journal does not know yet: the keyed calls and the effects that are under way."""

    def __init__(self) -> None:
        self.calls: dict[tuple[str, str], KeyedCall] = {}
        self.effects: dict[Hashable, asyncio.Task[object]] = {}
        self.effect_order = asyncio.Lock()


class KeyedCall(BlockingCall):
    def __init__(
        self, engine: Engine, in_flight: InFlight, method: Method, params: Params, request: object
    ) -> None:
        super().__init__(engine, request)
        self.method, self.params, self._in_flight = method, params, in_flight
        self.blank_record: IdempotencyRecord | None = None
        """This call's record, with no effect in it yet. `recall` sets it if the call has a key."""

    def close(self) -> None:
        super().close()
        self._release_key()

    def recall(self, scope: str) -> IdempotencyRecord | None:
        """What an earlier call with this key did. If that one is in flight, this one takes over.

        `scope` is the session's `key_scope`, or a name for a call that opens or ends things.
        """
        key = getattr(self.params, "key", None)
        if key is None:
            return None
        name = scope, key
        record = IdempotencyRecord(*name, self._digest(), cwd=self._cwd())
        uncommitted = self.engine.registry.changes.keys
        earlier = uncommitted[name] if name in uncommitted else self.engine.journal.key(*name)
        running = self._in_flight.calls.get(name)
        for other in (earlier, running and running.blank_record):
            if other and other.digest != record.digest:
                raise Conflict(f"the key {key!r} was used for another call; give each its own key")
            if other and None not in (other.cwd, record.cwd) and other.cwd != record.cwd:
                raise Conflict(
                    f"the key {key!r} was used in another directory, where the command may mean "
                    "something else; repeat it from there, or give this call its own key"
                )
        if running and not self._interruption:  # a retry whose client has gone takes nothing over
            running.interrupt(Timeout("a retry with the same key has taken over this call"))
        self._release_key()
        self.blank_record, self._in_flight.calls[name] = record, self
        return earlier

    def record(self, worker: Worker | None = None, answer: object = msgspec.UNSET) -> None:
        """Record the key with the effect: the worker that it was about, or the whole answer."""
        if self.blank_record and not self.rollback_error:
            ids = (worker.id,) if worker else ()
            encoded = None if answer is msgspec.UNSET else msgspec.json.encode(answer)
            with self.engine as registry:
                registry.record(structs.replace(self.blank_record, ids=ids, answer=encoded), worker)

    async def once(self, scope: str, effect: Callable[[], Awaitable[object]]) -> object:
        """Run an effect that the journal cannot undo, at most once for each key."""
        earlier = self.recall(scope)
        if earlier and earlier.answer is not None:
            return msgspec.Raw(earlier.answer)
        effects = self._in_flight.effects
        name: Hashable = (
            (self.blank_record.scope, self.blank_record.key) if self.blank_record else self
        )
        if name not in effects:
            if earlier:
                raise Conflict(
                    "the engine went down while it did this, so it may or may not have happened; "
                    "look, and repeat it with a new key if it did not"
                )
            self.record()
            # Decided now, or the effect would wait for the commit of a call sent after this one.
            after_commit = bool(self.engine.registry.changes)
            effects[name] = asyncio.create_task(self._run(effect, after_commit))
            # Fetching the exception keeps asyncio from logging it if the caller has gone.
            effects[name].add_done_callback(lambda _: effects.pop(name).exception())
        return await self.follow(effects[name])

    async def _run(self, effect: Callable[[], Awaitable[object]], after_commit: bool) -> object:
        async with self._in_flight.effect_order:  # or a later write could overtake this one
            if after_commit:
                await self.engine.committed()
        try:
            if self.rollback_error:
                raise self.rollback_error
            answer = await effect()
        except (Refusal, OSError):
            # Nothing happened, so the key may be used again.
            if self.blank_record and not self.rollback_error:
                with self.engine as registry:
                    registry.changes.keys[self.blank_record.scope, self.blank_record.key] = None
            raise
        self.record(answer=answer)
        return answer

    def _cwd(self) -> bytes | None:
        """The caller's directory, if what it starts depends on that."""
        params = self.params
        if not (isinstance(params, Start) and params.caller and params.caller.cwd):
            return None
        if params.cwd is not None and to_bytes(params.cwd).startswith(b"/"):
            return None
        opened = self.engine.registry.sessions.get(params.session or DEFAULT_SESSION)
        has_own = opened and opened.session.env and opened.session.env.cwd
        return None if has_own else to_bytes(params.caller.cwd)

    def _digest(self) -> bytes:
        """A hash of the call, which is equal for two calls if one is a retry of the other."""
        params = structs.replace(self.params, **_IGNORED[self.method.name])
        identity = self.method.name.encode() + _encode_sorted(params)
        return hashlib.blake2b(identity, digest_size=12).digest()

    def _release_key(self) -> None:
        if self.blank_record:
            name = self.blank_record.scope, self.blank_record.key
            if self._in_flight.calls.get(name) is self:
                del self._in_flight.calls[name]
