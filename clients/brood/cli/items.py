"""The items of `brood par`, read from stdin as they arrive."""

import os
import select
import stat
import time
from codecs import BOM_UTF8

from brood.cli import console
from brood.cli.failure import Failure

_BATCH_TIME = 0.02
_BATCH_BYTES = 1 << 20


class Items:
    """`seen` holds all that have been read, and `ended` says whether the input has ended."""

    def __init__(self, null: bool) -> None:
        self.seen: list[bytes] = []
        self.ended, self._null, self._unfinished = False, null, b""

    def read(self, whole: bool = False) -> list[bytes]:
        """Wait for input, and give the items that come with it. A file is read whole."""
        whole = whole or stat.S_ISREG(os.fstat(console.STDIN).st_mode)
        pieces = [console.read()]
        size, due = len(pieces[0]), time.monotonic() + _BATCH_TIME
        while pieces[-1] and (whole or (size < _BATCH_BYTES and _has_input(due))):
            pieces.append(console.read())
            size += len(pieces[-1])
        self.ended = not pieces[-1]
        items = self._split(b"".join([self._unfinished, *pieces]))
        self.seen += items
        return items

    def _split(self, data: bytes) -> list[bytes]:
        if not self._null and b"\0" in data:
            raise Failure(
                "par: the input holds NUL bytes; add -0 if they end the items, "
                "or, if it is UTF-16, convert it with: iconv -f UTF-16 -t UTF-8"
            )
        ends = b"\0" if self._null else b"\r\n"
        end = len(data) if self.ended else max(map(data.rfind, ends)) + 1
        data, self._unfinished = data[:end], data[end:]
        if self._null:
            return [item for item in data.split(b"\0") if item]
        lines = (data if self.seen else data.removeprefix(BOM_UTF8)).splitlines()
        return [line for line in lines if line.strip()]


def _has_input(due: float) -> bool:
    left = due - time.monotonic()
    return left > 0 and bool(select.select([console.STDIN], [], [], left)[0])
