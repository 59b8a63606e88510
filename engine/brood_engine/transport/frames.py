"""Writing messages as WebSocket frames.

Events are framed here, once for all subscribers. The websockets library would frame them for each,
and takes four times as long over a line as encoding it does.
"""

import asyncio
from collections.abc import Iterable

import msgspec

from brood_protocol.events import Event, LineEvent


class _Notification(msgspec.Struct, gc=False):
    jsonrpc: str
    method: str
    params: Event | LineEvent


_SHORT_HEADS = [bytes((0x81, size)) for size in range(126)]
_LARGEST_HELD = 1 << 16
_encode = msgspec.json.Encoder().encode


def frame(text: bytes) -> bytes:
    """A whole, unmasked text frame (RFC 6455, section 5.2)."""
    size = len(text)
    if size < 126:
        return _SHORT_HEADS[size] + text
    if size < 1 << 16:
        return b"\x81\x7e" + size.to_bytes(2) + text
    return b"\x81\x7f" + size.to_bytes(8) + text


def notifications(events: Iterable[Event | LineEvent]) -> bytes:
    return b"".join([frame(_encode(_Notification("2.0", event.kind, event))) for event in events])


class FrameWriter:
    """Keeps frames in order, and lets the small replies of one commit share one system call."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._held = b""

    def send(self, frames: bytes = b"") -> None:
        frames, self._held = self._held + frames, b""
        if frames and not self._transport.is_closing():
            self._transport.write(frames)

    def send_soon(self, frames: bytes) -> None:
        if len(self._held) + len(frames) > _LARGEST_HELD:
            self.send(frames)
            return
        if not self._held:
            asyncio.get_running_loop().call_soon(self.send)
        self._held += frames
