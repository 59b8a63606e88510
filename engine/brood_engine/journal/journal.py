"""The core's changes go in, one commit at a time, and its state comes back out."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from typing import Any

import msgspec

from brood_engine.core import dependencies
from brood_engine.core.model import IdempotencyRecord, Limits, Session, ShellState, is_failure
from brood_engine.core.registry import Bodies, Changes, Pool, Registry
from brood_engine.core.streams import EMPTY, Layout, Part, Source, StreamName
from brood_engine.core.worker import Worker
from brood_engine.journal import database, history
from brood_engine.journal.disk import Reserve, Syncer
from brood_engine.journal.environments import Environments
from brood_engine.journal.records import (
    BodiesRecord,
    decode_layout,
    decode_source,
    decode_worker,
    encode,
    encode_worker,
)
from brood_engine.log import log
from brood_protocol.data import Child
from brood_protocol.events import Event
from brood_protocol.params import ALL_SESSIONS

_BATCH = 64
_PAGE = 200

_decode_event = msgspec.json.Decoder(Event).decode
_decode_key = msgspec.json.Decoder(IdempotencyRecord).decode
_decode_session = msgspec.json.Decoder(Session).decode
_decode_shell = msgspec.json.Decoder(ShellState).decode
decode_child = msgspec.json.Decoder(Child).decode


class Journal:
    """Methods raise sqlite3.Error if the disk fails them."""

    def __init__(self, home: str, limits: Limits) -> None:
        self._path, self._limits = os.path.join(home, database.NAME), limits
        self.connection = database.connect(self._path)
        self._run = self.connection.cursor().execute
        self.reserve = Reserve("reserve")
        self.history = history.HistoryIndex(self.connection)
        self._environments = Environments(self.connection)
        self._held: set[int] = set()
        self._unindexed: dict[int, Worker] = {}
        """Settled workers that `retained` and `history` lack. Each still has its row in `held`."""
        try:
            self.meta: dict[str, Any] = dict(self.rows("SELECT name, value FROM meta"))
        except sqlite3.DatabaseError as error:
            raise database.damaged(self._path, error) from None
        self.unsaved_meta: dict[str, Any] = {}
        """Saved with the next commit."""
        if "id" not in self.meta:
            self.meta["id"] = os.urandom(8).hex()
            self.save_meta({"id": self.meta["id"]})
        self.id: str = self.meta["id"]
        """Unique to this journal, so that a retry cannot reach the wrong one."""
        self.syncer = Syncer(self._path + "-wal")

    def close(self) -> None:
        with contextlib.suppress(sqlite3.Error):
            self.catch_up()
            self.syncer.now()
            self.save_meta({"is_open": False})
        self.syncer.close()
        self.connection.close()

    def rows(self, query: str, *arguments: object) -> list[Any]:
        return self._run(query, arguments).fetchall()

    # Writing.

    def commit(self, changes: Changes, registry: Registry) -> None:
        try:
            self._commit(changes, registry)
        except sqlite3.OperationalError as error:
            if not self.reserve.give_back():
                raise
            log.warning("the journal could not be written (%s); using its reserve", error)
            self._commit(changes, registry)
        self.syncer.soon()

    def catch_up(self) -> None:
        """Bring `retained` and `history` up to date, before reading them."""
        if self._unindexed:
            with self.transaction():
                self._index(self._unindexed)
            self._unindexed = {}

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self.connection:
            self._run("BEGIN")
            yield

    def save_meta(self, values: dict[str, Any]) -> None:
        self.connection.executemany("REPLACE INTO meta VALUES (?, ?)", values.items())

    def can_write(self) -> bool:
        try:
            self.rows("PRAGMA wal_checkpoint(PASSIVE)")
            self._run("REPLACE INTO meta VALUES ('probe', randomblob(65536))")
            self._run("DELETE FROM meta WHERE name = 'probe'")
        except sqlite3.Error:
            return False
        return True

    def _commit(self, changes: Changes, registry: Registry) -> None:
        run, now = self._run, registry.now.steady
        settled = {worker.id: worker for worker in changes.settled}
        may_put_off = True
        with self.connection:  # it rolls back; its own commit would parse its SQL each time
            run("BEGIN")
            for number, worker in changes.workers.items():
                if worker.purge is None:
                    held = number, self._environments.add(worker), encode_worker(worker)
                    run("REPLACE INTO held VALUES (?, ?, ?)", held)
                    self._held.add(number)
                else:
                    run("REPLACE INTO past VALUES (?, ?)", (number, encode_worker(worker)))
                    settled[number] = worker
                    may_put_off &= number in self._held  # else nothing would show it after a crash
            for event in changes.events:
                row = event.session, event.seq, now, encode(event)
                run("INSERT INTO events VALUES (?, ?, ?, ?)", row)
            for (scope, key), record in changes.keys.items():
                if record:
                    values = scope, key, record.purge, encode(record)
                    run("REPLACE INTO keys VALUES (?, ?, ?, ?)", values)
                else:
                    run("DELETE FROM keys WHERE scope = ? AND key = ?", (scope, key))
            for shell, state in changes.shells.items():
                if state:
                    run("REPLACE INTO shells VALUES (?, ?, ?)", (*shell, encode(state)))
                else:
                    run("DELETE FROM shells WHERE session = ? AND name = ?", shell)
            self._write_families(changes)
            if changes.sessions or changes.pools or self.unsaved_meta:
                self._write_sessions(changes, registry)
            is_due = not may_put_off or len(self._unindexed) + len(settled) >= _BATCH
            if is_due:
                self._index(self._unindexed | settled)
            run("COMMIT")
        for number, worker in settled.items():
            if worker.purge is not None:
                self._held.discard(number)
        if is_due:
            self._unindexed = {}
        else:
            self._unindexed.update(settled)
        self.unsaved_meta = {}

    def _write_families(self, changes: Changes) -> None:
        run = self._run
        for more in changes.bodies:
            record = encode(BodiesRecord(more.bodies, more.titles, more.shared))
            run("INSERT INTO bodies VALUES (?, ?, ?)", (more.owner, more.first, record))
        for worker in changes.settled:
            if worker.fan:
                run("DELETE FROM bodies WHERE owner = ?", (worker.id,))
        for child in changes.named:
            assert child.outcome
            record = encode(Child(child.id, child.title, child.outcome, child.index))
            value = encode(child.value) if child.value.size else None
            row = child.owner, child.id, record, value, child.shared
            run("REPLACE INTO children VALUES (?, ?, ?, ?, ?)", row)
        for (owner, stream), parts in changes.parts.items():
            for part in parts:
                content = part.content
                columns = (content, None) if isinstance(content, bytes) else (None, encode(content))
                run(
                    "REPLACE INTO parts VALUES (?, ?, ?, ?, ?)",
                    (owner, stream, part.start, *columns),
                )

    def _write_sessions(self, changes: Changes, registry: Registry) -> None:
        for session in changes.sessions.values():
            self._run(
                "INSERT INTO sessions (name, closed, record) VALUES (?1, ?2, ?3) "
                "ON CONFLICT (name) DO UPDATE SET closed = ?2, record = ?3",
                (session.name, session.closed, encode(session)),
            )
        for name, jobs in changes.pools.items():
            if jobs is None:
                self._run("DELETE FROM pools WHERE name = ?", (name,))
            else:
                self._run("REPLACE INTO pools VALUES (?, ?)", (name, jobs))
        self.save_meta({**self.unsaved_meta, "last_serial": registry.last_serial})

    def _index(self, workers: dict[int, Worker]) -> None:
        past = [worker for worker in workers.values() if worker.purge is not None]
        run_many = self.connection.executemany
        run_many("DELETE FROM held WHERE id = ?", [(worker.id,) for worker in past])
        self._environments.sweep(len(workers), len(self._held) - len(workers))
        run_many(
            "REPLACE INTO retained VALUES (?, ?, ?, ?, ?)",
            [(w.id, w.session_serial, w.purge, is_failure(w.outcome), w.disk) for w in past],
        )
        self.history.add(added := list(filter(history.belongs, workers.values())))
        excess = min(self.history.size() - self._limits.max_history, len(added) + _BATCH)
        if excess > 0:
            self.drop_from_history(self.history.oldest(excess))

    def drop_from_history(self, ids: list[int]) -> None:
        """Remove these workers from the history. Call this in a transaction."""
        query = "SELECT coalesce((SELECT record FROM past WHERE id = ?1), "
        query += "(SELECT record FROM held WHERE id = ?1))"
        self.history.remove([decode_worker(self.rows(query, number)[0][0]) for number in ids])
        for number in ids:
            self.delete_if_unlisted(number)

    def delete_if_unlisted(self, number: int) -> None:
        """Delete a past worker that neither `retained` nor `history` lists.

        The last id is read off the newest row, so it is saved before any row goes (I7).
        """
        if not (
            self.rows("SELECT 1 FROM retained WHERE id = ?", number) or self.history.has(number)
        ):
            self._run("DELETE FROM past WHERE id = ?", (number,))
            self._run(
                "INSERT INTO meta VALUES ('last_id', ?1) "
                "ON CONFLICT (name) DO UPDATE SET value = max(value, ?1)",
                (number,),
            )

    # Reading.

    def past_worker(self, number: int) -> Worker | None:
        rows = self.rows("SELECT record FROM past WHERE id = ?", number)
        return decode_worker(rows[0][0]) if rows else None

    def retained_workers(self, session_serial: int | None, step: int) -> Iterator[list[Worker]]:
        """The past workers of a session, or of all, by id, looking at `step` ids at a time."""
        self.catch_up()
        after = 0
        while rows := self.rows("SELECT id FROM retained WHERE id > ? LIMIT 1", after):
            first, after = rows[0][0], rows[0][0] + step
            query = "SELECT record FROM retained JOIN past USING (id) WHERE id BETWEEN ? AND ? "
            query += "AND session = coalesce(?, session)"
            yield [decode_worker(row[0]) for row in self.rows(query, first, after, session_serial)]

    def children(self, owner: int) -> Iterator[list[tuple[int, bytes, Layout]]]:
        """Pages of each named child's id, the JSON of its `Child`, and where its value is."""
        query = "SELECT id, record, value FROM children WHERE owner = ? AND id > ? LIMIT ?"
        after = 0
        while rows := self.rows(query, owner, after, _PAGE):
            yield [
                (n, record, decode_layout(value) if value else EMPTY) for n, record, value in rows
            ]
            after = rows[-1][0]

    def last_children(self, owner: int, count: int) -> list[int]:
        """The ids of the newest children that the owner's result lists."""
        query = "SELECT id FROM children WHERE owner = ? ORDER BY id DESC LIMIT ?"
        return [row[0] for row in self.rows(query, owner, count)]

    def sharing_with(self, owner: int) -> list[int]:
        """The descendants whose files the owner's streams refer to."""
        query = (
            "WITH RECURSIVE under (id) AS (VALUES (?) UNION ALL SELECT children.id FROM children "
            "JOIN under ON owner = under.id WHERE shared) SELECT id FROM under"
        )
        return [row[0] for row in self.rows(query, owner)[1:]]

    def parts(self, owner: int, stream: StreamName, offset: int) -> Iterator[Part]:
        """The parts of an owner's stream, from the one that holds `offset`."""
        here = "FROM parts WHERE owner = ? AND stream = ? AND start"
        start = self.rows(f"SELECT max(start) {here} <= ?", owner, stream, offset)[0][0] or 0
        while rows := self.rows(
            f"SELECT start, data, source {here} >= ? LIMIT 32", owner, stream, start
        ):
            for start, data, source in rows:
                yield Part(start, data if source is None else decode_source(source))
            start += 1

    def key(self, scope: str, key: str) -> IdempotencyRecord | None:
        rows = self.rows("SELECT record FROM keys WHERE scope = ? AND key = ?", scope, key)
        return _decode_key(rows[0][0]) if rows else None

    def session(self, name: str) -> tuple[Session, int] | None:
        """The last session of this name, and the last of its events that has expired."""
        rows = self.rows("SELECT record, expired FROM sessions WHERE name = ?", name)
        return (_decode_session(rows[0][0]), rows[0][1]) if rows else None

    def last_expired_seq(self) -> int:
        rows = self.rows("SELECT value FROM meta WHERE name = 'expired_seq'")
        return int(rows[0][0]) if rows else 0

    def events(self, session: str, after: int, count: int) -> list[Event]:
        if session != ALL_SESSIONS:
            query = "SELECT record FROM events WHERE session = ? AND seq > ? ORDER BY seq LIMIT ?"
            return [_decode_event(row[0]) for row in self.rows(query, session, after, count)]
        # An index by seq alone would cost every commit a page, so this looks in each session.
        query = (
            "WITH first (seq) AS (SELECT min((SELECT min(seq) FROM events "
            "WHERE session = name AND seq > ?)) FROM sessions) "
            "SELECT events.record FROM first CROSS JOIN sessions CROSS JOIN events "
            "WHERE session = name AND events.seq BETWEEN first.seq AND first.seq + ? - 1 "
            "ORDER BY events.seq"
        )
        return [_decode_event(row[0]) for row in self.rows(query, after, count)]

    def restore(self, registry: Registry) -> None:
        """Fill an empty registry."""
        try:
            self._restore_counters(registry)
            self._restore_workers(registry)
        except (sqlite3.DatabaseError, msgspec.DecodeError, KeyError) as error:
            raise database.damaged(self._path, error) from None

    def _restore_counters(self, registry: Registry) -> None:
        meta = dict(self.rows("SELECT name, value FROM meta"))
        held, past, seq = self.rows(
            "SELECT (SELECT max(id) FROM held), (SELECT max(id) FROM past), "
            "(SELECT max((SELECT max(seq) FROM events WHERE session = name)) FROM sessions)"
        )[0]
        registry.last_id = max(meta.get("last_id", 0), held or 0, past or 0)
        registry.last_seq = max(meta.get("last_seq", 0), meta.get("expired_seq", 0), seq or 0)
        registry.last_serial = meta.get("last_serial", 0)
        for name, jobs in self.rows("SELECT name, jobs FROM pools"):
            registry.pools[name] = Pool(jobs)
        for (record,) in self.rows("SELECT record FROM sessions WHERE closed IS NULL"):
            registry.add_session(_decode_session(record))
        for serial, name, record in self.rows("SELECT session, name, record FROM shells"):
            registry.by_serial[serial].shells[name] = _decode_shell(record)

    def _restore_workers(self, registry: Registry) -> None:
        self._held, self._unindexed = set(), {}
        environments = self._environments.all()
        query = "SELECT past.record, held.record, environment FROM held LEFT JOIN past USING (id)"
        for past, held, digest in self.connection.execute(f"{query} ORDER BY id"):
            environ = environments[digest] if digest and not past else None
            worker = decode_worker(past or held, environ)
            if worker.outcome:
                self._unindexed[worker.id] = worker
            if worker.purge is None:
                self._held.add(worker.id)
                registry.restore(worker)
            registry.disk_used += worker.disk
        query = "SELECT total(disk) FROM retained WHERE disk > 0"
        registry.disk_used += int(self.rows(query)[0][0])
        for owner, first, text in self.rows(
            "SELECT owner, first, record FROM bodies ORDER BY 1, 2"
        ):
            more = msgspec.json.decode(text, type=BodiesRecord)
            registry.add_bodies(Bodies(owner, first, more.bodies, more.titles, more.shared))
        known: dict[int, Worker | None] = {**registry.workers}

        def lookup(number: int) -> Worker | None:
            if number not in known:
                known[number] = self.past_worker(number)
            return known[number]

        for worker in registry.workers.values():
            if worker.culprit and (culprit := lookup(worker.culprit)):
                registry.culprits[worker.id] = culprit
            if worker.outcome is None and worker.schedule.after:
                dependencies.add(registry, worker, filter(None, map(lookup, worker.schedule.after)))
            if worker.outcome is None and worker.kind == "par" and worker.fan:
                self._restore_values(registry.families[worker.id].values, worker)

    def _restore_values(self, values: dict[int, Source], par: Worker) -> None:
        assert par.fan
        for page in self.children(par.id) if par.fan.decider is None else ():
            for number, record, value in page:
                if (index := decode_child(record).index or 0) >= par.fan.listed:
                    values[index] = Source(number, "value", value)
