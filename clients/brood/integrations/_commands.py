"""Running an adapter's commands on the engine, from blocking code or from asyncio."""

import functools
import hashlib
import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Self, cast

from brood._api import bodies, options
from brood._api.channel import Channel
from brood._api.options import Address
from brood._api.session import TransportClass
from brood._core import caller
from brood._core.cleanup import cancel_all
from brood._core.transport import run_sync
from brood._transport.asynchronous import AsyncTransport
from brood._transport.blocking import BlockingTransport
from brood.endpoint import Endpoint
from brood.errors import Claimed, Conflict, OwnerClosed, UnknownSession, WorkerFailed
from brood.integrations import _sessions
from brood_protocol.data import STREAMS, Done, Output, Result

LINGER = 2.0
"""The most seconds for which a background process that goes on writing delays a result."""

NO_POOL = {"pool": None}
"""For an adapter's own brief commands, which should not wait behind a build."""

_TITLE_LENGTH = 80
_LONGEST_TIME = 1e9  # that the engine takes
_ALWAYS_INHERITED = (b"PATH", b"HOME", b"LANG", b"LC_ALL", b"LC_CTYPE")
_NEVER_INHERITED = (b"ANTHROPIC_", b"OPENAI_")  # `env` would print the keys into the transcript


class Options(Address, total=False):
    session: str | None
    """A session that outlives this process. Default: one that ends with it."""
    env: Mapping[str, str] | None
    """Variables for every command."""
    inherit_env: bool
    """Pass on this process's environment, and not only PATH, HOME and the locale."""
    pool: str | None
    """Each command waits for a place in this pool. The wait does not count towards its timeout."""
    memory: int | None
    """Bytes that each command's whole tree may use."""


class ToolCall:
    """Gives the commands of one tool call the same keys each time that the call is run."""

    def __init__(self, id: str) -> None:
        self._id, self._runs = id, Counter[bytes]()

    def next_key(self, command: str | Sequence[str]) -> str:
        digest = hashlib.blake2b(repr((self._id, command)).encode(), digest_size=16).digest()
        self._runs[digest] += 1
        return f"{digest.hex()}-{self._runs[digest]}"


class Settings:
    """Where and how one adapter's commands run. Making one does no I/O."""

    def __init__(self, adapter: str, cwd: str | os.PathLike[str], given: Options) -> None:
        params = options.encode(adapter, given, Options)
        home = params.get("home")
        self.endpoint = Endpoint(home and os.fspath(home), params.get("url"), params.get("token"))
        self.cwd = os.path.expanduser(cwd)
        if not os.path.isabs(self.cwd):  # `abspath` would take `link/..` for `.`
            self.cwd = os.path.join(os.getcwd(), self.cwd).removesuffix("/.") or "/"
        self.env = dict(given.get("env") or {})
        self.limits = {name: params.get(name) for name in ("pool", "memory")}
        self.named: str | None = params.get("session")
        self.tag = adapter if self.named else f"{adapter}-{os.urandom(5).hex()}"
        """Marks its workers. In a named session it is the same for a resumed run."""
        self._inherit_env = params.get("inherit_env", False)

    @property
    def session(self) -> str:
        return self.named or _sessions.own_session()

    def env_params(
        self, cwd: str | None = None, env: Mapping[str, str] | None = None
    ) -> dict[str, Any]:
        """The `cwd` and `env` of a command."""
        given = {"cwd": cwd or self.cwd, "env": {**self.env, **(env or {})} or None}
        return options.encode("run", given, options.ProcessOptions)

    @functools.cached_property
    def caller(self) -> dict[str, Any] | None:
        """What commands inherit. It is no part of a key, so a resumed run's may differ.

        Nothing of this process's goes to another machine: there, they inherit from the engine.
        """
        if self.endpoint.url:
            return None
        environ = b"\0".join(
            name + b"=" + value
            for name, value in os.environb.items()
            if name in _ALWAYS_INHERITED
            or (self._inherit_env and not name.upper().startswith(_NEVER_INHERITED))
        )
        return caller.describe(self.endpoint, self.cwd, environ)


class Commands:
    """An adapter's calls to the engine. On the blocking transport, none of them suspends."""

    def __init__(self, settings: Settings, connect: TransportClass) -> None:
        self.settings, self._connect, self.used = settings, connect, False

    def channel(self) -> Channel:
        return _sessions.channel_to(self._connect, self.settings.endpoint, self.settings.session)

    async def call(self, method: str, /, **params: Any) -> Any:
        """Opens the session if need be. An interruption cancels what the call has started."""
        channel, self.used = self.channel(), True
        try:
            await _sessions.prepare(channel)
            try:
                return await channel.call(method, dict(params), undo=True)
            except (UnknownSession, OwnerClosed):
                await _sessions.open_session(channel)
            return await channel.call(method, params, undo=True)
        except Conflict as error:
            # The call is not repeated: the engine that was replaced may have run it.
            if "journal" in error.data:
                _sessions.forget(channel)
            raise

    def describe(
        self,
        command: str | Sequence[str],
        timeout: float | None,
        call: ToolCall | None = None,
        title: str | None = None,
    ) -> dict[str, Any]:
        """The parameters that start `command`, except for its `env_params`."""
        settings = self.settings
        words = title or (command if isinstance(command, str) else " ".join(command))
        line = " ".join(words[: 10 * _TITLE_LENGTH].split()).encode(errors="replace").decode()
        return {
            "body": bodies.encode(command)[0],
            "title": line[:_TITLE_LENGTH] or "(blank)",
            "meta": {"adapter": settings.tag},
            "time_limit": timeout and min(timeout, _LONGEST_TIME),
            "linger": LINGER,
            "caller": settings.caller,
            **settings.limits,
            # Only a named session is still there for a resumed run.
            **({"key": call.next_key(command)} if call and settings.named else {}),
        }

    async def run(self, *, limit: int, encoding: str = "text", **params: Any) -> Result:
        """The result, also of a command that failed."""
        try:
            return cast(Result, await self.call("run", limit=limit, encoding=encoding, **params))
        except WorkerFailed as failure:
            return cast(Result, failure.data["result"])
        except Claimed as claimed:  # by a cancel, such as that of a run which is now resumed
            row = await self.call("worker", id=claimed.data["id"])
        if not isinstance(row.state, Done):
            row = await self.call("cancel", id=row.id)  # this only waits for its end
        stdout, stderr = [await self._read(row.id, name, limit, encoding) for name in STREAMS]
        return Result(row.id, row.title, row.elapsed, stdout, stderr, row.state.outcome, row.waited)

    async def _read(self, worker: int, stream: str, limit: int, encoding: str) -> Output:
        """The start and the end of a stream, as a result has them."""
        read = functools.partial(self.call, "read", id=worker, stream=stream, encoding=encoding)
        head = await read(limit=limit // 2)
        start = max(head.next, head.size - limit // 2)
        tail = await read(offset=start, limit=limit // 2)
        return Output(head.data, head.size, start - head.next + head.dropped, tail.data)

    async def cancel_all(self) -> None:
        """Stop this adapter's commands, and what they left running."""
        meta = {"adapter": self.settings.tag}
        own = [{"id": row.id} for row in await self.call("workers") if row.meta == meta]
        await cancel_all(self.channel().client, own)


class Adapter:
    """What all adapters have: the name of their session, `close`, and `with` or `async with`."""

    def __init__(self, name: str, cwd: str | os.PathLike[str], given: Options) -> None:
        self._settings = Settings(name, cwd, given)
        self._blocking = Commands(self._settings, BlockingTransport)
        self._async = Commands(self._settings, AsyncTransport)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._settings.cwd!r})"

    @property
    def session(self) -> str:
        """The session in which its commands run."""
        return self._settings.session

    def close(self) -> None:
        """Stop what its commands left running, unless it has a named session."""
        run_sync(self._close(self._blocking))

    async def aclose(self) -> None:
        """The same as `close`."""
        await self._close(self._async)

    async def _close(self, commands: Commands) -> None:
        if (self._blocking.used or self._async.used) and not self._settings.named:
            await self._clean_up(commands)
        await commands.channel().transport.close()

    async def _clean_up(self, commands: Commands) -> None:
        await commands.cancel_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def check_timeout(timeout: float | None) -> float | None:
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise ValueError(f"timeout is {timeout!r}; give a positive number of seconds, or None")
    return timeout


def check_max_output(most: int) -> int:
    if not isinstance(most, int) or most <= 0:
        raise ValueError(f"max_output is {most!r}; give a positive whole number")
    return most
