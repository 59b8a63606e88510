"""The engine's one clock (I9)."""

import time

from brood_engine.core.model import Now


class Clock:
    """Steady time is the kernel's monotonic clock plus an offset that is fixed for each boot.

    The offset is chosen to match the wall clock, so stamps from an earlier boot can still be
    compared, and a jump of the wall clock changes nothing.
    """

    def __init__(self, offset: float | None = None) -> None:
        self.offset = time.time() - time.monotonic() if offset is None else offset

    def now(self) -> Now:
        return Now(time.monotonic() + self.offset, time.time())

    def then(self, steady: float) -> Now:
        return Now(steady, time.time() - (time.monotonic() + self.offset - steady))
