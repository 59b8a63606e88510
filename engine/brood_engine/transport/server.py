"""Accepting connections for the engine, and ending them when it stops or restarts."""

import asyncio
import contextlib
import functools
import socket
from collections.abc import Callable
from typing import Any

from uvicorn import Config
from uvicorn.server import ServerState

from brood_engine.rpc.service import Service
from brood_engine.state_dir import BACKLOG
from brood_engine.transport.access import Access
from brood_engine.transport.app import application
from brood_engine.transport.connection import Connection
from brood_engine.transport.websocket import WebSocket

_KEEP_ALIVE = 300
_LAST_ANSWERS = 1.0


class Server:
    """Call `accept` for each listener. To shut down: `stop_accepting`, `end_calls`, `close`."""

    def __init__(self, service: Service, token: str | None) -> None:
        self._service, self._token, self._state = service, token, ServerState()
        self._servers: list[asyncio.Server] = []
        self._config = Config(
            application(service),
            interface="asgi3",
            http=Connection,
            ws=WebSocket,
            timeout_keep_alive=_KEEP_ALIVE,
            proxy_headers=False,
            access_log=False,
            log_config=None,
            lifespan="off",
        )
        self._config.load()

    async def accept(self, listener: socket.socket) -> None:
        """Serve a duplicate of `listener`, which stays open. TCP callers must give the token."""
        loop, is_local = asyncio.get_running_loop(), listener.family == socket.AF_UNIX
        access = Access(self._service, None if is_local else self._token)
        connect = functools.partial(Connection, self._config, self._state, {"access": access})
        options: dict[str, Any] = {"sock": listener.dup(), "backlog": BACKLOG}
        if is_local:
            options["cleanup_socket"] = False
            self._servers.append(await loop.create_unix_server(connect, **options))
        else:
            self._servers.append(await loop.create_server(connect, **options))

    def stop_accepting(self) -> None:
        """New connections wait in the listeners' queues, for the next engine."""
        while self._servers:
            self._servers.pop().close()

    async def end_calls(self) -> None:
        """Answer every call that still blocks with `service.shutdown_error()`."""
        service = self._service
        if service.acts:  # a write that finishes now need not be a conflict after the restart
            await asyncio.wait(service.acts.values(), timeout=_LAST_ANSWERS)
        for call in list(service.calls):
            call.interrupt(service.shutdown_error())
        await _until(lambda: not (service.calls or service.unanswered))

    async def close(self) -> None:
        """Close every connection, giving each a moment to send what it holds."""
        state = self._state
        for connection in list(state.connections):
            connection.shutdown()
        await _until(lambda: not state.connections)
        for connection in list(state.connections):
            connection.transport.abort()
        await _until(lambda: not (state.tasks or self._service.calls))


async def _until(condition: Callable[[], bool]) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_LAST_ANSWERS):
            await asyncio.sleep(0)
            while not condition():
                await asyncio.sleep(0.002)
