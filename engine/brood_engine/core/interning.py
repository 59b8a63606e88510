"""One copy of each value that many workers have alike. A long queue is mostly such values."""

import functools
from typing import Any, TypeVar

import msgspec
from msgspec import structs

from brood_engine.core.model import ProcessEnv
from brood_engine.core.worker import Worker

T = TypeVar("T")


def intern_parts(worker: Worker) -> None:
    """Make the worker refer to the same objects as the equal parts of recent workers do."""
    worker.session, worker.schedule = intern(worker.session), intern(worker.schedule)
    if worker.title == worker.command:
        worker.title = worker.command
    if worker.plan.body == worker.command:
        worker.plan = structs.replace(worker.plan, body=worker.command)
    if env := worker.plan.env:
        # Its parts too, since workers often differ in only one, such as the directory.
        env = ProcessEnv(*map(intern, structs.astuple(env)))
        worker.plan = structs.replace(worker.plan, env=intern(env))


def intern(value: T) -> T:
    """An equal value that was seen lately, or else this one. It must never be changed."""
    slot: list[T] = _slot(type(value).__name__, msgspec.msgpack.encode(value))
    if not slot:
        slot.append(value)
    return slot[0]


@functools.lru_cache(256)
def _slot(kind: str, encoded: bytes) -> list[Any]:
    """Keyed by the encoding, because a value that holds a dict cannot be hashed."""
    return []
