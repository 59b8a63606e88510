"""The questions that a program asks of its terminal. The engine answers them.

They are taken out of the output. Otherwise a real terminal that is shown the output, live or
later, would answer them too, and its answer would arrive as if it had been typed.
"""

from __future__ import annotations

from brood_keeper.contract import QUERIES

_MOST_WAITING = 64
_LONGEST = max(map(len, QUERIES))


class Queries:
    def __init__(self) -> None:
        self.waiting: list[tuple[int, int, bytes]] = []
        """Each one's serial number, its offset in stdout, and its text."""
        self.count = 0
        self._end = b""
        """The last bytes of the output, in case a read has cut a query in two."""

    def take_from(self, data: bytes, offset: int) -> bytes:
        """`data`, which is to be stored at `offset`, without its queries."""
        seen, text = len(self._end), self._end + data
        self._end = text[1 - _LONGEST :]
        if b"\x1b" not in text:
            return data
        found = []
        for query in QUERIES:
            at = max(seen - len(query), -1)
            while (at := text.find(query, at + 1)) >= 0:
                found.append((at, query))
        kept, start = bytearray(), seen
        for at, query in sorted(found):
            if at >= seen:  # else its start is stored already, and so its end must be too
                kept += text[start:at]
                start = at + len(query)
            if len(self.waiting) < _MOST_WAITING:
                self.count += 1
                self.waiting.append((self.count, offset + len(kept), query))
        return bytes(kept + text[start:]) if found else data

    def mark_answered(self, serial: int) -> bool:
        """False if it has been answered before, as by an earlier engine."""
        if is_next := bool(self.waiting) and self.waiting[0][0] == serial:
            del self.waiting[0]
        return is_next
