"""Watching each service that has started, until it is ready."""

import asyncio
import functools

from brood_engine import readiness
from brood_engine.core import transitions
from brood_engine.core.registry import Changes
from brood_engine.core.worker import Worker
from brood_engine.keepers.supervisor import Supervisor
from brood_engine.store import Store
from brood_protocol.errors import InvalidParams
from brood_protocol.params import Service

_AFTER_A_SHORTAGE = 0.5


class Services:
    def __init__(self, store: Store, keepers: Supervisor) -> None:
        self._store, self._keepers = store, keepers
        self._tasks: dict[int, asyncio.Task[None]] = {}
        store.after_replies.append(self._follow)
        store.after_rollback.append(lambda reason: self.clear())

    def watch_all(self) -> None:
        for worker in self._store.registry.by_keeper.values():
            self._watch(worker)

    def clear(self) -> None:
        while self._tasks:
            self._tasks.popitem()[1].cancel()

    def _follow(self, changes: Changes) -> None:
        for worker in changes.starts:
            self._watch(worker)

    def _watch(self, worker: Worker) -> None:
        if (service := worker.plan.service) and not (worker.ready or worker.id in self._tasks):
            task = self._tasks[worker.id] = asyncio.create_task(self._until_ready(worker, service))
            task.add_done_callback(functools.partial(self._forget, worker.id))

    def _forget(self, worker: int, task: asyncio.Task[None]) -> None:
        if self._tasks.get(worker) is task:
            del self._tasks[worker]

    async def _until_ready(self, worker: Worker, service: Service) -> None:
        probe = readiness.Probe(self._store, self._keepers, worker)
        while True:
            try:
                is_ready = await probe.is_serving(service)
                break
            except OSError:
                await asyncio.sleep(_AFTER_A_SHORTAGE)
            except InvalidParams as error:  # it could never be ready, and its dependents would hang
                with self._store as registry:
                    reason = transitions.failure(worker, "spawn", 126, error.message)
                    transitions.stop(registry, worker, reason)
                return
        if is_ready:
            with self._store as registry:
                transitions.become_ready(registry, worker)
