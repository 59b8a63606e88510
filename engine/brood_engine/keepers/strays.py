"""Killing the processes of keepers that were killed.

The zygote inherits and kills them, however they hid. This is for when the zygote is dead too, and
lets a worker settle only once they are gone. A process's environment proves whose it is.
"""

import contextlib
import os
import signal
import time

from brood_common.home import KEEPER
from brood_keeper.platform import tree

_GIVE_UP = 5.0


def kill_strays(home: str, keepers: set[str]) -> None:
    marks = {os.fsencode(f"{KEEPER}={name}:{home}") for name in keepers}
    deadline = time.monotonic() + _GIVE_UP
    while (strays := _find(marks)) and time.monotonic() < deadline:
        for process in strays:
            _kill(process)
        time.sleep(0.005)


def _find(marks: set[bytes]) -> list[tree.Member]:
    strays = []
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        process = tree.member(pid)
        if process and not marks.isdisjoint(tree.read_proc(pid, "environ").split(b"\0")):
            strays += [process, *tree.descendants(pid)]
    return strays


def _kill(process: tree.Member) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        pidfd = os.pidfd_open(process.pid)
        try:
            now = tree.member(process.pid)
            if now and now.started == process.started:
                signal.pidfd_send_signal(pidfd, signal.SIGKILL)
        finally:
            os.close(pidfd)
