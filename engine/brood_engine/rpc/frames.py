"""Messages as WebSocket frames, made once however many sockets they go to.

The library's own framing would take four times as long as encoding a line.
"""

from collections.abc import Iterable

import msgspec

from brood_protocol.events import Event, LineEvent


class _Notification(msgspec.Struct, gc=False):
    jsonrpc: str
    method: str
    params: Event | LineEvent


_SHORT_HEADS = [bytes((0x81, size)) for size in range(126)]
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
