"""Ending a forked body.

Python joins its threads and runs its exit handlers as always. Then it would free every module,
which in a fork copies most of the memory: a tenth of a second with pandas. That is skipped unless
it could have an effect, such as flushing a file that the body left open.
"""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys

from brood_keeper.platform import linux

_USUAL_DESCRIPTORS = 5  # three streams, the call's file, and the one that lists them


def has_objects_to_finalize() -> bool:
    """Whether one that exists now has a `__del__` in Python, or is a stream that may hold bytes."""
    objects = gc.get_objects()
    kinds = {*map(type, objects)}
    if any(hasattr(getattr(kind, "__del__", None), "__code__") for kind in kinds):
        return True
    buffered = {kind for kind in kinds if issubclass(kind, io.BufferedIOBase | io.TextIOBase)}
    buffered -= {io.BytesIO, io.StringIO, io.BufferedReader}
    usual = sys.__stdin__, sys.__stdout__, sys.__stderr__
    flushed = {id(part) for stream in usual for part in (stream, getattr(stream, "buffer", None))}
    streams = (each for each in objects if type(each) in buffered and id(each) not in flushed)
    return any(map(_is_open, streams))


def _is_open(stream: io.IOBase) -> bool:
    try:
        return not stream.closed
    except ValueError:  # it was detached
        return False


def after_exit_handlers(status: int, must_finalize: bool) -> None:
    """Objects from before the fork must be frozen. `must_finalize`: one of them has a finalizer."""
    # `atexit` lets go of its arguments once all handlers have run, whenever they were registered.
    atexit.register(id, _Exit(status, must_finalize))


class _Exit:
    def __init__(self, status: int, must_finalize: bool) -> None:
        self._pid, self._status, self._must_finalize = os.getpid(), status, must_finalize

    def __del__(self) -> None:
        if os.getpid() != self._pid:
            return
        if self._must_finalize or has_more_to_do():
            gc.unfreeze()
        else:
            linux.libc.fflush(None)
            os._exit(self._status)


def has_more_to_do() -> bool:
    """Whether freeing the modules could have an effect. If not, the streams are flushed."""
    gc.collect()
    if len(linux.open_descriptors()) > _USUAL_DESCRIPTORS:  # C code may hold a file open too
        return True
    kinds = {*map(type, gc.get_objects())} - {_Exit}
    if len(sys._current_frames()) > 1 or any(hasattr(kind, "__del__") for kind in kinds):
        return True
    try:
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            if stream is not None:
                stream.flush()
    except Exception:  # Python has its own way of reporting this
        return True
    return False
