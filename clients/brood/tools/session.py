"""A toolbox's session on the engine, and the shell in it."""

import asyncio
import os
from collections.abc import Callable, Iterable
from typing import Any, cast

import msgspec

from brood._api.channel import Channel, Codec, directory
from brood._core import caller
from brood._core.cleanup import clean_up, close_session
from brood._core.client import Request, new_key
from brood._core.refusal import with_advice
from brood._transport.asynchronous import AsyncTransport
from brood.endpoint import Endpoint
from brood.errors import Conflict, OwnerClosed, Timeout, UnknownSession, WorkerFailed, translated
from brood.tools import environment
from brood_protocol.bodies import to_text
from brood_protocol.data import Chunk, SessionOwner, WorkerRow
from brood_protocol.errors import Refusal
from brood_protocol.methods import METHODS

SHELL = "tools"

_CLOSED = (UnknownSession, OwnerClosed)  # the second is what a spawn gets

_NO_BASH = "There is no bash here, so each command runs in a fresh sh: use `cwd` and `env`."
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

    def __init__(self, endpoint: Endpoint, kept: str | None, cwd: str, login: bool) -> None:
        here = directory()  # as a path, which still works if the directory is replaced
        self.on_new_journal: list[Callable[[], object]] = []
        self._cwd = cwd and os.path.normpath(os.path.join(here, os.path.expanduser(cwd)))
        self.start = None if kept else self._cwd or here
        """Where the shell starts. A named session may have a shell, or a directory, of its own."""
        self.news: list[str] = []
        """Sentences about the shell, for the next reply."""
        self.is_kept, self._login = bool(kept), login
        self._transport = AsyncTransport(endpoint, Codec())
        name = kept or f"mcp-{os.getpid()}-{os.urandom(3).hex()}"
        self._channel = Channel(self._transport, name, None)
        self._channel.opening = self._open
        self._opening = asyncio.Lock()
        self._had_shell, self._has_bash = False, True
        self.caller = caller.describe(endpoint, self._cwd or here, environment.of_shell())
        """This process as it was at the start, so that no call need describe it again."""

    @property
    def is_unused(self) -> bool:
        """Whether it is known to hold no workers, with no need to ask an engine."""
        return not (self.is_kept or self._had_shell)

    async def call(self, method: str, /, **params: Any) -> Any:
        endpoint = self._transport.endpoint
        try:
            return await self._send(method, dict(params))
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
        return await self._send(method, params)

    async def _send(self, method: str, params: dict[str, Any]) -> Any:
        await self._channel.ready()
        if "shell" in params and not self._has_bash:
            params |= {"shell": None, "env": environment.FOR_SHELL | (params["env"] or {})}
        return await self._channel.call(method, params)

    async def follow(self, method: str, /, **params: Any) -> Any:
        """A call that the model did not make. It undoes no `brood stop` and reopens no session."""
        request = Request(method, {**params, "session": self._channel.session})
        with translated():
            answer = await self._channel.client.send(request, cleanup=True)
        return msgspec.convert(answer, METHODS[method].result)

    async def _open(self) -> None:
        channel = self._channel
        params: dict[str, Any] = {"session": channel.session, "key": new_key()}
        if not self.is_kept:  # others may share a kept one, so its policy is left as it is
            params |= {"policy": {"titles": "required"}, "tether": await channel.tether(True)}
        async with self._opening:
            await channel.client.call("session.open", params)
            if self._has_bash and not await self._has_shell():
                await self._start_shell()
            self._had_shell = True

    async def _has_shell(self) -> bool:
        return any(row.shell == SHELL for row in await self.follow("shells"))

    async def _start_shell(self) -> None:
        opened = Channel(self._transport, self._channel.session, None)
        params = {
            "shell": SHELL,
            "cwd": to_text(self._cwd) if self._cwd else None,
            "env": environment.FOR_SHELL,
            "login": self._login,
            "caller": self.caller,
        }
        try:
            await opened.call("shell.reset", params)
        except Conflict as refusal:
            self._has_bash = await self._has_shell()  # a failed login leaves one all the same
            self.news.append(f"Login failed: {reason(refusal)}." if self._has_bash else _NO_BASH)
        if self._had_shell:
            self.news.append("The session had been closed, so this is a new shell.")

    async def row(self, worker: int) -> WorkerRow:
        return cast(WorkerRow, await self.call("worker", id=worker))

    async def rows(self, workers: Iterable[int]) -> list[WorkerRow]:
        """Asked for together. Raises the refusal of the first that has one."""
        first, *rest = workers
        found = [await self.row(first)]  # alone, in case the session must be opened again
        for row in await asyncio.gather(*map(self.row, rest), return_exceptions=True):
            if isinstance(row, BaseException):
                raise row
            found.append(row)
        return found

    async def dropped(self, worker: int) -> int:
        """Bytes of its output that are no longer stored. With `by`, `await` claims nothing."""
        try:
            result = await self.call("await", id=worker, by=SHELL, timeout=0, limit=0)
        except WorkerFailed as failure:
            result = failure.data["result"]
        except Timeout as ran_out:
            result = ran_out.sample
        return int(result.stdout.dropped)

    async def read(self, worker: int, offset: int, limit: int, encoding: str = "clean") -> Chunk:
        chunk = await self.call("read", id=worker, offset=offset, limit=limit, encoding=encoding)
        return cast(Chunk, chunk)

    async def close(self) -> None:
        if self._transport.endpoint.reached and not self.is_kept:
            client = self._channel.client
            await clean_up(client, close_session(client, client.session))
        await self._transport.close()


def own(rows: list[WorkerRow]) -> list[WorkerRow]:
    """The session's own workers. Those that a command spawns are part of that command."""
    return [row for row in rows if isinstance(row.owner, SessionOwner)]


def is_server(row: WorkerRow) -> bool:
    """Whether it is a service, or was started with an `until` that only a server meets."""
    return row.service or row.meta == {"server": True}


def reason(refusal: Refusal) -> str:
    """Its message, with a way out that a model can follow with these tools."""
    return with_advice(refusal.data.get("cause", refusal.message), refusal.data, ADVICE)
