"""Ending a node's workers when its relay ends, however it does.

Keepers outlive whoever started them, and Ray kills an actor without letting it clean up. So a
shell waits, outside the relay's process tree, for the relay's end of a socket to close.
"""

import asyncio
import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time

from brood_engine.keepers.forks import Forks
from brood_engine.keepers.link import Link
from brood_engine.keepers.pool import Pool

_WAIT_THEN_RUN = 'exec 3<&0; (read -r _ <&3; exec "$@") &'
_GIVE_UP = 10.0
_DESCRIPTORS = 64
_DELETE_TRIES = 20


def arrange(home: str) -> socket.socket:
    """Closing the returned socket starts the clean-up, which closes the other end when done."""
    ours, theirs = socket.socketpair()
    with theirs:
        command = ["/bin/sh", "-c", _WAIT_THEN_RUN, "brood-node-cleanup"]
        command += [sys.executable, "-P", "-m", __name__, home]
        subprocess.run(command, stdin=theirs.fileno(), cwd="/", start_new_session=True, check=True)
    return ours


async def _kill_workers(home: str) -> None:
    pool, all_dead = Pool(home, Forks("zygote", _DESCRIPTORS)), asyncio.Event()
    living = set(await pool.recover(rebooted=False))

    def on_change(link: Link) -> None:
        idle = link.known and not (link.report and link.report.alive)
        if link in living and (link.lost or idle):
            living.remove(link)
            pool.release(link)
        if not living:
            all_dead.set()

    for link in list(living):
        link.listener = on_change
        link.send(("stop", 0.0))
        on_change(link)
    if living:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(all_dead.wait(), _GIVE_UP)
    pool.close()


def main(home: str) -> None:
    os.chdir(home)
    asyncio.run(_kill_workers(home))
    for _ in range(_DELETE_TRIES):  # a keeper or zygote that is still exiting may add a file
        shutil.rmtree(home, ignore_errors=True)
        if not os.path.exists(home):
            break
        time.sleep(0.1)


if __name__ == "__main__":
    main(sys.argv[1])
