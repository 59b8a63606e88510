"""Accepting connections for the engine, and ending them when it stops or restarts."""

import asyncio
import contextlib
import functools
import socket
from collections.abc import Callable
from typing import Any, cast

from uvicorn import Config
from uvicorn.server import ServerState

from brood_engine.rpc.service import Service
from brood_engine.state_dir import BACKLOG
from brood_engine.transport.access import JOURNAL_HEADER, Access
from brood_engine.transport.app import application
from brood_engine.transport.http import HttpProtocol
from brood_engine.transport.subscriptions import Subscriptions

_IDLE_CONNECTION = 300
# Notices within 25 s that a client's machine has vanished, so that its waits claim nothing.
_TCP_KEEP_ALIVE = {socket.TCP_KEEPIDLE: 10, socket.TCP_KEEPINTVL: 5, socket.TCP_KEEPCNT: 3}
_LAST_ANSWERS = 1.0


class Server:
    """Call `accept` for each listener. To shut down: `stop_accepting`, `end_calls`, `close`.

    uvicorn's own `Server` is not used: it wakes ten times a second, and it closes the listeners,
    which must outlive a restart.
    """

    def __init__(self, service: Service, token: str | None) -> None:
        self._service, self._token, self._state = service, token, ServerState()
        self._state.default_headers = [(JOURNAL_HEADER, service.engine.journal.id.encode())]
        self._subscriptions = Subscriptions(service.feed)
        self._servers: list[asyncio.Server] = []
        self._config = Config(
            application(service),
            interface="asgi3",
            http=HttpProtocol,
            ws=cast(type[asyncio.Protocol], _websocket),
            timeout_keep_alive=_IDLE_CONNECTION,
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
        app_state = {"access": access, "subscriptions": self._subscriptions}
        connect = functools.partial(HttpProtocol, self._config, self._state, app_state)
        options: dict[str, Any] = {"sock": listener.dup(), "backlog": BACKLOG}
        if is_local:
            options["cleanup_socket"] = False
            self._servers.append(await loop.create_unix_server(connect, **options))
        else:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # connections inherit it
            for option, value in _TCP_KEEP_ALIVE.items():
                listener.setsockopt(socket.IPPROTO_TCP, option, value)
            self._servers.append(await loop.create_server(connect, **options))

    def stop_accepting(self) -> None:
        """New connections wait in the listeners' queues, for the next engine."""
        while self._servers:
            self._servers.pop().close()

    async def end_calls(self) -> None:
        """Answer every call that still blocks with `service.shutdown_error()`."""
        service = self._service
        # A write that finishes now will not be in doubt when it is retried after the restart.
        await _until(lambda: not service.in_flight.effects)
        for call in list(service.calls):
            call.interrupt(service.shutdown_error())
        await _until(lambda: not (service.calls or any(p.unanswered for p in service.peers)))

    async def close(self) -> None:
        """Close every connection, giving each a moment to send what it holds."""
        peers = self._service.peers
        for peer in list(peers):
            peer.shut_down()
        await _until(lambda: not peers)
        for peer in list(peers):
            peer.transport.abort()
        await _until(lambda: not (peers or self._service.calls))


def _websocket(**options: Any) -> asyncio.Protocol:
    from brood_engine.transport.websocket import WebSocket  # see `main.import_the_rest`

    return WebSocket(**options)


async def _until(condition: Callable[[], bool]) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_LAST_ANSWERS):
            await asyncio.sleep(0)
            while not condition():
                await asyncio.sleep(0.002)
