"""The engine's copy of a remote stream, written as a keeper on this machine would write it."""

from brood_engine.core.streams import Stored
from brood_keeper.spool import Spool


class Mirror(Spool):
    __slots__ = ()

    def __init__(self, folder: str, stream: str, limit: int, found: Stored) -> None:
        """Continues from `found`, which an earlier driver wrote."""
        super().__init__(folder, stream, limit)
        self.size, self.inline, self.segments = found.size, found.inline, [*found.segments]
        self._stored = sum(length for _, length in found.segments)

    def write(self, offset: int, data: bytes) -> None:
        if offset > self.size:
            self.spill()
            self.size = offset
        self.append(data)

    def stored(self, ended: bool) -> Stored:
        """While the worker runs all of it is put on disk, in case its node is lost."""
        if ended:
            self.finish()
        else:
            self.spill()
            self.close()
        size, inline, segments = self.state()
        return Stored(size, inline, tuple(segments))
