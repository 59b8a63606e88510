"""The journal's file: its schema, and opening it without harming one that we cannot read."""

import contextlib
import os
import sqlite3
from pathlib import Path

from brood_engine.settings import CannotServe

NAME = "journal.db"
VERSION = 1

_APPLICATION = int.from_bytes(b"BROD")
_LARGEST_CHECKED = 64 << 20  # a larger file would hold up the start; its damage shows on reading

# Records are the JSON of `core.model`. A commit costs a write for each page it touches, so the
# tables that every worker passes through have no index that every worker would change.
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {VERSION};
BEGIN;
CREATE TABLE meta (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE TABLE sessions (
    name TEXT PRIMARY KEY,
    closed REAL,
    expired INTEGER NOT NULL DEFAULT 0,  -- the last seq that was deleted
    record BLOB NOT NULL
);
CREATE TABLE held (id INTEGER PRIMARY KEY, record BLOB NOT NULL);  -- in memory, unless in past
CREATE TABLE past (
    id INTEGER PRIMARY KEY,
    serial INTEGER NOT NULL,
    born REAL NOT NULL,
    purge REAL NOT NULL,
    disk INTEGER NOT NULL,
    record BLOB NOT NULL
);
CREATE INDEX past_on_disk ON past (purge, disk) WHERE disk > 0;
CREATE TABLE bodies (id INTEGER PRIMARY KEY, record BLOB NOT NULL);  -- of a par that runs
CREATE TABLE children (
    owner INTEGER, id INTEGER, record BLOB NOT NULL, PRIMARY KEY (owner, id)
) WITHOUT ROWID;
CREATE TABLE events (
    session TEXT, seq INTEGER, at REAL NOT NULL, record BLOB NOT NULL, PRIMARY KEY (session, seq)
) WITHOUT ROWID;
CREATE TABLE receipts (
    scope TEXT, key TEXT, purge REAL, record BLOB NOT NULL, PRIMARY KEY (scope, key)
) WITHOUT ROWID;
CREATE INDEX receipts_by_purge ON receipts (purge) WHERE purge IS NOT NULL;
COMMIT;
PRAGMA journal_mode = WAL;
"""


def damaged(path: str, detail: object) -> CannotServe:
    return CannotServe(
        f"the journal {path} is damaged ({detail}), and has been left as it is; "
        "restore it from a backup, or move its whole folder aside to start afresh"
    )


def connect(path: str) -> sqlite3.Connection:
    try:
        if not os.path.exists(path):
            _create(path)
        _inspect(path)
        connection = sqlite3.connect(path, isolation_level=None, timeout=1.0)
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA journal_size_limit = 16777216")
    except sqlite3.OperationalError as error:
        raise CannotServe(f"cannot open the journal {path} ({error}); is the disk full?") from None
    except sqlite3.DatabaseError as error:
        raise damaged(path, error) from None
    return connection


def _create(path: str) -> None:
    """Whole or not at all, so that an empty or foreign file can only mean damage."""
    if os.path.exists(path + "-wal") and os.path.getsize(path + "-wal"):
        raise damaged(path, "it is missing, though its write-ahead log is there")
    draft = path + ".draft"
    os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
    with contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as connection:
        connection.execute("PRAGMA journal_mode = OFF")
        connection.executescript(_SCHEMA)
    os.rename(draft, path)


def _inspect(path: str) -> None:
    with open(path, "rb") as file:  # SQLite would delete the log of a file that it finds empty
        if file.read(16) != b"SQLite format 3\0":
            raise damaged(path, "it is not an SQLite file")
    with contextlib.closing(sqlite3.connect(f"{Path(path).as_uri()}?mode=ro", uri=True)) as reader:
        (version,) = reader.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            raise CannotServe(
                f"the journal {path} has format {version}, from a newer Brood, and this one reads "
                f"{VERSION}; it has been left as it is: upgrade, or set another BROOD_HOME"
            )
        if reader.execute("PRAGMA application_id").fetchone() != (_APPLICATION,):
            raise damaged(path, "it is not Brood's")
        if os.path.getsize(path) <= _LARGEST_CHECKED:
            (verdict,) = reader.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise damaged(path, verdict.splitlines()[-1])
