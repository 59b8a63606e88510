"""Reading workers' streams, with the parts that they have joined from their children."""

import contextlib
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator

from brood_engine.core.streams import Layout, Part, Source, Stored, StreamName
from brood_engine.core.worker import Worker
from brood_engine.output.segments import Segments
from brood_keeper.spool import Spool

FETCH_TIME = 600.0
"""How long claimed output is safe from deletion, after its claimer last fetched some of it."""

_TAIL = 1024
_NO_LIMIT = 1 << 62


class Outputs:
    def __init__(
        self, segments: Segments, parts: Callable[[int, StreamName, int], Iterable[Part]]
    ) -> None:
        """`parts` gives the parts of a worker's stream, from the one that holds an offset."""
        self.segments, self._parts = segments, parts
        self._readers: dict[int, int] = {}
        self._deleted_while_read: set[int] = set()
        self._unfetched: OrderedDict[int, tuple[float, set[tuple[int, str]]]] = OrderedDict()

    def read(self, source: Source, offset: int, limit: int) -> tuple[int, bytes]:
        """The first stored bytes at or after `offset`, up to the next gap, and where they start."""
        layout = source.layout
        if not layout.joined:
            return self.segments.read(source.worker, source.stream, layout.own, offset, limit)
        chunks: list[bytes] = []
        position = offset
        for start, end, content, skipped in self._pieces(source, offset) if limit else ():
            wanted, at = (
                min(limit - (position - offset), end - position),
                position - start + skipped,
            )
            if isinstance(content, bytes):
                found, data = at, content[at : at + wanted]
            else:
                found, data = self.read(content, at, wanted)
            if found > at and chunks:
                break
            if found > at:
                offset = position = min(position + found - at, end)
            if data := data[: end - position]:
                chunks.append(data)
                position += len(data)
            if position < end or position - offset == limit:
                break
        return offset, b"".join(chunks)

    def _pieces(
        self, source: Source, offset: int
    ) -> Iterator[tuple[int, int, bytes | Source, int]]:
        """The stream's pieces from `offset` on: start, end, content, and offset in that content."""
        layout = source.layout
        own, joined_end = (
            Source(source.worker, source.stream, Layout(layout.own)),
            layout.at + layout.joined,
        )
        if offset < layout.at:
            yield 0, layout.at, own, 0
        recent = joined_end - len(layout.recent)
        if offset < recent:
            for part in self._parts(source.worker, source.stream, max(0, offset - layout.at)):
                content, start = part.content, layout.at + part.start
                end = start + (len(content) if isinstance(content, bytes) else content.layout.size)
                if start >= recent:  # it was joined after `source` was taken
                    break
                if end > offset:
                    yield start, end, content, 0
        if offset < joined_end and layout.recent:
            yield recent, joined_end, layout.recent, 0
        if max(offset, joined_end) < layout.size:
            yield joined_end, layout.size, own, layout.at

    def read_end(self, source: Source, limit: int, after: int = 0) -> bytes:
        """Up to `limit` bytes that run without a gap to the stream's end, none before `after`."""
        size = source.layout.size
        offset = max(after, size - limit)
        while offset < size:
            start, data = self.read(source, offset, size - offset)
            if start + len(data) == size:
                return data
            offset = max(start + len(data), offset + 1) if data or start > offset else size
        return b""

    def end_of_run(self, source: Source, offset: int) -> int:
        """Where the bytes that are stored from `offset` on reach a gap, or the end."""
        layout = source.layout
        if not layout.dropped:
            return max(offset, layout.size)
        if not layout.joined:
            for start, length in ((0, len(layout.own.inline)), *layout.own.segments):
                if start <= offset:
                    offset = max(offset, start + length)
            return offset
        for start, end, content, skipped in self._pieces(source, offset):
            if isinstance(content, Source):
                reached = self.end_of_run(content, offset - start + skipped) + start - skipped
                if reached < end:
                    return reached
            offset = end
        return offset

    def tail(self, worker: Worker) -> str:
        """The last 1 KiB of what `await` would replay."""
        try:
            errors = self.read_end(worker.source("stderr"), _TAIL)
            data = self.read_end(worker.source("stdout"), _TAIL - len(errors)) + errors
        except OSError:
            return ""
        return whole_start(data).decode(errors="replace")

    def store_value(self, worker: int, value: bytes) -> Stored:
        """Store a value like a keeper's stream. A repeat after a crash writes the same file."""
        spool = Spool(self.segments.folder(worker), "value", _NO_LIMIT)
        spool.append(value)
        spool.close()
        return Stored(spool.size, spool.inline, tuple(spool.segments))

    # Keeping output from being deleted too soon.

    @contextlib.contextmanager
    def reading(self, workers: list[int]) -> Iterator[None]:
        """These workers' output is not deleted inside this `with`."""
        for worker in workers:
            self._readers[worker] = self._readers.get(worker, 0) + 1
        try:
            yield
        finally:
            for worker in workers:
                if others := self._readers.pop(worker) - 1:
                    self._readers[worker] = others
                elif worker in self._deleted_while_read:
                    self._deleted_while_read.remove(worker)
                    self.segments.delete([worker])

    def is_being_read(self, worker: int) -> bool:
        return worker in self._readers

    def expect_fetch(self, holder: int, streams: set[tuple[int, str]]) -> None:
        """A claimer was shown only part of these streams, whose files are counted as `holder`'s."""
        now = time.monotonic()
        self._unfetched[holder] = now, streams
        self._unfetched.move_to_end(holder)
        while next(iter(self._unfetched.values()))[0] < now - FETCH_TIME:
            self._unfetched.popitem(last=False)

    def note_fetch(self, holder: int, source: Source, reached: int) -> None:
        if unfetched := self._unfetched.get(holder):
            if reached >= source.layout.size:
                unfetched[1].discard((source.worker, source.stream))
            self.expect_fetch(holder, unfetched[1])

    def last_fetch(self, holder: int) -> tuple[float, bool] | None:
        """Seconds since the last fetch, and whether more is expected. None if none ever was."""
        unfetched = self._unfetched.get(holder)
        return unfetched and (time.monotonic() - unfetched[0], bool(unfetched[1]))

    def delete(self, workers: list[int]) -> None:
        self._deleted_while_read.update(filter(self.is_being_read, workers))
        self.segments.delete([worker for worker in workers if not self.is_being_read(worker)])


def whole_start(data: bytes) -> bytes:
    """`data` without the end of a UTF-8 character that began before it."""
    skip = 0
    while skip < min(3, len(data)) and data[skip] & 0xC0 == 0x80:
        skip += 1
    return data[skip:]
