"""Hearing on the event loop that a process has ended, and reaping the engine's own children."""

import asyncio
import contextlib
import os
import signal
import threading
from collections.abc import Callable

from brood_keeper.platform.process import POLL_INTERVAL, Process


def on_exit(process: Process, callback: Callable[[], object]) -> Callable[[], None]:
    """Call back once, when it has ended. Gives a function that stops watching, at any time.

    Either way `process` is closed.
    """
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle | None = None

    def stop() -> None:
        if timer:
            timer.cancel()
        if process.pidfd is not None:
            loop.remove_reader(process.pidfd)
        process.close()

    def look() -> None:
        nonlocal timer
        if not process.is_alive():
            stop()
            callback()
        elif process.pidfd is None:
            timer = loop.call_later(2 * POLL_INTERVAL, look)

    if process.pidfd is None:
        timer = loop.call_later(0, look)
    else:
        loop.add_reader(process.pidfd, look)
    return stop


def tend_child(pid: int) -> None:
    """Continue this child whenever it is stopped, and reap it when it ends.

    Only a wait tells of a stop, and uvloop allows no handler for SIGCHLD, so this takes a thread.
    """

    def wait() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        with contextlib.suppress(ChildProcessError):
            while os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1]):
                os.kill(pid, signal.SIGCONT)

    with contextlib.suppress(RuntimeError):  # out of threads; the child works all the same
        threading.Thread(target=wait, daemon=True).start()
