"""The disk under the journal: space that is set aside, and syncing commits in the background."""

import contextlib
import os
import threading
import time

from brood_engine.log import log

_RESERVE = 2 << 20
_SYNC_DELAY = 0.1


class Reserve:
    """With this space, running workers can still end and be collected once the disk is full."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._is_held = False

    def take(self) -> bool:
        """Whether the space is set aside; it is set aside now, if it can be."""
        if not self._is_held:
            with contextlib.suppress(OSError):
                file = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
                try:
                    os.posix_fallocate(file, 0, _RESERVE)
                    self._is_held = True
                except OSError:
                    os.ftruncate(file, 0)
                finally:
                    os.close(file)
        return self._is_held

    def give_back(self) -> bool:
        """Free the space. False if none was set aside."""
        was_held, self._is_held = self._is_held, False
        with contextlib.suppress(OSError):
            os.truncate(self._path, 0)
        return was_held


class Syncer:
    """Syncs the write-ahead log soon after a commit, on a thread, so that no call waits for it."""

    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_RDONLY)  # SQLite holds no lock on it for a close to drop
        self._due = threading.Event()
        self._is_closed = False
        threading.Thread(target=self._run, name="sync", daemon=True).start()

    def soon(self) -> None:
        if not self._due.is_set():
            self._due.set()

    def now(self) -> None:
        try:
            os.fsync(self._file)
        except OSError as error:
            log.warning("the journal could not be synced to the disk: %s", error)

    def close(self) -> None:
        self._is_closed = True
        self._due.set()

    def _run(self) -> None:
        while self._due.wait() and not self._is_closed:
            time.sleep(_SYNC_DELAY)
            self._due.clear()
            self.now()
            if self._is_closed:
                break
        os.close(self._file)
