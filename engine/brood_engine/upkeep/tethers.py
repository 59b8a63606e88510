"""Closing a session, or cancelling a worker or a gather, when its tether process ends."""

import functools
from collections.abc import Callable

from brood_common.home import boot_id
from brood_engine.core import sessions, transitions
from brood_engine.core.model import Tether
from brood_engine.core.registry import Changes
from brood_engine.keepers.exits import on_exit
from brood_engine.store import Store
from brood_keeper.platform.process import Process, find_live
from brood_protocol.errors import InvalidParams

Key = str | int
"""A session's name, or the id of a worker or a gather."""

_BOOT = boot_id()
_LOOK_AGAIN = 1.0


def tether_to(pid: int | None) -> Tether | None:
    if pid is None:
        return None
    if (process := find_live(pid)) is None:
        raise InvalidParams(
            f"there is no process {pid} on the engine's machine; "
            "leave `tether` out unless you share its pid namespace"
        )
    return Tether(pid, f"{_BOOT}:{'' if process.started is None else process.started}")


class Tethers:
    """A process is watched once, however much is tethered to it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._tethers: dict[Key, Tether] = {}
        self._tethered: dict[Tether, dict[Key, None]] = {}
        self._stop_watching: dict[Tether, Callable[[], object]] = {}
        store.after_replies.append(self._follow)
        store.after_rollback.append(lambda reason: self.clear())

    def watch_all(self) -> None:
        registry = self._store.registry
        for name in list(registry.sessions):
            self._update(name)
        for number in [number for number, worker in registry.workers.items() if worker.tether]:
            self._update(number)

    def clear(self) -> None:
        for key in list(self._tethers):
            self._remove(key)

    def _follow(self, changes: Changes) -> None:
        for session in changes.sessions.values():
            self._update(session.name)
        for worker in changes.workers.values():
            if worker.tether or worker.id in self._tethers:
                self._update(worker.id)

    def _wanted(self, key: Key) -> Tether | None:
        registry = self._store.registry
        if isinstance(key, int):
            return worker.tether if (worker := registry.workers.get(key)) else None
        opened = registry.sessions.get(key)
        return opened.session.tether if opened and opened.session.closing != "cancel" else None

    def _update(self, key: Key) -> None:
        if (tether := self._wanted(key)) != self._tethers.get(key):
            self._remove(key)
            if tether:
                self._tethers[key] = tether
                self._tethered.setdefault(tether, {})[key] = None
                if tether not in self._stop_watching:
                    self._watch(tether)

    def _remove(self, key: Key) -> None:
        if tether := self._tethers.pop(key, None):
            del self._tethered[tether][key]
            if not self._tethered[tether]:
                del self._tethered[tether]
                self._stop_watching.pop(tether, lambda: None)()

    def _watch(self, tether: Tether) -> None:
        boot, _, started = tether.started.partition(":")
        try:
            if boot != _BOOT:
                raise ProcessLookupError
            process = Process(tether.pid, int(started) if started else None)
            self._stop_watching[tether] = on_exit(process, functools.partial(self._on_exit, tether))
        except ProcessLookupError:
            self._on_exit(tether)
        except OSError:  # out of descriptors or memory
            timer = self._store.loop.call_later(_LOOK_AGAIN, self._watch, tether)
            self._stop_watching[tether] = timer.cancel

    def _on_exit(self, tether: Tether) -> None:
        for key in list(self._tethered[tether]):
            self._remove(key)
            if self._wanted(key) == tether:
                with self._store as registry:
                    if isinstance(key, str):
                        sessions.begin_close(registry, registry.sessions[key], wait=False)
                    else:
                        transitions.abandon(registry, registry.workers[key])
