"""Using up scattered free memory, so that the objects made next are neighbours.

A keeper pays for each page that it writes to, and merely using an object writes its reference
count. So the zygote calls `fill_gaps` before it loads the keeper's code, and again before it forks.
"""

import gc

_POOL = 16384
_LARGEST_POOLED = 512
_MOST_FILLERS = 20_000

_fillers: list[list[object]] = []


def fill_gaps() -> None:
    gc.collect()
    fillers: list[object] = [None] * _MOST_FILLERS
    _fillers.append(fillers)
    used = 0
    for size in range(_LARGEST_POOLED, 0, -16):
        previous = 0
        while used < _MOST_FILLERS:
            fillers[used] = filler = _object_of(size, used)
            used += 1
            if id(filler) == previous + size and previous % _POOL <= 64:
                break  # these were the first two slots of a pool
            previous = id(filler)
    gc.freeze()


def _object_of(size: int, serial: int) -> object:
    return object() if size == 16 else serial + 1000 if size == 32 else bytes(size - 33)
