"""Idle keepers, which are reused while they are needed and retired when they are not."""

import asyncio

from brood_engine.keepers.connection import KeeperConnection

_ALWAYS_KEPT = 2
_RETIRE_AFTER = 3.0
_RETIRED_AT_ONCE = 64


class Spares:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._idle: dict[KeeperConnection, None] = {}
        self._unneeded = 0
        """The fewest that were idle since the retirement timer was set."""
        self._retirement: asyncio.TimerHandle | None = None

    def __contains__(self, keeper: KeeperConnection) -> bool:
        return keeper in self._idle

    def __len__(self) -> int:
        return len(self._idle)

    def take(self, rested: bool) -> KeeperConnection | None:
        """The one that was used last, or with `rested` the one before it."""
        if not self._idle:
            return None
        keeper, _ = self._idle.popitem()
        if rested and self._idle:
            last, (keeper, _) = keeper, self._idle.popitem()
            self._idle[last] = None
        self._unneeded = min(self._unneeded, len(self._idle))
        return keeper

    def add(self, keeper: KeeperConnection) -> None:
        self._idle[keeper] = None
        if self._retirement is None:
            self._plan_retirement()

    def retire(self, keeper: KeeperConnection) -> None:
        del self._idle[keeper]
        keeper.retire()

    def close(self) -> None:
        while self._idle:
            self._idle.popitem()[0].retire()

    def _plan_retirement(self) -> None:
        self._retirement, self._unneeded = None, len(self._idle)
        if len(self._idle) > _ALWAYS_KEPT:
            self._retirement = self._loop.call_later(_RETIRE_AFTER, self._retire_some)

    def _retire_some(self) -> None:
        surplus = min(self._unneeded, len(self._idle)) - _ALWAYS_KEPT
        for keeper in list(self._idle)[: max(0, min(surplus, _RETIRED_AT_ONCE))]:
            self._unneeded -= 1
            self.retire(keeper)
        if surplus > _RETIRED_AT_ONCE:
            self._loop.call_soon(self._retire_some)
        else:
            self._plan_retirement()
