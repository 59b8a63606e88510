"""A worker, seen from its client."""

import signal as signals
from collections.abc import AsyncGenerator, Generator, Iterable
from typing import Any, Generic, Literal, NoReturn, TypeAlias, cast

from brood._api import delivery
from brood._api.bodies import Body, Par, T_co
from brood._api.channel import Channel, Identified
from brood._api.restore import AsEach, Restore
from brood._core.output import OutputReader
from brood._result import Piece, Result
from brood.errors import translated
from brood_protocol import data
from brood_protocol.data import Written

Encoding: TypeAlias = Literal["text", "base64", "clean"]


class AnyHandle(Identified, Generic[T_co]):
    """What the handles of `brood` and `brood.aio` share. Two are equal if their worker is."""

    _restore: Restore

    def __repr__(self) -> str:
        return f"<brood handle of worker {self.id}>"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, AnyHandle):
            return NotImplemented
        return self._identity() == other._identity()

    def _identity(self) -> object:
        channel = self._channel
        return self.id, channel.scope, channel.transport.endpoint.journal

    def __hash__(self) -> int:
        return hash(self.id)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a handle stays in its process; pass handle.id to brood.current().worker")


class Handle(AnyHandle[T_co]):
    """A worker whose value is a `T`. `await handle` is `await handle.wait()`."""

    def __init__(self, channel: Channel, id: int, restore: Restore) -> None:
        self._channel, self.id, self._restore = channel, id, restore

    def __await__(self) -> Generator[Any, None, T_co]:
        return self.wait().__await__()

    async def wait(
        self,
        timeout: float | None = None,
        *,
        keep: bool = False,
        key: str | None = None,
        by: str | None = None,
    ) -> T_co:
        """Claim the result, write its stdout and stderr to ours, and return its value.

        Raises WorkerFailed, Claimed or Timeout. A timeout or an interruption claims nothing and
        stops nothing. With `keep`, the result stays claimable. A later wait with the same `key`,
        from another process too, gets the result again. `by` says who is acting from outside the
        session: nothing is claimed, and the session still hears that the worker has ended.
        """
        return (await self._claim(timeout, keep, key, by)).value

    async def capture(
        self,
        timeout: float | None = None,
        *,
        keep: bool = False,
        check: bool = True,
        key: str | None = None,
        by: str | None = None,
    ) -> Result[T_co]:
        """Like `wait`, but return the bytes. With `check=False`, a failure is returned too."""
        return await self._claim(timeout, keep, key, by, capture=True, check=check)

    async def stream(
        self, stream: data.Stream = "stdout", offset: int = 0
    ) -> AsyncGenerator[Piece, None]:
        """Its output as it comes, from `offset` (negative: from the end) until it has settled.

        No byte is skipped or repeated, across restarts of the engine too. Claims nothing.
        """
        if stream not in data.STREAMS or type(offset) is not int:
            raise ValueError('stream takes "stdout" or "stderr", and then an offset in bytes')
        await self.row()  # the route for raw output does not check the session
        reader, counted = OutputReader(self._channel.transport, self.id, stream, offset), 0
        try:
            with translated():
                while piece := await reader.read():
                    start = reader.offset - len(piece)
                    yield Piece(start, piece, reader.missing - counted, reader.attempt)
                    counted = reader.missing
        finally:
            await reader.close()

    async def poll(self, *, limit: int | None = None, encoding: Encoding = "text") -> data.Sample:
        """The output so far and, once it has settled, the outcome. Claims nothing."""
        return cast(data.Sample, await self._call("poll", limit=limit, encoding=encoding))

    async def is_done(self) -> bool:
        """Whether it has settled. Claims nothing."""
        return cast(bool, await self._call("is_done"))

    async def row(self) -> data.WorkerRow:
        """Its title, state, owner and times."""
        return cast(data.WorkerRow, await self._call("worker"))

    async def attempts(self) -> list[data.WorkerRow]:
        """With `retries`, the rows of its last 100 attempts. Each has output of its own."""
        return cast(list[data.WorkerRow], await self._call("attempts"))

    async def cancel(
        self, *, keep: bool = False, wait: bool | None = None, by: str | None = None
    ) -> data.WorkerRow:
        """Stop it and all that is under it, and claim its result. Returns once all is dead.

        With `keep`, ask it to stop and return at once: `wait` then gives its partial result.
        `by` is as in `wait`.
        """
        return cast(data.WorkerRow, await self._call("cancel", keep=keep, wait=wait, by=by))

    async def discard(self) -> data.WorkerRow:
        """Say that nobody wants its result. It runs on until its owner ends."""
        return cast(data.WorkerRow, await self._call("discard"))

    async def read(
        self,
        stream: data.Stream = "stdout",
        *,
        offset: int = 0,
        timeout: float = 0,
        limit: int | None = None,
        encoding: Encoding = "text",
    ) -> data.Chunk:
        """Part of a stream, from `offset` (negative: from the end), also after the claim.

        Waits up to `timeout` for something to read. Go on from the chunk's `next`.
        """
        view = {"limit": limit, "encoding": encoding}
        chunk = await self._call("read", stream=stream, offset=offset, timeout=timeout, **view)
        return cast(data.Chunk, chunk)

    async def write(
        self, data: str | bytes = "", *, keys: Iterable[str] | str = (), close: bool = False
    ) -> Written:
        """Send input to a worker that has `stdin=True` or a `pty`; with `close`, then end it.

        On a terminal, `keys` such as `"Enter"`, `"Up"` and `"C-c"` are pressed after `data`.
        """
        pressed = [keys] if isinstance(keys, str) else list(keys) or None
        encoding = "text" if isinstance(data, str) else "base64"
        written = await self._call("write", data=data, encoding=encoding, keys=pressed, close=close)
        return cast(Written, written)

    async def screen(self) -> data.Screen:
        """What its terminal shows now: the lines, and where the cursor is."""
        return cast(data.Screen, await self._call("screen"))

    async def resize(self, rows: int, cols: int) -> None:
        """Change the size of its terminal."""
        await self._call("resize", rows=rows, cols=cols)

    async def signal(self, signal: str | int) -> None:
        """Send `signal.SIGINT`, `"SIGINT"` or the like to its foreground process group."""
        name = signal if isinstance(signal, str) else signals.Signals(signal).name
        await self._call("signal", signal=name)

    async def wait_for(
        self,
        pattern: str | None = None,
        *,
        port: int | None = None,
        http: str | None = None,
        idle: float | None = None,
        fail_on: str | None = None,
        offset: int | None = None,
        timeout: float | None = None,
    ) -> data.Match:
        """Wait for a regex in its output, for it to listen on `port`, or for `idle` silent seconds.

        Port 0 is any port. `http` is a path that must answer 2xx or 3xx on a port of this worker.
        With `offset`, only stdout is searched, from there. Raises Conflict if it ends first, or
        prints what the regex `fail_on` matches.
        """
        condition = {"pattern": pattern, "port": port, "http": http, "idle": idle}
        bounds = {"fail_on": fail_on, "offset": offset, "timeout": timeout}
        return cast(data.Match, await self._call("wait_for", **condition, **bounds))

    async def add(
        self,
        bodies: Iterable[Body[Any]] = (),
        *,
        titles: Iterable[str] | None = None,
        close: bool = False,
    ) -> None:
        """Give more bodies to a `brood.Par(..., open=True)`. With `close`, they are its last."""
        more, restore = Par(bodies, titles=titles).encode(self._channel.preload)
        await self._call(
            "par.add", bodies=more.bodies, shared=more.shared, titles=more.titles, close=close
        )
        if isinstance(self._restore, AsEach):
            self._restore.restores += restore.restores

    async def _call(self, method: str, **params: Any) -> Any:
        return await self._channel.call(method, {"id": self.id, **params})

    async def _claim(
        self, timeout: float | None, keep: bool, key: str | None, by: str | None, **how: bool
    ) -> Result[T_co]:
        with self._channel.resumable((self.id, keep, by), key) as key:
            params = {"id": self.id, "timeout": timeout, "keep": keep, "key": key, "by": by}
            [result] = await delivery.claim(self._channel, "await", params, **how)
        return restored(result, self._restore)


def restored(result: Result[Any], restore: Restore) -> Result[Any]:
    if result.ok:
        result.value = restore(result.value)
    return result
