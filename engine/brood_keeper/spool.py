"""Writing one stream: in memory while it is little, then in files named for their offsets.

A stream's state is its size, its first bytes if they are in memory, and its segments as (start,
length). What these do not cover was dropped: by the limit on a stream, or by a full disk.

A little stream is always reported from memory. Its file only guards against the loss of the keeper,
so no reader depends on it, and it can be removed when the stream ends.
"""

from __future__ import annotations

import os
import time

from brood_keeper.contract import StreamState, segment_path

LITTLE = 4096
HEAD = 16 << 20
BULK = 1 << 20

_COPY = 64 << 10
_LARGEST_SEGMENT = 64 << 20
_HEADROOM = 64 << 20  # output leaves this much of the disk (at most a twentieth) to the journal
_FULL_DISK_PAUSE = 0.1


class Spool:
    __slots__ = (
        "_file",
        "_folder",
        "_limit",
        "_little",
        "_resume",
        "_stored",
        "_stream",
        "inline",
        "segments",
        "size",
    )

    def __init__(self, folder: str, stream: str, limit: int) -> None:
        self._folder, self._stream, self._limit = folder, stream, limit
        self._file = -1
        self._stored = 0
        self._resume = 0.0
        self._little = b""
        """All of the stream, while it is no larger than LITTLE."""
        self.size = 0
        self.inline = b""
        self.segments: list[tuple[int, int]] = []

    def state(self) -> StreamState:
        if len(self._little) == self.size:
            return self.size, self._little, []
        return self.size, self.inline, self.segments

    def pull(self, source: int) -> int:
        """Take what a pipe has; 0 at its end. Raises BlockingIOError if it has nothing yet."""
        if self.size > BULK // 16 and time.monotonic() >= self._resume:
            try:
                room = self._make_room(self.size, BULK)
                start = self.segments[-1][0]
                moved = os.splice(
                    source, self._file, room, None, self.size - start, os.SPLICE_F_NONBLOCK
                )
            except BlockingIOError:
                raise
            except OSError:
                pass  # the bytes are still in the pipe, and `append` counts what cannot be stored
            else:
                self.size += moved
                self._grew(moved)
                return moved
        data = os.read(source, 65536)
        self.append(data)
        return len(data)

    def append(self, data: bytes) -> None:
        is_little = len(self._little) == self.size and self.size + len(data) <= LITTLE
        self._little = self._little + data if is_little else b""
        if len(self.inline) == self.size and self.size + len(data) <= LITTLE:
            self.inline += data
        elif data:
            self.spill()
            self._store(self.size, data)
        self.size += len(data)

    def spill(self) -> None:
        """Move what is in memory to disk, if there is room."""
        if 0 < len(self.inline) == self.size and self._store(0, self.inline):
            self.inline = b""

    def adopt(self, path: str, start: int, length: int) -> None:
        """Make another stream's file a segment of this one, without copying it. Raises OSError."""
        self.close()
        target = self._fresh_path(start)
        os.link(path, target)
        self.segments.append((start, length))

    def lower_limit(self, limit: int) -> None:
        """Keep the head and the tail that a stream with this limit has, and drop the rest now."""
        if (limit := max(limit, 2 * LITTLE)) >= self._limit:
            return
        self.close()
        self._limit, old = limit, self.segments
        head = self._head()
        tail = max(head, self.size - (limit - head))
        self.segments = [(s, min(length, head - s)) for s, length in old if s < head]
        self._stored = sum(length for _, length in self.segments)
        for start, length in old:
            # Segments are later dropped whole, so a large one would take most of the tail with it.
            if start >= tail and length <= (limit - head) // 4:
                self.close()
                self.segments.append((start, length))
                self._stored += length
            else:
                self._split(start, start + length, head, tail)

    def finish(self) -> None:
        """Nothing more will be written."""
        self.close()
        if self.segments and len(self._little) == self.size:
            self.inline = self._little
            while self.segments:
                self._drop(-1)
            try:
                os.rmdir(self._folder)
            except OSError:
                pass  # the other stream has files

    def close(self) -> None:
        if self._file >= 0:
            os.close(self._file)
            self._file = -1
            if not self.segments[-1][1]:
                self._drop(-1)

    def _split(self, start: int, end: int, head: int, tail: int) -> None:
        """Leave a segment's file with what is before `head`; store what is after `tail` afresh."""
        path = segment_path(self._folder, self._stream, start)
        try:
            with open(path, "r+b", buffering=0) as file:
                if start >= head:
                    os.unlink(path)
                for offset in range(max(start, tail), end, _COPY):
                    self._store(offset, os.pread(file.fileno(), _COPY, offset - start))
                if start < head < end:
                    file.truncate(head - start)
        except OSError:
            pass  # what was not stored again is a gap

    def _store(self, offset: int, data: bytes) -> bool:
        if time.monotonic() < self._resume:
            return False
        try:
            while data:
                room = self._make_room(offset, len(data))
                written = os.pwrite(self._file, data[:room], offset - self.segments[-1][0])
                self._grew(written)
                offset, data = offset + written, data[written:]
        except OSError:
            self.close()
            self._resume = time.monotonic() + _FULL_DISK_PAUSE
            return False
        return True

    def _make_room(self, offset: int, wanted: int) -> int:
        """Open the segment that goes on at `offset`, and say how much of `wanted` fits in it."""
        start, length = self.segments[-1] if self.segments else (0, -1)
        if start + length != offset or offset >= self._segment_end(start):
            self.close()
            start, flags = offset, os.O_WRONLY | os.O_CREAT
            self._file = os.open(self._fresh_path(start), flags, 0o600)
            self.segments.append((start, 0))
        elif self._file < 0:
            self._file = os.open(segment_path(self._folder, self._stream, start), os.O_WRONLY)
        disk = os.fstatvfs(self._file)
        headroom = min(_HEADROOM, disk.f_blocks * disk.f_frsize // 20)
        if disk.f_blocks and disk.f_bavail * disk.f_frsize < headroom + wanted:
            raise OSError("the disk is nearly full")
        return min(wanted, self._segment_end(start) - offset)

    def _fresh_path(self, start: int) -> str:
        path = segment_path(self._folder, self._stream, start)
        try:
            os.mkdir(self._folder, 0o700)
        except FileExistsError:
            _remove(path)  # a join that a crash undid may have left it
        return path

    def _head(self) -> int:
        return min(HEAD, self._limit // 2)

    def _segment_end(self, start: int) -> int:
        if start < self._head():
            return self._head()
        return start + min(_LARGEST_SEGMENT, self._limit // 16)

    def _grew(self, count: int) -> None:
        start, length = self.segments[-1]
        self.segments[-1] = (start, length + count)
        self._stored += count
        while self._stored > self._limit:
            self._drop(sum(start < self._head() for start, _ in self.segments))

    def _drop(self, index: int) -> None:
        start, length = self.segments.pop(index)
        self._stored -= length
        _remove(segment_path(self._folder, self._stream, start))


def _remove(path: str) -> None:
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass
