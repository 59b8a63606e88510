"""The journal: the core's changes go in, one commit at a time, and its state comes back out."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from typing import Any

import msgspec

from brood_engine.core.model import Node, Receipt, Session
from brood_engine.core.registry import Changes, Registry, Roll
from brood_engine.journal import schema
from brood_engine.log import log
from brood_protocol.bodies import Body
from brood_protocol.data import Child, Ok
from brood_protocol.events import Event

_RESERVE = 2 << 20
_MOST_RELEASED = 32

_encode = msgspec.json.Encoder().encode
_decode_node = msgspec.json.Decoder(Node).decode
_decode_event = msgspec.json.Decoder(Event).decode
_decode_receipt = msgspec.json.Decoder(Receipt).decode
_decode_session = msgspec.json.Decoder(Session).decode
_decode_child = msgspec.json.Decoder(Child).decode


class Journal:
    """Methods raise sqlite3.Error if the disk fails them."""

    def __init__(self, home: str) -> None:
        self._path = os.path.join(home, schema.NAME)
        self._reserve = os.path.join(home, "reserve")
        self._connection = schema.connect(self._path)
        self._run = self._connection.cursor().execute
        self._has_reserve = False
        self._released: list[tuple[int]] = []
        """Rows of `held` that `past` supersedes. Deleting them in batches spares commits a page."""
        meta = self._meta()
        if "id" not in meta:
            meta["id"] = os.urandom(8).hex()
            self._save_meta({"id": meta["id"]})
        self.id: str = meta["id"]
        """Tells this journal from every other, so that a retry cannot reach the wrong one."""
        self.boot: str | None = meta.get("boot")
        self.clock_offset: float | None = meta.get("clock_offset")
        self._unsaved_meta: dict[str, Any] = {}

    def close(self) -> None:
        with contextlib.suppress(sqlite3.Error):
            self._run("BEGIN")
            self._tidy()
            self._run("COMMIT")
        self._connection.close()

    def set_clock(self, boot: str, offset: float) -> None:
        """Saved with the next commit, which holds whatever a reboot has ended."""
        self._unsaved_meta = {"boot": boot, "clock_offset": offset}

    def restore(self, registry: Registry) -> None:
        """Fill an empty registry."""
        try:
            self._restore(registry)
        except (sqlite3.DatabaseError, msgspec.DecodeError, KeyError) as error:
            raise schema.damaged(self._path, error) from None

    def commit(self, changes: Changes, registry: Registry) -> None:
        try:
            self._commit(changes, registry)
        except sqlite3.OperationalError as error:
            if not self._has_reserve:
                raise
            # With this room, running workers can still end, be cancelled and be collected.
            log.warning("the journal could not be written (%s); using its reserve", error)
            self._has_reserve = False
            with contextlib.suppress(OSError):
                os.truncate(self._reserve, 0)
            self._commit(changes, registry)

    def has_reserve(self) -> bool:
        """Whether room is set aside on the disk; it is set aside now, if it can be."""
        if not self._has_reserve:
            with contextlib.suppress(OSError):
                file = os.open(self._reserve, os.O_WRONLY | os.O_CREAT, 0o600)
                try:
                    os.posix_fallocate(file, 0, _RESERVE)
                    self._has_reserve = True
                except OSError:
                    os.ftruncate(file, 0)
                finally:
                    os.close(file)
        return self._has_reserve

    def can_write(self) -> bool:
        try:
            self._run("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
            self._run("REPLACE INTO meta VALUES ('probe', randomblob(65536))")
            self._run("DELETE FROM meta WHERE name = 'probe'")
        except sqlite3.Error:
            return False
        return True

    def past_node(self, number: int) -> Node | None:
        rows = self._all("SELECT record FROM past WHERE id = ?", number)
        return _decode_node(rows[0][0]) if rows else None

    def past_nodes(self, serial: int, step: int) -> Iterator[list[Node]]:
        """A session's nodes that have left memory, by id, reading `step` ids at a time."""
        after = 0
        while rows := self._all("SELECT id FROM past WHERE id > ? LIMIT 1", after):
            first, after = rows[0][0], rows[0][0] + step
            query = "SELECT record FROM past WHERE id BETWEEN ? AND ? AND serial = ?"
            yield [_decode_node(row[0]) for row in self._all(query, first, after, serial)]

    def past_disk(self) -> int:
        return int(self._all("SELECT total(disk) FROM past WHERE disk > 0")[0][0])

    def oldest_on_disk(self, skip: int, count: int) -> list[Node]:
        query = "SELECT record FROM past WHERE disk > 0 ORDER BY purge LIMIT ? OFFSET ?"
        return [_decode_node(row[0]) for row in self._all(query, count, skip)]

    def children_json(self, owner: int) -> bytes:
        """The JSON of the `Child` list in its result."""
        rows = self._all("SELECT record FROM children WHERE owner = ? ORDER BY id", owner)
        return b"[" + b",".join(row[0] for row in rows) + b"]"

    def child_ids(self, owner: int) -> list[int]:
        return [
            row[0]
            for row in self._all("SELECT id FROM children WHERE owner = ? ORDER BY id", owner)
        ]

    def receipt(self, scope: str, key: str) -> Receipt | None:
        rows = self._all("SELECT record FROM receipts WHERE scope = ? AND key = ?", scope, key)
        return _decode_receipt(rows[0][0]) if rows else None

    def session(self, name: str) -> tuple[Session, int] | None:
        """The last session of this name, and the last of its events that has expired."""
        rows = self._all("SELECT record, expired FROM sessions WHERE name = ?", name)
        return (_decode_session(rows[0][0]), rows[0][1]) if rows else None

    def events(self, session: str, after: int, count: int) -> list[Event]:
        query = "SELECT record FROM events WHERE session = ? AND seq > ? ORDER BY seq LIMIT ?"
        return [_decode_event(row[0]) for row in self._all(query, session, after, count)]

    # Forgetting, for the sweeper.

    def purge_times(self, after: int, count: int) -> list[tuple[int, float, float]]:
        """Past nodes by id: each one's id, birth, and the time at which it may be forgotten."""
        return self._all("SELECT id, born, purge FROM past WHERE id > ? LIMIT ?", after, count)

    def forget_nodes(self, nodes: list[Node], registry: Registry) -> None:
        with self._connection:
            self._begin_forgetting(registry)
            for node in nodes:
                self._run("DELETE FROM past WHERE id = ?", (node.id,))
                if node.names:
                    self._run("DELETE FROM children WHERE owner = ?", (node.id,))
                for key in node.keys:
                    query = "DELETE FROM receipts WHERE scope = ? AND key = ?"
                    self._run(query, (str(node.serial), key))

    def forget_receipts(self, now: float, count: int) -> float | None:
        """Forget some that are due; say when the next is."""
        self._run(
            "DELETE FROM receipts WHERE (scope, key) IN "
            "(SELECT scope, key FROM receipts WHERE purge <= ? LIMIT ?)",
            (now, count),
        )
        due: float | None = self._all("SELECT min(purge) FROM receipts WHERE purge NOT NULL")[0][0]
        return due

    def session_names(self) -> list[str]:
        return [row[0] for row in self._all("SELECT name FROM sessions")]

    def forget_events(
        self, session: str, before: float, count: int, registry: Registry
    ) -> float | None:
        """Forget some of a session's old events; say when the oldest that is left was recorded."""
        query = "SELECT seq, at FROM events WHERE session = ? ORDER BY seq LIMIT ?"
        if (first := self._all(query, session, 1)) and first[0][1] <= before:
            last = max(seq for seq, at in self._all(query, session, count) if at <= before)
            with self._connection:
                self._begin_forgetting(registry)
                self._run("DELETE FROM events WHERE session = ? AND seq <= ?", (session, last))
                self._run("UPDATE sessions SET expired = ? WHERE name = ?", (last, session))
            first = self._all(query, session, 1)
        if not first:
            self._run("DELETE FROM sessions WHERE name = ? AND closed <= ?", (session, before))
        return first[0][1] if first else None

    def _begin_forgetting(self, registry: Registry) -> None:
        """The counters are read off the newest rows, so they are saved before any row goes (I7)."""
        self._run("BEGIN")
        self._tidy()
        self._save_meta({"last_id": registry.last_id, "last_seq": registry.last_seq})

    def _all(self, query: str, *arguments: object) -> list[Any]:
        return self._run(query, arguments).fetchall()

    def _meta(self) -> dict[str, Any]:
        try:
            return dict(self._all("SELECT name, value FROM meta"))
        except sqlite3.DatabaseError as error:
            raise schema.damaged(self._path, error) from None

    def _save_meta(self, values: dict[str, Any]) -> None:
        self._connection.executemany("REPLACE INTO meta VALUES (?, ?)", values.items())

    def _commit(self, changes: Changes, registry: Registry) -> None:
        run, now, released = self._run, registry.now.steady, []
        with self._connection:  # it rolls back; its own commit would parse its SQL each time
            run("BEGIN")
            if tidy := len(self._released) >= _MOST_RELEASED:
                self._tidy()
            for node in changes.nodes.values():
                if node.purge is None:
                    run("REPLACE INTO held VALUES (?, ?)", (node.id, _encode(node)))
                else:
                    row = (node.id, node.serial, node.born, node.purge, node.disk, _encode(node))
                    run("REPLACE INTO past VALUES (?, ?, ?, ?, ?, ?)", row)
                    released.append((node.id,))
            for event in changes.events:
                run(
                    "INSERT INTO events VALUES (?, ?, ?, ?)",
                    (event.session, event.seq, now, _encode(event)),
                )
            for owner, child in changes.children:
                run("REPLACE INTO children VALUES (?, ?, ?)", (owner, child.id, _encode(child)))
            for (scope, key), receipt in changes.receipts.items():
                if receipt:
                    values = (scope, key, receipt.purge, _encode(receipt))
                    run("REPLACE INTO receipts VALUES (?, ?, ?, ?)", values)
                else:
                    run("DELETE FROM receipts WHERE scope = ? AND key = ?", (scope, key))
            for number, bodies in changes.bodies.items():
                if bodies is None:
                    run("DELETE FROM bodies WHERE id = ?", (number,))
                else:
                    run("INSERT INTO bodies VALUES (?, ?)", (number, _encode(bodies)))
            for session in changes.sessions.values():
                run(
                    "INSERT INTO sessions (name, closed, record) VALUES (?1, ?2, ?3) "
                    "ON CONFLICT (name) DO UPDATE SET closed = ?2, record = ?3",
                    (session.name, session.closed, _encode(session)),
                )
            if changes.sessions or self._unsaved_meta:
                self._save_meta({**self._unsaved_meta, "last_serial": registry.last_serial})
            run("COMMIT")
        if tidy:
            self._released.clear()
        self._released += released
        self._unsaved_meta = {}

    def _tidy(self) -> None:
        self._connection.executemany("DELETE FROM held WHERE id = ?", self._released)

    def _restore(self, registry: Registry) -> None:
        meta = self._meta()
        newest = self._all(
            "SELECT (SELECT max(id) FROM held), (SELECT max(id) FROM past), "
            "(SELECT max((SELECT max(seq) FROM events WHERE session = name)) FROM sessions)"
        )[0]
        registry.last_id = max(meta.get("last_id", 0), newest[0] or 0, newest[1] or 0)
        registry.last_seq = max(meta.get("last_seq", 0), newest[2] or 0)
        registry.last_serial = meta.get("last_serial", 0)
        for (record,) in self._all("SELECT record FROM sessions WHERE closed IS NULL"):
            session = _decode_session(record)
            registry.rolls[session.name] = Roll(session)
        is_past = "EXISTS (SELECT 1 FROM past WHERE past.id = held.id)"
        self._released = self._all(f"SELECT id FROM held WHERE {is_past}")
        for (record,) in self._all(f"SELECT record FROM held WHERE NOT {is_past} ORDER BY id"):
            registry.admit(_decode_node(record))
        for number, record in self._all("SELECT id, record FROM bodies"):
            family = registry.families[number]
            family.bodies = msgspec.json.decode(record, type=list[Body])
            for (ending,) in self._all("SELECT record FROM children WHERE owner = ?", number):
                child = _decode_child(ending)
                if isinstance(child.outcome, Ok) and child.outcome.value is not None:
                    family.values[child.index or 0] = child.outcome.value
