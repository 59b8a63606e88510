"""A handle on one process, which never mistakes a later one with the same pid for it."""

from __future__ import annotations

import errno
import os
import select
import time

from brood_keeper.platform import linux, tree

POLL_INTERVAL = 0.05
"""How often to look at a process that has no pidfd."""

# The second is what container runtimes' filters give for a call that they do not know.
_NO_PIDFDS = (errno.ENOSYS, errno.EPERM, errno.EACCES, errno.ENODEV)


def find_live(pid: int) -> tree.Member | None:
    """None if it has ended, or if `pid` is no process's."""
    found = tree.member(pid) if 0 < pid < 1 << 31 else None
    return None if found is None or found.zombie or found.is_thread else found


class Process:
    def __init__(self, pid: int, started: int | None = None) -> None:
        """Raises ProcessLookupError if it has ended, or is not the one that `started` then.

        Any other OSError is a shortage here, and says nothing about the process.
        """
        self.pid = pid
        self.pidfd: int | None = None
        """Readable once it has ended. None before Linux 5.3, and in some sandboxes."""
        if (found := find_live(pid)) is None:
            raise ProcessLookupError(errno.ESRCH, f"there is no process {pid}")
        self.started = found.started if started is None else started
        """None if /proc hides it."""
        try:
            self.pidfd = linux.pidfd_open(pid)
        except OSError as error:
            if error.errno not in (*_NO_PIDFDS, errno.EINVAL, errno.ENOENT):
                raise
        try:
            if not self._is_listed():  # again, now that the pidfd pins it
                raise ProcessLookupError(errno.ESRCH, f"there is no process {pid}")
        except OSError:
            self.close()
            raise

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def is_alive(self) -> bool:
        return not self.wait(0)

    def wait(self, timeout: float | None = None) -> bool:
        """Whether it has ended within `timeout` seconds. This does not reap it."""
        if self.pidfd is not None:
            poller = select.poll()
            poller.register(self.pidfd, select.POLLIN)
            return bool(poller.poll(None if timeout is None else max(timeout, 0) * 1000))
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            try:
                if not self._is_listed():
                    return True
            except OSError:
                pass  # with no descriptor to look through, assume that it lives
            if (remaining := deadline - time.monotonic()) <= 0:
                return False
            time.sleep(min(remaining, POLL_INTERVAL))

    def signal(self, number: int) -> None:
        """Does nothing if it has ended, or has become another user's."""
        try:
            if self.pidfd is not None:
                linux.pidfd_send_signal(self.pidfd, number)
            elif self.is_alive():
                os.kill(self.pid, number)
        except (ProcessLookupError, PermissionError):
            pass

    def close(self) -> None:
        if self.pidfd is not None:
            os.close(self.pidfd)
            self.pidfd = None

    def _is_listed(self) -> bool:
        found = tree.member(self.pid)
        if found is None or found.zombie:
            return False
        return found.hidden or self.started in (None, found.started)
