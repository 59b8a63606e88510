"""One call in flight: how it blocks, how it is interrupted, and what its key has recorded."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import hashlib
from collections.abc import Awaitable, Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec import structs

from brood_engine.core.model import Node, Receipt
from brood_engine.core.waits import Wait
from brood_engine.notifier import Notifier
from brood_engine.rpc import eager
from brood_engine.rpc.peer import Peer
from brood_protocol.errors import Conflict, Refusal, Timeout
from brood_protocol.methods import METHODS, Method
from brood_protocol.params import DEFAULT_LIMIT, Params, Race

if TYPE_CHECKING:
    from brood_engine.rpc.service import Service

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

_MOST_UNSENT = 64 << 20
_SMALLEST_VIEW = 256

# A retry may wait for less, ask for another view, or come from another shell.
_NOT_IDENTITY = ("key", "session", "timeout", "limit", "encoding", "caller")
_BLANKS = {
    method.name: {
        field: None
        for field in method.params.__struct_fields__
        if field in _NOT_IDENTITY or (method.params is Race and field == "deadline")
    }
    for method in METHODS.values()
}
_encode_sorted = msgspec.json.Encoder(order="deterministic").encode


class _RanOut(Timeout):
    pass


def _resolve(future: asyncio.Future[T], value: T) -> None:
    if not future.done():
        future.set_result(value)


class Call:
    """It is in flight from its making until `close`."""

    def __init__(
        self, service: Service, peer: Peer, method: Method, params: Params, request: object
    ) -> None:
        self.service, self.engine, self.peer = service, service.engine, peer
        self.method, self.params, self.request = method, params, request
        self.receipt: Receipt | None = None
        """A blank one for this call, once `recall` has found that it has a key."""
        self.void: Refusal | None = None
        """The answer, whatever the handler returns: what it did has been rolled back."""
        self.shown = 0
        self.after_reply: Callable[[], None] | None = None
        self._interruption: Refusal | None = None
        self._blocked: tuple[asyncio.Future[Any], Callable[[], object]] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._firm = False
        if peer.gone:
            self._interruption = Timeout("the connection was lost")
        service.calls[self] = peer.calls[self] = None

    @property
    def is_blocked(self) -> bool:
        return self._blocked is not None and not self._blocked[0].done()

    def close(self) -> None:
        del self.service.calls[self], self.peer.calls[self]
        if self._timer:
            self._timer.cancel()
        self._let_go_of_key()

    def _let_go_of_key(self) -> None:
        if self.receipt:
            name = self.receipt.scope, self.receipt.key
            if self.service.keyed.get(name) is self:
                del self.service.keyed[name]

    def allow(self, limit: int | None, *sizes: int) -> int:
        """The limit for a view of streams of these sizes.

        However many views a batch or a connection asks for, memory is bounded: once much is waiting
        to be sent, later ones show less, and count what they leave out.
        """
        room = max((_MOST_UNSENT - self.peer.unsent()) // 2, _SMALLEST_VIEW)
        limit = min(DEFAULT_LIMIT if limit is None else limit, room)
        shown = sum(min(size, limit) for size in sizes)
        self.shown += shown
        self.peer.promised += shown
        return limit

    # Blocking.

    def limit(self, timeout: float | None) -> None:
        """From now on, whatever still blocks after `timeout` raises Timeout."""
        if timeout is not None:
            error = _RanOut(f"still waiting after {timeout:g} s; that harms nothing, so call again")
            self._timer = self.engine.loop.call_later(timeout, self.interrupt, error)

    @contextlib.contextmanager
    def for_at_most(self, timeout: float) -> Iterator[None]:
        """For a wait whose running out is no error. Being withdrawn still is."""
        self.limit(timeout)
        try:
            yield
        except _RanOut:
            pass

    def ignore_timeouts(self) -> None:
        """It has claimed something, so only the engine's own going may keep it from answering."""
        self._firm = True
        if isinstance(self._interruption, Timeout):
            self._interruption = None

    def interrupt(self, error: Refusal) -> None:
        if self._firm and isinstance(error, Timeout):
            return
        self._interruption = self._interruption or error
        if self._blocked and not self._blocked[0].done():
            future, withdraw = self._blocked
            withdraw()
            future.set_result(error)

    def check(self) -> None:
        """Raise if it has been interrupted."""
        if self._interruption:
            raise self._interruption

    async def wait(self, wait: Wait[T]) -> T:
        future: asyncio.Future[T | Refusal] = self.engine.loop.create_future()
        if self.void:
            raise self.void
        with self.engine:
            wait.prepare()
            self.check()
            wait.begin(functools.partial(_resolve, future))
        return await self._block(future, wait.withdraw)

    async def until(self, signals: Notifier[K], key: K) -> None:
        """Block until the next signal for `key`."""
        self.check()
        future: asyncio.Future[Refusal | None] = self.engine.loop.create_future()
        wake = functools.partial(_resolve, future, None)
        signals.listen(key, wake)
        await self._block(future, functools.partial(signals.forget, key, wake))

    async def follow(self, work: asyncio.Future[T]) -> T:
        """Block until `work` is done. An interruption leaves it running."""
        self.check()
        future: asyncio.Future[Refusal | None] = self.engine.loop.create_future()

        def wake(_: object) -> None:
            _resolve(future, None)

        work.add_done_callback(wake)
        await self._block(future, functools.partial(work.remove_done_callback, wake))
        return work.result()

    async def until_activity(self, node: Node) -> None:
        """Block until a worker has more output, or has changed."""
        self.engine.keepers.arm(node)
        await self.until(self.engine.activity, node.id)

    async def _block(
        self, future: asyncio.Future[T | Refusal], withdraw: Callable[[], object]
    ) -> T:
        self._blocked = future, withdraw
        try:
            value = await future
        except asyncio.CancelledError:
            withdraw()
            raise
        finally:
            self._blocked = None
        if isinstance(value, Refusal):
            raise value
        return value

    # Keys (I12).

    def recall(self, scope: int | str) -> Receipt | None:
        """What an earlier call with this key did. If that one is in flight, this one takes over.

        `scope` is the session's serial, or a name for a call that opens or ends things.
        """
        key = getattr(self.params, "key", None)
        if key is None:
            return None
        name = str(scope), key
        blanked = structs.replace(self.params, **_BLANKS[self.method.name])
        identity = self.method.name.encode() + _encode_sorted(blanked)
        receipt = Receipt(*name, hashlib.blake2b(identity, digest_size=12).digest())
        uncommitted = self.engine.registry.changes.receipts
        earlier = uncommitted[name] if name in uncommitted else self.engine.journal.receipt(*name)
        rival = self.service.keyed.get(name)
        for other in (earlier, rival and rival.receipt):
            if other and other.digest != receipt.digest:
                raise Conflict(f"the key {key!r} was used for another call; give each its own key")
        if rival and not self.peer.gone:
            rival.interrupt(Timeout("a retry with the same key has taken over this call"))
        self._let_go_of_key()
        self.receipt, self.service.keyed[name] = receipt, self
        return earlier

    def record(self, node: Node | None = None, answer: object = msgspec.UNSET) -> None:
        """Record the key with the effect: the node that it was about, or the whole answer."""
        if self.receipt and not self.void:
            ids = (node.id,) if node else ()
            encoded = None if answer is msgspec.UNSET else msgspec.json.encode(answer)
            with self.engine as registry:
                registry.record(structs.replace(self.receipt, ids=ids, answer=encoded), node)

    async def once(self, scope: int | str, act: Callable[[], Awaitable[object]]) -> object:
        """Do something outside the journal's reach, at most once for each key."""
        earlier = self.recall(scope)
        if earlier and earlier.answer is not None:
            return msgspec.Raw(earlier.answer)
        acts = self.service.acts
        name: Hashable = (self.receipt.scope, self.receipt.key) if self.receipt else self
        if name not in acts:
            if earlier:
                raise Conflict(
                    "the engine went down while it did this, so it may or may not have happened; "
                    "look, and repeat it with a new key if it did not"
                )
            self.record()
            acts[name] = eager.start(self._act(act))
            acts[name].add_done_callback(lambda _: acts.pop(name))
        answer = await self.follow(acts[name])
        if isinstance(answer, Refusal):
            raise answer
        return answer

    async def _act(self, act: Callable[[], Awaitable[object]]) -> object:
        async with self.service.turn_to_act:  # or a later write could overtake this one
            await self.engine.committed()
        try:
            if self.void:
                return self.void
            answer = await act()
        except (Refusal, OSError) as error:
            if self.receipt:
                with self.engine as registry:
                    registry.changes.receipts[self.receipt.scope, self.receipt.key] = None
            return self.service.refusal_for(error)
        self.record(answer=answer)
        return answer
