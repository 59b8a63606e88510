"""The handler of each method in the protocol's table."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from brood_engine.rpc.call import Call
from brood_protocol.methods import METHODS

Handler = Callable[[Call, Any], Awaitable[object]]
H = TypeVar("H", bound=Handler)

HANDLERS: dict[str, Handler] = {}


def handles(*names: str) -> Callable[[H], H]:
    """A handler gets the call and its validated params, and returns a result or raises Refusal."""

    def register(handler: H) -> H:
        for name in names:
            HANDLERS[METHODS[name].name] = handler
        return handler

    return register
