"""The index of settled workers.

Each worker is listed under a few terms: its session, whether it failed, and each member of its
`meta`. A search walks the rarest of its terms, newest id first. Workers do not settle in the order
of their ids, so for searches by time each block of ids records its earliest and latest settlement.
"""

import hashlib
import math
import sqlite3
from collections.abc import Iterator
from typing import Any

import msgspec

from brood_engine.core.model import is_failure
from brood_engine.core.worker import Settled, Worker
from brood_engine.journal import records
from brood_protocol.params import ALL_SESSIONS, History

Term = str | bytes

_EVERY = ""
_BLOCK = 256
_STEP = 1000
_NO_BOUND = 1 << 62
_canonical = msgspec.json.Encoder(order="deterministic").encode


def _meta_terms(meta: Any) -> list[Term]:
    members = meta.items() if isinstance(meta, dict) else ()
    return [hashlib.blake2b(_canonical(member), digest_size=12).digest() for member in members]


def _terms(worker: Worker) -> list[Term]:
    session = f"in {worker.session}"
    ending = ["failed", f"failed {session}"] if is_failure(worker.outcome) else ["ok"]
    return [session, *ending, *_meta_terms(worker.meta)]


def _wanted_terms(wanted: History) -> list[Term]:
    terms: list[Term] = [] if wanted.session in (None, ALL_SESSIONS) else [f"in {wanted.session}"]
    if wanted.failed:
        terms = [" ".join(["failed", *map(str, terms)])]
    elif wanted.failed is False:
        terms.append("ok")
    return [*terms, *_meta_terms(wanted.meta)] or [_EVERY]


def belongs(worker: Worker) -> bool:
    """Whether the history lists this worker. One with retries is listed once, not per attempt."""
    return worker.outcome is not None and worker.kind != "gather" and not worker.is_attempt


class HistoryIndex:
    """The `history` tables. Writes are part of the caller's transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run, self._run_many = connection.execute, connection.executemany

    def add(self, workers: list[Worker]) -> None:
        times = {w.id: w.state.at for w in workers if isinstance(w.state, Settled)}
        insert = "INSERT OR IGNORE INTO history VALUES (?, ?, ?)"
        self._count(self._run_many(insert, [(_EVERY, *row) for row in times.items()]).rowcount)
        self._run_many(insert, [(term, w.id, times[w.id]) for w in workers for term in _terms(w)])
        blocks: dict[int, list[float]] = {}
        for number, settled in times.items():
            blocks.setdefault(number // _BLOCK, []).append(settled)
        self._run_many(
            "INSERT INTO history_blocks VALUES (?1, ?2, ?3) ON CONFLICT (block) "
            "DO UPDATE SET earliest = min(earliest, ?2), latest = max(latest, ?3)",
            [(block, min(times), max(times)) for block, times in blocks.items()],
        )

    def remove(self, workers: list[Worker]) -> None:
        delete = "DELETE FROM history WHERE term = ? AND id = ?"
        self._count(-self._run_many(delete, [(_EVERY, worker.id) for worker in workers]).rowcount)
        self._run_many(delete, [(term, worker.id) for worker in workers for term in _terms(worker)])
        for block in {worker.id // _BLOCK for worker in workers}:
            self._run(
                "REPLACE INTO history_blocks SELECT ?1, min(settled), max(settled) FROM history "
                "WHERE term = '' AND id BETWEEN ?1 * ?2 AND ?1 * ?2 + ?2 - 1",
                (block, _BLOCK),
            )
            self._run("DELETE FROM history_blocks WHERE block = ? AND latest IS NULL", (block,))

    def has(self, worker: int) -> bool:
        query = "SELECT 1 FROM history WHERE term = '' AND id = ?"
        return bool(self._run(query, (worker,)).fetchall())

    def size(self) -> int:
        rows = self._run("SELECT value FROM meta WHERE name = 'history_size'").fetchall()
        return int(rows[0][0]) if rows else 0

    def oldest(self, count: int) -> list[int]:
        query = "SELECT id FROM history WHERE term = '' ORDER BY id LIMIT ?"
        return [row[0] for row in self._run(query, (count,))]

    def earliest_settlement(self) -> float:
        earliest = self._run("SELECT min(earliest) FROM history_blocks").fetchall()[0][0]
        return math.inf if earliest is None else float(earliest)

    def find(self, wanted: History) -> Iterator[list[int]]:
        """Matching ids, newest first, in short steps. The journal may change between them."""
        terms = _wanted_terms(wanted)
        first, *others = sorted(terms, key=self._rarity) if len(terms) > 1 else terms
        has_terms = "".join(
            f" AND EXISTS (SELECT 1 FROM history WHERE term = :term{index} AND id = h.id)"
            for index in range(len(others))
        )
        since = -math.inf if wanted.since is None else wanted.since
        until = math.inf if wanted.until is None else wanted.until
        source, order = "history h WHERE h.id < :before", "h.id DESC"
        if (wanted.since, wanted.until) != (None, None):
            source = (
                f"history_blocks b CROSS JOIN history h WHERE block <= :before / {_BLOCK} "
                f"AND latest >= :since AND earliest <= :until AND h.id >= block * {_BLOCK} "
                f"AND h.id < min(:before, (block + 1) * {_BLOCK}) "
                "AND settled BETWEEN :since AND :until"
            )
            order = "block DESC, h.id DESC"
        query = f"SELECT h.id, 1{has_terms} FROM {source} AND h.term = :term "
        query += f"ORDER BY {order} LIMIT :step"
        values: dict[str, Any] = {f"term{index}": term for index, term in enumerate(others)}
        values.update(term=first, since=since, until=until, step=min(wanted.limit or 100, _STEP))
        values["before"] = _NO_BOUND if wanted.before is None else wanted.before
        while rows := self._run(query, values).fetchall():
            found = [number for number, matches in rows if matches]
            yield self._with_text(found, wanted.text.casefold()) if wanted.text else found
            values.update(before=rows[-1][0], step=min(2 * values["step"], _STEP))

    def _rarity(self, term: Term) -> int:
        """How far back a walk gets in a fixed number of rows. Lower is rarer."""
        query = "SELECT id FROM history WHERE term = ? ORDER BY id DESC LIMIT 1 OFFSET 500"
        rows = self._run(query, (term,)).fetchall()
        return int(rows[0][0]) if rows else 0

    def _with_text(self, ids: list[int], text: str) -> list[int]:
        rows = self._run(
            "SELECT h.id, coalesce(past.record, held.record) FROM history h "
            "LEFT JOIN past USING (id) LEFT JOIN held ON held.id = h.id "
            f"WHERE term = '' AND h.id IN ({','.join(map(str, ids))}) ORDER BY h.id DESC"
        )
        texts = ((number, records.decode_text(record)) for number, record in rows)
        return [number for number, t in texts if text in f"{t.title}\0{t.command}".casefold()]

    def _count(self, more: int) -> None:
        if more:
            self._run("REPLACE INTO meta VALUES ('history_size', ?)", (self.size() + more,))
