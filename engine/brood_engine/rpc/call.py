"""One call in flight, as its handler sees it."""

from collections.abc import Callable

from brood_engine.rpc.idempotency import KeyedCall
from brood_engine.rpc.peer import Peer
from brood_engine.rpc.service import Service
from brood_protocol.errors import Timeout
from brood_protocol.methods import Method
from brood_protocol.params import DEFAULT_LIMIT, Params

_MOST_UNSENT = 32 << 20
_MOST_UNSENT_IN_ALL = 256 << 20
_SMALLEST_VIEW = 256
_MOST_VALUES = 32 << 20


class Call(KeyedCall):
    """A call with its connection, and its share of memory for output. In flight until `close`."""

    def __init__(
        self, service: Service, peer: Peer, method: Method, params: Params, request: object
    ) -> None:
        super().__init__(service.engine, service.in_flight, method, params, request)
        self.service, self.peer = service, peer
        self._reserved = self._value_bytes = 0
        self.after_reply: Callable[[], None] | None = None
        if peer.gone:
            self.interrupt(Timeout("the connection was lost"))
        service.calls[self] = peer.calls[self] = None

    def close(self) -> None:
        del self.service.calls[self], self.peer.calls[self]
        self.peer.reserved -= self._reserved
        super().close()

    def allow(self, limit: int | None, *sizes: int) -> int:
        """The limit to use for a view of streams of these sizes, which bounds the engine's memory.

        Once much is waiting to be sent on this connection, a view shows very little. What waits
        on other connections shrinks a view too, but never below the default limit.
        """
        limit = DEFAULT_LIMIT if limit is None else limit
        if self.peer.unsent() >= _MOST_UNSENT:
            limit = min(limit, _SMALLEST_VIEW)
        if limit > DEFAULT_LIMIT and max(sizes) > DEFAULT_LIMIT:
            unsent = sum(peer.unsent() for peer in self.service.peers)
            limit = min(limit, max((_MOST_UNSENT_IN_ALL - unsent) // 2, DEFAULT_LIMIT))
        self.reserve(sum(min(size, limit) for size in sizes))
        return limit

    def reserve(self, size: int) -> None:
        """Count bytes as waiting to be sent, until the reply is made."""
        self._reserved += size
        self.peer.reserved += size

    def allow_value(self, size: int) -> bool:
        """Whether the reply has room for a value. One alone always fits, unless much is unread."""
        has_room = self._value_bytes + size <= _MOST_VALUES and self.peer.unsent() < _MOST_UNSENT
        if has_room or size <= _SMALLEST_VIEW:
            self._value_bytes += size
            self.reserve(size)
            return True
        return False
