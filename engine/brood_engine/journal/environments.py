"""The environments of the workers in `held`. Each is stored once, since most workers share one.

With its environment, a worker's row would fill a page, and double the writes of its commit.
"""

import functools
import hashlib
import sqlite3

from brood_engine.core.worker import Worker


class Environments:
    """Its writes are part of the caller's transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run = connection.cursor().execute
        self._unswept = 0

    def add(self, worker: Worker) -> bytes | None:
        """Store the worker's environment, if it has one of its own, and give its digest."""
        if (env := worker.plan.env) is None or env.environ is None:
            return None
        digest = _digest(env.environ)
        self._run("INSERT OR IGNORE INTO environments VALUES (?, ?)", (digest, env.environ))
        return digest

    def all(self) -> dict[bytes, bytes]:
        return dict(self._run("SELECT digest, environ FROM environments"))

    def sweep(self, settled: int, held: int) -> None:
        """Delete the unused ones. That reads all of `held`, so it waits for as many to settle."""
        self._unswept += settled
        if self._unswept >= held:
            self._unswept = 0
            in_use = "SELECT environment FROM held WHERE environment NOT NULL"
            self._run(f"DELETE FROM environments WHERE digest NOT IN ({in_use})")


@functools.lru_cache(64)
def _digest(environ: bytes) -> bytes:
    return hashlib.blake2b(environ, digest_size=16).digest()
