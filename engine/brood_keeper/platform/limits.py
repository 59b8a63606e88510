"""Setting this process's resource limits and priority, as far as the kernel allows."""

from __future__ import annotations

import ctypes
import os
import resource

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_IOPRIO_SET = {"x86_64": 251, "aarch64": 30, "riscv64": 30, "ppc64le": 273, "s390x": 282}
_PR_SET_TIMERSLACK, _PR_SET_THP_DISABLE = 29, 41
_USUAL_OPEN_FILES = 1024


def apply(limits: dict[str, Any]) -> None:
    """Take on a `ProcessLimits`, for good. Call it between fork and exec."""
    if scheduler := limits.get("scheduler"):
        policy = getattr(os, f"SCHED_{scheduler.upper()}")
        _try(os.sched_setscheduler, 0, policy, os.sched_param(0))
    if limits.get("nice") is not None:
        _try(os.setpriority, os.PRIO_PROCESS, 0, limits["nice"])
    if mask := int(limits.get("cpus") or "0", 16):
        _try(os.sched_setaffinity, 0, [n for n in range(mask.bit_length()) if mask >> n & 1])
    for name, pair in (limits.get("resources") or {}).items():
        number = getattr(resource, f"RLIMIT_{name.upper()}")
        soft, hard = (resource.RLIM_INFINITY if amount is None else amount for amount in pair)
        if not _try(resource.setrlimit, number, (_lower(soft, hard), hard)):
            hard = resource.getrlimit(number)[1]
            _try(resource.setrlimit, number, (_lower(soft, hard), hard))


class ForChild:
    """A block in which to start a child with `limits`. It gives what to call before the exec.

    Such a call costs a fork, which doubles the time of a short command. Node raises its own soft
    limit on open files, so that one often differs. If it alone does, this process takes it on for
    the length of the block, the child inherits it, and there is nothing to call.
    """

    def __init__(self, limits: dict[str, Any]) -> None:
        self._limits = limits
        self._own: tuple[int, int] | None = None

    def __enter__(self) -> Callable[[], None] | None:
        limits = self._limits
        if [*limits] == ["resources"] and [*limits["resources"]] == ["nofile"]:
            soft, hard = limits["resources"]["nofile"]
            own = resource.getrlimit(resource.RLIMIT_NOFILE)
            if hard == own[1] and _USUAL_OPEN_FILES <= (soft or 0) <= hard:
                resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
                self._own = own
                return None
        return lambda: apply(limits)

    def __exit__(self, *_: object) -> None:
        if self._own:
            resource.setrlimit(resource.RLIMIT_NOFILE, self._own)


def reset() -> None:
    """Return to what a process usually has, from whatever this one inherited."""
    usual = dict.fromkeys(("AS", "CPU", "DATA", "FSIZE", "NPROC"), resource.RLIM_INFINITY)
    for name, least in {**usual, "NOFILE": _USUAL_OPEN_FILES, "STACK": 8 << 20}.items():
        soft, hard = resource.getrlimit(number := getattr(resource, f"RLIMIT_{name}"))
        if _lower(soft, least) == soft:
            resource.setrlimit(number, (_lower(least, hard), hard))
    apply({"scheduler": "other", "nice": 0, "cpus": "f" * 1024})
    _try(_write, "/proc/self/oom_score_adj", b"0")
    libc = ctypes.CDLL(None)
    libc.personality(0)
    libc.prctl(_PR_SET_TIMERSLACK, 50_000, 0, 0, 0)
    libc.prctl(_PR_SET_THP_DISABLE, 0, 0, 0, 0)
    if ioprio_set := _IOPRIO_SET.get(os.uname().machine):
        libc.syscall(ioprio_set, 1, 0, 0)  # this process, no class


def _lower(one: int, other: int) -> int:
    return min(one, other, key=lambda amount: amount % (1 << 64))  # unlimited may be -1


def _write(path: str, data: bytes) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(data)


def _try(call: Callable[..., object], *arguments: object) -> bool:
    try:
        call(*arguments)
    except (OSError, ValueError):  # setrlimit raises the second for EPERM
        return False
    return True
