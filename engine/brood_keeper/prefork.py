"""Getting the zygote into a state that its forks can share.

A keeper pays, in memory and in time, for each page that it writes to. In CPython that includes the
pages of caches that fill on first use, and each page with a free slot that a new object lands in.
Together these would double a keeper's size. None of this is needed for a keeper to be correct.
"""

from __future__ import annotations

import _socket
import gc
import os

from brood_keeper import contract

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from brood_keeper.keeper import Keeper

_WARM_UPS = 10  # the interpreter rewrites a function once it has been called eight times
_POOL = 16384
_LARGEST_POOLED = 512
_MOST_FILLERS = 20_000

_SPEC = contract.Spec(
    worker=0,
    command=contract.CommandSpec(
        program=None,
        argv=[b"true"],
        payload=None,
        cwd=b"/",
        environ=b"",
        variables={b"N": b""},
        bin=b"/bin",
        umask=0o077,
        limits=None,
    ),
    stream_limit=1 << 20,
    report_bytes=1 << 20,
    merge=False,
    stdin=False,
    pty=None,
    memory=None,
    grace=0.0,
    deadline=None,
    announce=True,
)

_fillers: list[object] = [None] * _MOST_FILLERS


def warm_up(path: str, new_keeper: Callable[[bytes, _socket.socket], Keeper]) -> None:
    """Be a keeper a few times, at `path`. The caller must have no children."""
    for number in range(_WARM_UPS):
        _SPEC["command"]["environ"] = b"PATH=/usr/bin:/bin\0N=%d" % number  # else it is cached
        listener, engine = _socket.socket(_socket.AF_UNIX), _socket.socket(_socket.AF_UNIX)
        listener.bind(path + contract.UNBORN)
        listener.listen()
        engine.connect(path + contract.UNBORN)
        engine.send(contract.pack(("start", _SPEC)) + contract.pack(("retire",)))
        keeper = new_keeper(os.fsencode(path), listener)
        os.unlink(path + contract.LISTENING)
        keeper.run()
        while keeper.is_busy:
            keeper.turn()
        keeper.close()
        engine.close()


def fill_gaps() -> None:
    """Use up the allocator's scattered free slots, so that a keeper's objects are neighbours."""
    gc.collect()
    used = 0
    for size in range(_LARGEST_POOLED, 0, -16):
        previous = 0
        while used < _MOST_FILLERS:
            _fillers[used] = filler = _object_of(size, used)
            used += 1
            if id(filler) == previous + size and previous % _POOL <= 64:
                break  # these were the first two slots of a pool
            previous = id(filler)
    gc.freeze()


def _object_of(size: int, serial: int) -> object:
    return object() if size == 16 else serial + 1000 if size == 32 else bytes(size - 33)
