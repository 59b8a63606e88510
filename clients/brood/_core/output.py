"""A worker's raw output: reading it across restarts of the engine, and replaying a result's."""

from __future__ import annotations

from brood._core.refusal import Json, Refused, result_of
from brood._core.retry import PATIENCE, retrying
from brood._core.transport import Transport, read_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from brood._core.transport import Response

    Write = Callable[[bytes], object]

STREAMS = ("stdout", "stderr")

_INLINE = 1 << 16

REPLAY_VIEW = {"encoding": "base64", "limit": _INLINE}
"""How to ask for a result that will be replayed. Longer output is cheaper raw than in base64."""


class OutputReader:
    """One stream from `offset` up to `size`, or with no `size` until the worker has settled.

    `offset` is where the next read begins. `missing` counts the bytes that are no longer stored.

    Each attempt of a worker with retries has streams of its own, and `attempt` is the id of the one
    being read. With no `size`, its end is followed by the next attempt's stream, from offset 0.
    """

    def __init__(
        self,
        transport: Transport,
        worker: int,
        stream: str,
        offset: int = 0,
        size: int | None = None,
    ) -> None:
        self._transport, self._worker, self._stream = transport, worker, stream
        self.offset, self.size, self.missing = offset, size, 0
        self.attempt: int | None = None
        self._response: Response | None = None
        self._asked = offset

    async def read(self) -> bytes:
        """The next bytes, which end at `offset`; nothing at the end. Raises Refused."""
        return await retrying(self._transport, self._read)

    async def copy(self, write: Write) -> int:
        """Pass all the rest to `write`, and give the count of missing bytes."""
        try:
            while data := await self.read():
                await self._transport.run_blocking(write, data)
        except Refused as refusal:
            gone = refusal.kind in ("expired", "unknown_worker")
            if self.size is None or not (gone or self.offset >= self.size):
                raise
        finally:
            await self.close()
        return self.missing + max((self.size or 0) - self.offset, 0)

    async def release(self, size: int) -> None:
        """Tell the engine that all `size` bytes were read before the result was claimed.

        Until a claimer has fetched a long stream's end, the engine deletes other output first.
        """
        if size > _INLINE:
            try:
                await read_all(await self._get(self._worker, size, follow=False))
            except (Refused, OSError):
                return  # the protection also ends by itself, in time

    async def close(self) -> None:
        response, self._response = self._response, None
        if response is not None:
            await response.close()

    async def _read(self) -> bytes:
        while self.size is None or self.offset < self.size:
            try:
                data = await (self._response or await self._open()).read()
            except BaseException:
                await self.close()
                raise
            if data:
                data = data if self.size is None else data[: max(self.size - self.offset, 0)]
                self.offset += len(data)
                return data
            await self.close()
            # A response also ends at a gap, so ask again until one is empty.
            if self.offset == self._asked and not await self._next_attempt():
                break
        return b""

    async def _open(self) -> Response:
        response = await self._get(self.attempt or self._worker, self.offset, self.size is None)
        self.attempt = _attempt_of(response)
        start = int(response.headers.get("brood-offset", self.offset))
        start = start if self.size is None else min(start, self.size)
        self._asked = self.offset if self.offset >= 0 else start
        self.missing += max(start - self._asked, 0)
        self._response, self.offset = response, start
        return response

    async def _next_attempt(self) -> bool:
        """Move on to the next attempt. False if there will be none."""
        if self.size is not None or self.attempt is None or self.attempt == self._worker:
            return False
        response = await self._get(self._worker, 0, follow=True)  # waits out the pause before one
        await response.close()
        if _attempt_of(response) in (None, self.attempt):
            return False
        request = self._transport.encode_request("attempts", {"id": self._worker})
        rows = result_of(await self._transport.exchange(*request, PATIENCE), "attempts")
        self.attempt, self.offset = min(row["id"] for row in rows if row["id"] > self.attempt), 0
        return True

    async def _get(self, worker: int, offset: int, follow: bool) -> Response:
        path = f"/workers/{worker}/{self._stream}?offset={offset}&follow={follow:d}"
        response = await self._transport.request(path, None, None if follow else PATIENCE)
        if response.status != 200:
            raise await self._transport.error_in(response)
        return response


def _attempt_of(response: Response) -> int | None:
    return int(response.headers.get("brood-attempt", 0)) or None


def name_processes(found: list[Json] | None) -> str:
    return ", ".join(f"{process['pid']} ({process['command']})" for process in found or ())


def cut_off_warning(result: Json) -> str | None:
    """What a replay must add if the result's output may be incomplete."""
    if not (stopped := name_processes(result.get("cut_off"))):
        return None
    return (
        f"the output of worker {result['id']} may lack its last lines: a command had failed, "
        f"and what still held its streams was stopped: {stopped}"
    )


async def replay(transport: Transport, result: Json, stream: str, write: Write) -> int:
    """Write a whole stream of a result in REPLAY_VIEW, and give the count of missing bytes."""
    output = result[stream]
    if output["omitted"] or output.get("dropped"):
        return await OutputReader(transport, result["id"], stream, 0, output["size"]).copy(write)
    if output["size"]:
        from binascii import a2b_base64

        write(a2b_base64(output["data"]) + a2b_base64(output["tail"]))
    return 0
