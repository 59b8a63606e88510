"""Closing a session, or halting a gather, when the process that it is tethered to ends."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from brood_common.home import boot_id
from brood_engine.core import sessions, transitions
from brood_engine.core.model import Tether
from brood_engine.core.registry import Changes
from brood_engine.keepers.exits import on_exit
from brood_keeper.platform.process import Process
from brood_protocol.errors import InvalidParams

if TYPE_CHECKING:
    from brood_engine.engine import Engine

_BOOT = boot_id()
_LOOK_AGAIN = 1.0


def tether_to(pid: int | None) -> Tether | None:
    if pid is None:
        return None
    try:
        with Process(pid) as process:
            return Tether(pid, f"{_BOOT}:{'' if process.started is None else process.started}")
    except ProcessLookupError:
        raise InvalidParams(
            f"there is no process {pid} on the engine's machine; "
            "leave `tether` out unless you share its pid namespace"
        ) from None


class Tethers:
    """Keyed by a session's name or a gather's id."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._watched: dict[str | int, tuple[Tether, Callable[[], object]]] = {}

    def watch_all(self) -> None:
        registry = self._engine.registry
        for name in registry.rolls:
            self._update(name)
        for number in registry.gathers:
            self._update(number)

    def follow(self, changes: Changes) -> None:
        for session in changes.sessions.values():
            self._update(session.name)
        for node in changes.nodes.values():
            if node.kind == "gather":
                self._update(node.id)

    def clear_all(self) -> None:
        for key in list(self._watched):
            self._clear(key)

    def _wanted(self, key: str | int) -> Tether | None:
        registry = self._engine.registry
        if isinstance(key, str):
            return roll.session.tether if (roll := registry.rolls.get(key)) else None
        return gather.tether if (gather := registry.nodes.get(key)) else None

    def _update(self, key: str | int) -> None:
        tether, old = self._wanted(key), self._watched.get(key)
        if not (old and old[0] == tether):
            self._clear(key)
            if tether:
                self._watched[key] = tether, self._watch(key, tether)

    def _clear(self, key: str | int) -> None:
        if old := self._watched.pop(key, None):
            old[1]()

    def _cut(self, key: str | int, tether: Tether) -> None:
        """It stays in `_watched`, so that the change that this makes does not watch it again."""
        self._watched[key][1]()
        if self._wanted(key) == tether:
            with self._engine as registry:
                if isinstance(key, str):
                    sessions.begin_close(registry, registry.rolls[key], wait=False)
                else:
                    transitions.abandon(registry, registry.nodes[key])

    def _watch(self, key: str | int, tether: Tether) -> Callable[[], object]:
        """Gives the means to stop watching, which may be used twice."""
        loop, fire = self._engine.loop, functools.partial(self._cut, key, tether)

        def try_again() -> None:
            self._clear(key)
            self._update(key)

        boot, _, started = tether.started.partition(":")
        if boot != _BOOT:
            return loop.call_soon(fire).cancel
        try:
            return on_exit(Process(tether.pid, int(started) if started else None), fire)
        except ProcessLookupError:
            return loop.call_soon(fire).cancel
        except OSError:  # out of descriptors or memory
            return loop.call_later(_LOOK_AGAIN, try_again).cancel
