"""Idempotency keys: a call that is repeated with the same key takes effect once (I12).

A key's record is committed together with the call's effect, so a retry finds both or neither.
An effect outside the journal, such as a write to a worker's input, goes through `once`.
"""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Hashable

import msgspec
from msgspec import structs

from brood_engine.core.model import Node, Receipt
from brood_engine.engine import Engine
from brood_engine.rpc.blocking import BlockingCall
from brood_protocol.errors import Conflict, Refusal, Timeout
from brood_protocol.methods import METHODS, Method
from brood_protocol.params import Params, Race

# A retry may wait for less, ask for another view, or come from another shell.
_MAY_DIFFER = ("key", "session", "timeout", "limit", "encoding", "caller")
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
        self.receipt: Receipt | None = None
        """This call's record, with no effect in it yet. `recall` sets it if the call has a key."""

    def close(self) -> None:
        super().close()
        self._release_key()

    def recall(self, scope: int | str) -> Receipt | None:
        """What an earlier call with this key did. If that one is in flight, this one takes over.

        `scope` is the session's serial, or a name for a call that opens or ends things.
        """
        key = getattr(self.params, "key", None)
        if key is None:
            return None
        name = str(scope), key
        receipt = Receipt(*name, self._digest())
        uncommitted = self.engine.registry.changes.receipts
        earlier = uncommitted[name] if name in uncommitted else self.engine.journal.receipt(*name)
        running = self._in_flight.calls.get(name)
        for other in (earlier, running and running.receipt):
            if other and other.digest != receipt.digest:
                raise Conflict(f"the key {key!r} was used for another call; give each its own key")
        if running and not self._interruption:  # a retry whose client has gone takes nothing over
            running.interrupt(Timeout("a retry with the same key has taken over this call"))
        self._release_key()
        self.receipt, self._in_flight.calls[name] = receipt, self
        return earlier

    def record(self, node: Node | None = None, answer: object = msgspec.UNSET) -> None:
        """Record the key with the effect: the worker that it was about, or the whole answer."""
        if self.receipt and not self.void:
            ids = (node.id,) if node else ()
            encoded = None if answer is msgspec.UNSET else msgspec.json.encode(answer)
            with self.engine as registry:
                registry.record(structs.replace(self.receipt, ids=ids, answer=encoded), node)

    async def once(self, scope: int | str, effect: Callable[[], Awaitable[object]]) -> object:
        """Run an effect that the journal cannot undo, at most once for each key."""
        earlier = self.recall(scope)
        if earlier and earlier.answer is not None:
            return msgspec.Raw(earlier.answer)
        effects = self._in_flight.effects
        name: Hashable = (self.receipt.scope, self.receipt.key) if self.receipt else self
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
            if self.void:
                raise self.void
            answer = await effect()
        except (Refusal, OSError):
            if self.receipt and not self.void:  # nothing happened, so the key may be used again
                with self.engine as registry:
                    registry.changes.receipts[self.receipt.scope, self.receipt.key] = None
            raise
        self.record(answer=answer)
        return answer

    def _digest(self) -> bytes:
        """Equal for two calls if one is a retry of the other."""
        params = structs.replace(self.params, **_IGNORED[self.method.name])
        identity = self.method.name.encode() + _encode_sorted(params)
        return hashlib.blake2b(identity, digest_size=12).digest()

    def _release_key(self) -> None:
        if self.receipt:
            name = self.receipt.scope, self.receipt.key
            if self._in_flight.calls.get(name) is self:
                del self._in_flight.calls[name]
