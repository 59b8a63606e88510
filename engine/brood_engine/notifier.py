"""One-shot callbacks, by key."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class Notifier(Generic[K]):
    """A listener is called at the next `send` for its key, and then forgotten."""

    def __init__(self) -> None:
        self._listeners: dict[K, dict[Callable[[], object], None]] = {}

    def __bool__(self) -> bool:
        return bool(self._listeners)

    def is_awaited(self, key: K) -> bool:
        return key in self._listeners

    def listen(self, key: K, listener: Callable[[], object]) -> None:
        self._listeners.setdefault(key, {})[listener] = None

    def forget(self, key: K, listener: Callable[[], object]) -> None:
        if (listeners := self._listeners.get(key)) is not None:
            listeners.pop(listener, None)
            if not listeners:
                del self._listeners[key]

    def send(self, key: K) -> None:
        for listener in self._listeners.pop(key, ()):
            listener()
