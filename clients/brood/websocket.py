"""How the `websockets` library is led to an engine, with or without asyncio."""

import contextlib
from collections.abc import Iterator
from typing import Any

from websockets.exceptions import ConnectionClosed, WebSocketException

from brood.endpoint import Endpoint
from brood.wire import probe
from brood_common.home import SocketAddress

HANDSHAKE_ERRORS = (WebSocketException, ValueError, EOFError)
"""A bad URL or certificate is a ValueError."""


def authorization(endpoint: Endpoint) -> dict[str, str]:
    return {"Authorization": f"Bearer {endpoint.token}"} if endpoint.url and endpoint.token else {}


@contextlib.contextmanager
def arguments(endpoint: Endpoint) -> Iterator[dict[str, Any]]:
    """Those of `connect`, valid inside the block."""
    common = {"proxy": None, "compression": None, "max_size": None, "close_timeout": 1}
    if endpoint.url:
        uri = f"ws{endpoint.url.removeprefix('http').rstrip('/')}/ws"
        yield {**common, "uri": uri, "additional_headers": authorization(endpoint)}
    else:
        with SocketAddress(endpoint.socket) as path:
            local = {"unix": True, "path": path, "ping_interval": None, "open_timeout": None}
            yield {**common, **local, "uri": "ws://brood/ws"}


def explain(endpoint: Endpoint, error: Exception) -> OSError:
    """The error for a failed handshake. Blocks: a plain call tells a bad token from a restart."""
    return probe(endpoint) or ConnectionResetError(f"the WebSocket was refused: {error}")


@contextlib.contextmanager
def loss_as_os_error() -> Iterator[None]:
    try:
        yield
    except ConnectionClosed as error:
        raise ConnectionResetError("the engine closed the connection") from error
