"""A session's events, each once, across restarts of the engine."""

from __future__ import annotations

from brood._core.client import Client
from brood._core.refusal import Json, result_of
from brood._core.retry import retrying

TYPE_CHECKING = False
if TYPE_CHECKING:
    from brood._core.transport import WebSocket


class EventReader:
    """Reads on from the event numbered `after`. `gap` is set when some that follow have expired.

    They are those of `session`, which may be `*` for all; by default, of the client's own.
    Events can be polled for or pushed. Only pushed ones include the lines of `watch` workers.
    """

    def __init__(self, client: Client, after: int, session: str | None = None) -> None:
        self._session = session or client.session
        self._client, self._after, self.gap = client, after, False
        self._socket: WebSocket | None = None

    async def poll(self, timeout: float) -> list[Json]:
        params = {"session": self._session, "after": self._after, "timeout": timeout}
        page = await self._client.call("events", params)
        self._advance(page)
        events: list[Json] = page["events"]
        return events

    async def subscribe(self) -> None:
        await retrying(self._client.transport, self._connect, self._client.long_lived)

    async def receive(self, timeout: float | None) -> list[Json]:
        """The next pushed event. Nothing if `timeout` passes first, or if there is a `gap`."""
        transport = self._client.transport

        async def attempt() -> bytes | None:
            try:
                socket = await self._connect()
                return None if self.gap else await socket.receive(timeout)
            except OSError:
                await self.close()
                raise

        if (message := await retrying(transport, attempt)) is None:
            return []
        event = transport.codec.decode(message)["params"]
        self._after = event.get("seq", self._after)
        return [event]

    async def close(self) -> None:
        socket, self._socket = self._socket, None
        if socket is not None:
            await socket.close()

    async def _connect(self) -> WebSocket:
        if self._socket is None:
            transport = self._client.transport
            params = {"session": self._session, "after": self._after}
            self._socket = socket = await transport.open_websocket()
            try:
                await socket.send(transport.encode_request("subscribe", params)[1])
                reply: Json = {}
                while "id" not in reply:
                    reply = transport.codec.decode(await socket.receive(None) or b"{}")
                self._advance(result_of(reply, "subscribe"))
            except BaseException:
                await self.close()
                raise
        return self._socket

    def _advance(self, page: Json) -> None:
        self.gap |= page["gap"] and self._after > 0  # 0 asks for whatever there is
        self._after = page["next"]
