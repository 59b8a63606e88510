"""Workers' output on disk: reading it, joining it, counting it and deleting it.

A worker's files are in `output/ID/`, and are written as `keeper.spool` describes.
"""

import contextlib

from msgspec import Struct

from brood_engine.core.model import Limits, Node, Stored
from brood_engine.output.segments import Segments
from brood_keeper.contract import segment_path
from brood_keeper.spool import BULK, Spool
from brood_protocol.data import STREAMS, Stream

_TAIL = 1024
_BLOCK = 4096
_NO_LIMIT = 1 << 62


class Outputs:
    def __init__(self, home: str, limits: Limits) -> None:
        self.segments = Segments(home)
        self.root, self.folder = self.segments.root, self.segments.folder
        self._limits = limits
        self.used = 0
        self._readers: dict[int, int] = {}
        self._doomed: set[int] = set()

    def is_full(self) -> bool:
        return self.used >= self._limits.max_output

    def read(self, node: Node, stream: Stream, offset: int, limit: int) -> tuple[int, bytes]:
        """The first stored bytes at or after `offset`, up to the next gap, and where they start."""
        return self.segments.read(node.id, stream, node.stored(stream), offset, limit)

    def read_end(self, node: Node, stream: Stream, limit: int, after: int = 0) -> bytes:
        """Up to `limit` bytes that run without a gap to the stream's end, none before `after`."""
        size = node.stored(stream).size
        offset = max(after, size - limit)
        while offset < size:
            start, data = self.read(node, stream, offset, size - offset)
            offset = start + len(data)
            if offset == size:
                return data
        return b""

    def end_of_run(self, node: Node, stream: Stream, offset: int) -> int:
        """Where the bytes that are stored from `offset` on reach a gap, or the end."""
        stored = node.stored(stream)
        for start, length in ((0, len(stored.inline)), *stored.segments):
            if start <= offset:
                offset = max(offset, start + length)
        return offset

    def tail(self, node: Node) -> str:
        """The last 1 KiB of what `await` would replay."""
        try:
            errors = self.read_end(node, "stderr", _TAIL)
            data = self.read_end(node, "stdout", _TAIL - len(errors)) + errors
        except OSError:
            return ""
        return whole_start(data).decode(errors="replace")

    def update(self, node: Node, stdout: Stored, stderr: Stored) -> None:
        node.stdout, node.stderr = stdout, stderr
        if stdout.segments or stderr.segments or node.disk:
            lengths = [length for _, length in stdout.segments + stderr.segments]
            disk = sum(length + -length % _BLOCK for length in lengths)
            self.used, node.disk = self.used + disk - node.disk, disk

    def join(self, owner: Node, child: Node) -> None:
        """Doing this again after a crash writes the same bytes to the same places."""
        if not (child.stdout.size or child.stderr.size):
            return
        spools = {stream: self._resume(owner, stream) for stream in STREAMS}
        for stream in STREAMS:
            merged = owner.plan is not None and owner.plan.merge
            self._append(spools["stdout" if merged else stream], child, stream)
        for spool in spools.values():
            spool.close()
        self.update(owner, *(Stored(s.size, s.inline, tuple(s.segments)) for s in spools.values()))

    def salvage(self, node: Node) -> None:
        """Find what a lost keeper wrote after its last report."""
        self.update(node, *(self.segments.salvage(node.id, s, node.stored(s)) for s in STREAMS))

    def reading(self, workers: list[int]) -> "_Reading":
        """Their output is not deleted inside this `with`."""
        for worker in workers:
            self._readers[worker] = self._readers.get(worker, 0) + 1
        return _Reading(self, workers)

    def stop_reading(self, workers: list[int]) -> None:
        for worker in workers:
            if others := self._readers.pop(worker) - 1:
                self._readers[worker] = others
            elif worker in self._doomed:
                self._doomed.remove(worker)
                self.delete([worker])

    def is_being_read(self, worker: int) -> bool:
        return worker in self._readers

    def give_up(self, nodes: list[Node]) -> list[int]:
        """Stop counting their files. Gives those that have any, which the caller must `delete`."""
        with_files = []
        for node in nodes:
            if node.disk:
                self.used, node.disk = self.used - node.disk, 0
                with_files.append(node.id)
        return with_files

    def delete(self, workers: list[int]) -> None:
        for worker in workers:
            if worker in self._readers:
                self._doomed.add(worker)
            else:
                self.segments.delete(worker)

    def _resume(self, owner: Node, stream: Stream) -> Spool:
        spool, stored = Spool(self.folder(owner.id), stream, _NO_LIMIT), owner.stored(stream)
        spool.size, spool.inline, spool.segments = stored.size, stored.inline, [*stored.segments]
        return spool

    def _append(self, spool: Spool, child: Node, stream: Stream) -> None:
        """Small output is copied and large files are linked. What cannot be had becomes a gap."""
        base, stored = spool.size, child.stored(stream)
        for start, length in ((0, len(stored.inline)), *stored.segments):
            with contextlib.suppress(OSError):
                if length > BULK // 4:
                    spool.spill()
                    path = segment_path(self.folder(child.id), stream, start)
                    spool.adopt(path, base + start, length)
                    spool.size = base + start + length
                elif (skip := spool.size - base - start) < length:
                    wanted = start + max(skip, 0)
                    found, data = self.read(child, stream, wanted, start + length - wanted)
                    if found == wanted:
                        spool.size = base + wanted
                        spool.append(data)
        spool.size = base + stored.size


class _Reading(Struct, gc=False):
    outputs: Outputs
    workers: list[int]

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.outputs.stop_reading(self.workers)


def whole_start(data: bytes) -> bytes:
    """Without the end of a UTF-8 character that began before it."""
    skip = 0
    while skip < min(3, len(data)) and data[skip] & 0xC0 == 0x80:
        skip += 1
    return data[skip:]
