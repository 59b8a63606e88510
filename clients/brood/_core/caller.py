"""What a worker inherits from this process: its directory, environment, umask and limits."""

import os
from _thread import allocate_lock

from brood._core.refusal import Json
from brood.endpoint import Endpoint
from brood_common import process_limits

_umask_lock = allocate_lock()


def describe(endpoint: Endpoint, cwd: str | None, environ: bytes) -> Json:
    """The `caller` parameter. Limits mean nothing to an engine on another machine."""
    return {
        "cwd": cwd and to_text(cwd),
        "environ": to_base64(environ),
        "umask": _umask(),
        **({} if endpoint.url else {"limits": process_limits.current()}),
    }


def environment() -> bytes:
    return b"\0".join(map(b"=".join, os.environb.items()))


def to_text(value: str | bytes) -> str | Json:
    """An argument, path or environment value as JSON, with its exact bytes."""
    raw = os.fsencode(value)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return {"base64": to_base64(raw)}


def to_base64(data: bytes) -> str:
    from binascii import b2a_base64

    return b2a_base64(data, newline=False).decode()


def _umask() -> int:
    """`os.umask` reads it only by setting it, which affects other threads, so /proc comes first."""
    try:
        with open("/proc/self/status", "rb", buffering=0) as status:
            return int(status.read(128).partition(b"\nUmask:")[2].partition(b"\n")[0], 8)
    except (OSError, ValueError):  # macOS and gVisor
        with _umask_lock:
            umask = os.umask(0o077)
            os.umask(umask)
        return umask
