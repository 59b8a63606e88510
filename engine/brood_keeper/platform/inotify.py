"""Hearing of changes to a folder, with no polling."""

import ctypes
import errno
import os
from collections.abc import Iterable

from brood_keeper.platform.linux import libc

_MOVED_FROM, _MOVED_TO, _DELETE, _DELETE_SELF, _MOVE_SELF = 0x40, 0x80, 0x200, 0x400, 0x800
_MODIFY, _CREATE = 0x2, 0x100
_DONT_FOLLOW = 0x2000000


def watch_folder(path: str) -> int:
    """A descriptor that is readable once the folder, an entry or a parent is moved or deleted."""
    watcher = _new_watcher()
    itself = _DELETE_SELF | _MOVE_SELF
    for step in (path, os.path.realpath(path)):
        while step != os.path.dirname(step):  # one that we may not read goes unwatched
            libc.inotify_add_watch(watcher, os.fsencode(step), itself | _DONT_FOLLOW)
            step = os.path.dirname(step)
    entries = _MOVED_FROM | _MOVED_TO | _DELETE
    if libc.inotify_add_watch(watcher, os.fsencode(path), itself | entries) < 0:
        os.close(watcher)
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return watcher


def watch_contents(folders: Iterable[str]) -> int:
    """A descriptor that is readable once a file in one of these has changed, come or gone.

    A folder that does not exist is passed over.
    """
    watcher = _new_watcher()
    changes = _MODIFY | _CREATE | _DELETE | _MOVED_FROM | _MOVED_TO | _MOVE_SELF
    for folder in folders:
        failed = libc.inotify_add_watch(watcher, os.fsencode(folder), changes) < 0
        if failed and (number := ctypes.get_errno()) not in (errno.ENOENT, errno.ENOTDIR):
            os.close(watcher)
            raise OSError(number, os.strerror(number))
    return watcher


def _new_watcher() -> int:
    watcher: int = libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)
    if watcher < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return watcher
