"""The tools as plain functions, and the one place where an error becomes a reply."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self, Unpack

from brood._api.options import Address
from brood.endpoint import Endpoint, Unreachable
from brood.tools import arguments, schemas
from brood.tools.actions import Actions
from brood.tools.arguments import LONGEST_WAIT, Arguments, BadCall, Waiting
from brood.tools.session import EngineSession, reason
from brood.tools.tracker import Draft, Notice, Reply, ReplyTracker
from brood.tools.wording import clip, quoted
from brood_protocol.errors import Refusal

_INSTRUCTIONS = (
    "A bash shell that keeps its directory and variables. `run` a command; if it is still going, "
    "do something else, then `await` it. Never sleep or poll: a notice tells you when it has ended."
)
_IN_SECONDS = f"`timeout` is in seconds, and a wait lasts at most {LONGEST_WAIT}."


@dataclass(frozen=True)
class Tool:
    """Call it with a model's arguments, as in `await tool(**arguments)`.

    `schema` is their JSON schema. A `read_only` tool starts, stops and types nothing.
    """

    name: str
    description: str
    schema: dict[str, Any]
    read_only: bool
    _toolbox: "Toolbox"

    async def __call__(self, /, **arguments: Any) -> Reply:
        return await self._toolbox.call(self.name, arguments)


class Toolbox:
    """The six tools for one model, in one session. Tasks of one event loop may share it.

    The session is a fresh one, which ends with `close` or with this process. If `session` names
    one, that is used and stays open. Commands start in `cwd`. With `login`, the shell first reads
    the user's start-up files.

    Give `reply_timeout` if the caller may give up on a call without cancelling it: the endings in a
    reply that took more seconds than that are told again in the next.
    """

    def __init__(
        self,
        session: str | None = None,
        *,
        cwd: str | os.PathLike[str] | None = None,
        login: bool = False,
        reply_timeout: float | None = None,
        **address: Unpack[Address],
    ) -> None:
        home = os.fspath(address.get("home") or "")
        endpoint = Endpoint(home, address.get("url"), address.get("token"))
        self._engine = EngineSession(endpoint, session, os.fspath(cwd or ""), login)
        self._tracker = ReplyTracker(self._engine, reply_timeout)
        actions = Actions(self._engine, self._tracker)
        self._actions: dict[
            str, tuple[type[Arguments], Callable[[Any, Draft], Awaitable[None]]]
        ] = {
            "run": (arguments.Run, actions.run),
            "await": (arguments.Await, actions.await_),
            "output": (arguments.Output, actions.output),
            "send": (arguments.Send, actions.send),
            "cancel": (arguments.Cancel, actions.cancel),
            "workers": (arguments.Workers, actions.workers),
        }
        self._tools = {
            name: Tool(name, *schemas.describe(kind), name in ("await", "output", "workers"), self)
            for name, (kind, _) in self._actions.items()
        }

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def tools(self) -> list[Tool]:
        """`run`, `await`, `output`, `send`, `cancel` and `workers`."""
        return list(self._tools.values())

    @property
    def instructions(self) -> str:
        """A few sentences for the model's system prompt."""
        start = self._engine.start
        return _INSTRUCTIONS + (f" The shell starts in {quoted(start, 500)}." if start else "")

    async def call(
        self, name: str, arguments: Mapping[str, Any], *, key: str | None = None
    ) -> Reply:
        """Call a tool by name. A wrong call, or an engine that is away, gives a failed reply.

        Cancelling the call stops no command, and uses up no output or notice. A `run` that is
        repeated with the same `key` in the same session reports the first one's command.
        """
        with self._tracker.drafting(key) as draft:
            try:
                await self._carry_out(name, arguments, draft)
            except (BadCall, Refusal, Unreachable) as error:
                cause = reason(error) if isinstance(error, Refusal) else str(error)
                draft.text, draft.failed = f"{clip(name, 40)}: {clip(cause, 2000)}", True
                return await self._tracker.deliver(draft, ask=not isinstance(error, Unreachable))
            return await self._tracker.deliver(draft)

    def notices(self, *, until_idle: bool = False) -> AsyncIterator[Notice]:
        """A notice for each command that ends while no call is waiting for it.

        Each is given once: here, or else at the end of the next reply. The iterator ends when the
        toolbox is closed or, with `until_idle`, once only servers and REPLs are left.
        """
        return self._tracker.notices(until_idle)

    async def close(self) -> None:
        """End a fresh session and its commands. A named session stays as it is."""
        await self._tracker.close()
        await self._engine.close()

    async def _carry_out(self, name: str, arguments: Mapping[str, Any], draft: Draft) -> None:
        if name not in self._tools:
            raise BadCall(f"there is no such tool; the tools are {', '.join(self._tools)}")
        kind, action = self._actions[name]
        given = schemas.parse(kind, self._tools[name].schema, arguments)
        await action(given, draft)
        if isinstance(given, Waiting) and given.timeout > LONGEST_WAIT:
            draft.text += f"\n\n{_IN_SECONDS}"
