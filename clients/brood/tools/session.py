"""A toolbox's session on the engine."""

import os
from collections.abc import Callable
from typing import Any, cast

from brood._api.channel import Channel, Codec
from brood._core.cleanup import clean_up, close_session
from brood._core.client import new_key
from brood._core.refusal import with_advice
from brood._transport.asynchronous import AsyncTransport
from brood.endpoint import Endpoint
from brood.errors import Conflict, OwnerClosed, UnknownSession
from brood_protocol.data import Chunk, WorkerRow
from brood_protocol.errors import Refusal

_CLOSED = (UnknownSession, OwnerClosed)  # the second is what a spawn gets

_MAKE_ROOM = "await or cancel a command first (workers lists them)"
_SESSION_IS_CLOSING = "call again, and a new session will be opened"
ADVICE = {
    **dict.fromkeys(("list_workers", "list_gathers", "close_gather"), "workers lists the commands"),
    **dict.fromkeys(("raise_cap", "raise_max_workers", "raise_max_output"), _MAKE_ROOM),
    **dict.fromkeys(("open_session", "wait_for_close"), _SESSION_IS_CLOSING),
    **dict.fromkeys(("give_stdin", "give_pty"), "run it again with interactive=true"),
    "raise_retention": "run it again, and await it sooner",
    "give_title": "give a `title` that says what the command is for",
    "await_result": "await gives its result",
    "force_stop": "await or cancel them first",
}


class EngineSession:
    """The session opens at its first use, and again if someone closes it or stops the engine.

    `on_new_journal` is called if the state folder was replaced, after which ids start again from 1.
    """

    def __init__(self, endpoint: Endpoint, kept: str | None, cwd: str | None) -> None:
        self.cwd = cwd and os.path.abspath(cwd)
        self.on_new_journal: list[Callable[[], object]] = []
        self._kept, self._transport = kept, AsyncTransport(endpoint, Codec())
        name = kept or f"mcp-{os.getpid()}-{os.urandom(3).hex()}"
        self._channel = Channel(self._transport, name, None)
        self._channel.opening = self._open

    async def call(self, method: str, /, **params: Any) -> Any:
        endpoint = self._transport.endpoint
        try:
            return await self._channel.call(method, dict(params))
        except _CLOSED:
            self._channel.opening = self._open
        except Conflict as error:
            if (journal := error.data.get("journal")) is None:
                raise
            if journal != endpoint.journal:
                endpoint.journal, self._channel.opening = journal, self._open
                for forget in self.on_new_journal:
                    forget()
            if params.keys() & {"id", "ids", "after"}:  # these would mean something else now
                raise
        return await self._channel.call(method, params)

    async def _open(self) -> None:
        params: dict[str, Any] = {"session": self._channel.session, "key": new_key()}
        if not self._kept:  # others may share a kept one, so its policy is left as it is
            params |= {"policy": {"titles": "required"}, "tether": await self._channel.tether(True)}
        await self._channel.client.call("session.open", params)

    async def row(self, worker: int) -> WorkerRow:
        return cast(WorkerRow, await self.call("worker", id=worker))

    async def read(self, worker: int, offset: int, limit: int, encoding: str = "clean") -> Chunk:
        chunk = await self.call("read", id=worker, offset=offset, limit=limit, encoding=encoding)
        return cast(Chunk, chunk)

    async def close(self) -> None:
        if self._transport.endpoint.reached and not self._kept:
            client = self._channel.client
            await clean_up(client, close_session(client, client.session))
        await self._transport.close()


def reason(refusal: Refusal) -> str:
    """Its message, with a way out that a model can follow with these tools."""
    return with_advice(refusal.data.get("cause", refusal.message), refusal.data, ADVICE)
