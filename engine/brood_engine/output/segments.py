"""The files that hold workers' output, by worker id. `brood_keeper.spool` writes them."""

import contextlib
import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

from brood_engine.core.streams import Stored, StreamName
from brood_keeper.contract import OUTPUT, segment_path


class Segments:
    def __init__(self, home: str) -> None:
        self.root = os.path.join(home, OUTPUT)
        os.makedirs(self.root, 0o700, exist_ok=True)
        self._spare = [os.open(os.devnull, os.O_RDONLY)]
        """A descriptor to give up, so that a claimed result can be read even with none left."""
        self._deleter = ThreadPoolExecutor(1)
        self._deleter.submit(int)  # its thread starts now, while threads can still be had

    def folder(self, worker: int) -> str:
        return f"{self.root}/{worker}"

    def read(
        self, worker: int, stream: StreamName, stored: Stored, offset: int, limit: int
    ) -> tuple[int, bytes]:
        """The first stored bytes at or after `offset`, up to the next gap, and where they start."""
        parts = [stored.inline[offset : offset + limit]]
        position = offset + len(parts[0])
        for start, length in stored.segments:
            if start + length <= position:
                continue
            if position == offset:
                offset = position = max(position, start)
            if start > position or position - offset >= limit:
                break
            wanted = min(start + length, offset + limit) - position
            parts.append(self._read_segment(worker, stream, start, position - start, wanted))
            position += len(parts[-1])
        else:
            if position == offset and limit:
                offset = max(offset, stored.size)
        return offset, b"".join(filter(None, parts))

    def salvage(self, worker: int, stream: StreamName, known: Stored) -> Stored:
        """`known`, with what a lost keeper wrote after its last report."""
        found = []
        with contextlib.suppress(OSError), os.scandir(self.folder(worker)) as entries:
            for entry in entries:
                name, _, start = entry.name.partition(".")
                if name == stream and start.isdecimal():
                    found.append((int(start), entry.stat().st_size))
        size = max([known.size, *(start + length for start, length in found)])
        return Stored(size, known.inline, tuple(sorted(found)))

    def delete(self, workers: list[int]) -> None:
        """Delete these workers' files, on another thread."""
        self._deleter.submit(self._delete, workers)

    def _delete(self, workers: list[int]) -> None:
        for worker in workers:
            shutil.rmtree(self.folder(worker), ignore_errors=True)

    def _read_segment(self, worker: int, stream: str, start: int, at: int, count: int) -> bytes:
        try:
            file = os.open(segment_path(self.folder(worker), stream, start), os.O_RDONLY)
            try:
                return os.pread(file, count, at)
            finally:
                os.close(file)
        except FileNotFoundError:  # the keeper has dropped it since its last report
            return b""
        except OSError as error:
            if error.errno != errno.EMFILE or not self._spare:
                raise
        os.close(self._spare.pop())
        try:
            return self._read_segment(worker, stream, start, at, count)
        finally:
            with contextlib.suppress(OSError):  # the limit itself was lowered
                self._spare.append(os.open(os.devnull, os.O_RDONLY))
