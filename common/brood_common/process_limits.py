"""A process's resource limits and priority, which its workers inherit.

Only a privileged process can raise a hard limit, lower its nice value or leave the idle scheduler.
So what an engine can give a worker has a ceiling, which the engine publishes in its state folder.
"""

import os
import resource
import sys

from brood_common.home import pid_namespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ENGINE_INFO = "engine.info"
"""Five lines on the last engine: its pid, pid namespace, host, ceiling and settings."""

_RESOURCES = (
    *("as", "core", "cpu", "data", "fsize", "memlock", "msgqueue", "nice", "nofile", "nproc"),
    *("rtprio", "rttime", "sigpending", "stack"),
)
_NUMBERS = {name: getattr(resource, f"RLIMIT_{name.upper()}", -1) for name in _RESOURCES}
_UNLIMITED = 1 << 64


def current() -> "dict[str, Any]":
    """The calling thread's, as the JSON of a `ProcessLimits`."""
    if sys.platform != "linux":
        return {}
    resources, infinity = {}, resource.RLIM_INFINITY
    for name, number in _NUMBERS.items():
        soft, hard = resource.getrlimit(number)
        resources[name] = [None if soft == infinity else soft, None if hard == infinity else hard]
    schedulers = {os.SCHED_OTHER: "other", os.SCHED_BATCH: "batch", os.SCHED_IDLE: "idle"}
    return {
        "resources": resources,
        "nice": os.getpriority(os.PRIO_PROCESS, 0),
        "scheduler": schedulers.get(os.sched_getscheduler(0)),
        "cpus": f"{sum(1 << cpu for cpu in os.sched_getaffinity(0)):x}",
    }


def ceiling(limits: "dict[str, Any]") -> list[int]:
    """The parts of `current()` that can only ever fall."""
    hard = [_UNLIMITED if most is None else most for _, most in limits["resources"].values()]
    return [-max(limits["nice"], 0), int(limits["scheduler"] != "idle"), *hard]


def is_too_limited(home: str, limits: "dict[str, Any]") -> bool:
    """Whether the engine in `home` cannot give `limits`, and may be replaced by one that can."""
    try:
        with open(f"{home}/{ENGINE_INFO}", "rb", buffering=0) as file:
            _, namespace, _, theirs, *_ = file.read(4096).split(b"\n")
        pairs = zip(ceiling(limits), map(int, theirs.split()), strict=False)
        # From another container, the replacement would run every later worker in there.
        return any(ours > most for ours, most in pairs) and namespace.decode() == pid_namespace()
    except (OSError, ValueError):
        return False
