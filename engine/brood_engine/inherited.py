"""The directory and limits that the engine started with, before it changed them for its own use."""

import functools
import os
from typing import Any, NamedTuple

import msgspec

from brood_common import process_limits
from brood_protocol.process_limits import ProcessLimits


class Original(NamedTuple):
    cwd: bytes
    cwd_descriptor: int
    limits: ProcessLimits
    """Keepers have these too."""


@functools.cache
def original() -> Original:
    """As they were at the first call."""
    limits = msgspec.convert(process_limits.current(), ProcessLimits)
    return Original(os.readlink(b"/proc/self/cwd"), os.open("/proc/self/cwd", os.O_PATH), limits)


def limits_to_apply(limits: ProcessLimits | None) -> dict[str, Any] | None:
    """None if a command gets these from its keeper anyway, which spares the keeper a fork."""
    usual = original().limits
    if limits is None or limits == usual:
        return None
    if open_files := (limits.resources or {}).get("nofile"):
        resources = {**(usual.resources or {}), "nofile": open_files}
        if limits == msgspec.structs.replace(usual, resources=resources):
            return {"resources": {"nofile": open_files}}  # a keeper passes this on without a fork
    return msgspec.structs.asdict(limits)
