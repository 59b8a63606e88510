"""Hearing of changes to a folder, with no polling."""

import ctypes
import os

_MOVED_FROM, _MOVED_TO, _DELETE, _DELETE_SELF, _MOVE_SELF = 0x40, 0x80, 0x200, 0x400, 0x800
_DONT_FOLLOW = 0x2000000


def watch_folder(path: str) -> int:
    """A descriptor that is readable once the folder, an entry or a parent is moved or deleted."""
    libc = ctypes.CDLL(None, use_errno=True)
    watcher: int = libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)
    if watcher < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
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
