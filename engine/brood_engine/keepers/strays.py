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
from brood_keeper.platform.process import Process

_GIVE_UP = 5.0


def kill_strays(home: str, keepers: set[str]) -> None:
    marks = {os.fsencode(f"{KEEPER}={name}:{home}") for name in keepers}
    deadline = time.monotonic() + _GIVE_UP
    while (strays := _find(marks)) and time.monotonic() < deadline:
        for process in strays:
            with (
                contextlib.suppress(ProcessLookupError),
                Process(process.pid, process.started) as p,
            ):
                p.signal(signal.SIGKILL)
        time.sleep(0.005)


def _find(marks: set[bytes]) -> list[tree.Member]:
    strays = []
    for pid in tree.visible_pids():
        process = tree.member(pid)
        if process and not marks.isdisjoint(tree.read_proc(pid, "environ").split(b"\0")):
            strays += [process, *tree.descendants(pid)]
    return strays
