"""Where a stream's bytes are, and how an owner's stream takes in a child's.

A worker has three streams: stdout, stderr, and the JSON of its value. Joining copies no file. The
owner's stream gets a `Part` that refers to the child's, so each byte is on disk once. Only the
few bytes that a child holds in memory are copied.
"""

from typing import Literal, TypeAlias

from msgspec import Struct, structs

StreamName: TypeAlias = Literal["stdout", "stderr", "value"]
STREAM_NAMES: tuple[StreamName, ...] = ("stdout", "stderr", "value")

_MOST_RECENT = 1024
_BLOCK = 4096


class Stored(Struct, frozen=True, array_like=True):
    """What one keeper wrote of one stream; see `brood_keeper.spool`."""

    size: int = 0
    inline: bytes = b""
    segments: tuple[tuple[int, int], ...] = ()

    @property
    def dropped(self) -> int:
        inline = len(self.inline)
        in_files = sum(max(0, min(n, start + n - inline)) for start, n in self.segments)
        return self.size - inline - in_files

    @property
    def disk(self) -> int:
        return sum(length + -length % _BLOCK for _, length in self.segments)


NO_OUTPUT = Stored()


class Layout(Struct, frozen=True, array_like=True):
    """A whole stream: the worker's own bytes, with `joined` bytes of its children's at `at`."""

    own: Stored = NO_OUTPUT
    at: int = 0
    joined: int = 0
    joined_dropped: int = 0
    recent: bytes = b""
    """The last joined bytes. They become a part once there are enough, which keeps parts few."""

    @property
    def size(self) -> int:
        return self.own.size + self.joined

    @property
    def dropped(self) -> int:
        return self.own.dropped + self.joined_dropped

    def in_memory(self) -> bytes | None:
        """The whole stream, if none of it is in a file or a part."""
        own = self.own.inline
        if len(own) + len(self.recent) != self.size:
            return None
        return own[: self.at] + self.recent + own[self.at :]


EMPTY = Layout()


class Source(Struct, frozen=True, array_like=True):
    """One stream of one worker."""

    worker: int
    stream: StreamName
    layout: Layout


class Part(Struct, frozen=True):
    """Joined bytes, from `start` within those of the owner's stream."""

    start: int
    content: bytes | Source


def append(layout: Layout, content: bytes | Source) -> tuple[Layout, list[Part]]:
    """The stream with `content` joined to it, and the new parts that it needs."""
    if isinstance(content, Source) and (whole := content.layout.in_memory()) is not None:
        content = whole
    at, end, recent = layout.at if layout.joined else layout.own.size, layout.joined, layout.recent
    if isinstance(content, bytes):
        recent, end = recent + content, end + len(content)
        parts = [Part(end - len(recent), recent)] if len(recent) > _MOST_RECENT else []
        return structs.replace(layout, at=at, joined=end, recent=b"" if parts else recent), parts
    parts = [Part(end - len(recent), recent)] if recent else []
    dropped = layout.joined_dropped + content.layout.dropped
    return Layout(layout.own, at, end + content.layout.size, dropped), [*parts, Part(end, content)]
