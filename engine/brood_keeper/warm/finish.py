"""Ending a forked body.

Python joins its threads and runs its exit handlers as always. Then it would free every module,
which in a fork copies most of the memory: a tenth of a second with pandas. That is skipped unless
it could have an effect, such as flushing a file that the body left open.
"""

from __future__ import annotations

import atexit
import gc
import os
import sys

from brood_keeper.platform import linux

_USUAL_DESCRIPTORS = 5  # three streams, the call's file, and the one that lists them


def has_finalizers_in_python() -> bool:
    """Whether an object that exists now has a `__del__` that is written in Python."""
    finalizers = (getattr(kind, "__del__", None) for kind in {*map(type, gc.get_objects())})
    return any(hasattr(finalizer, "__code__") for finalizer in finalizers)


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
