"""The journal's file: making it, and opening it without harming one that we cannot read."""

import contextlib
import os
import sqlite3
from pathlib import Path

from brood_engine.journal import schema
from brood_engine.settings import CannotServe

NAME = "journal.db"

_LARGEST_CHECKED = 64 << 20  # a larger file would hold up the start; its damage shows on reading
_PRIMARY_CODE = 0xFF


def damaged(path: str, detail: object) -> CannotServe:
    return CannotServe(
        f"the journal {path} is damaged ({detail}), and has been left as it is; "
        "restore it from a backup, or move its whole folder aside to start afresh"
    )


def advice(error: sqlite3.Error, home: str) -> str:
    code = getattr(error, "sqlite_errorcode", 0) & _PRIMARY_CODE
    if code == sqlite3.SQLITE_FULL:
        return f"free some space under {home}"
    if code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
        return f"check the space, the quota and the health of the disk under {home}"
    return "the engine's log has the details"


def connect(path: str) -> sqlite3.Connection:
    try:
        if not os.path.exists(path):
            _create(path)
        version = _inspect(path)
        connection = sqlite3.connect(path, isolation_level=None, timeout=1.0)
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA journal_size_limit = 16777216")
        if version < schema.VERSION:
            from brood_engine.journal import migration

            migration.from_version_1(connection)
    except sqlite3.OperationalError as error:
        way_out = advice(error, os.path.dirname(path))
        raise CannotServe(f"cannot open the journal {path} ({error}); {way_out}") from None
    except (sqlite3.DatabaseError, ValueError, KeyError) as error:
        raise damaged(path, error) from None
    return connection


def check_version(home: str) -> None:
    """Raises CannotServe if the journal there is from a newer Brood."""
    if os.path.exists(path := os.path.join(home, NAME)):
        with _reader(path) as reader:
            _version(reader, path)


def _reader(path: str) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(f"{Path(path).as_uri()}?mode=ro", uri=True))


def _version(reader: sqlite3.Connection, path: str) -> int:
    version: int = reader.execute("PRAGMA user_version").fetchone()[0]
    if version > schema.VERSION:
        raise CannotServe(
            f"the journal {path} has format {version}, from a newer Brood, and this one reads "
            f"{schema.VERSION}; it has been left as it is: upgrade, or set another BROOD_HOME"
        )
    return version


def _create(path: str) -> None:
    """Create the file atomically, so that an empty or foreign one can only mean damage."""
    if os.path.exists(path + "-wal") and os.path.getsize(path + "-wal"):
        raise damaged(path, "it is missing, though its write-ahead log is there")
    draft = path + ".draft"
    os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))
    with contextlib.closing(sqlite3.connect(draft, isolation_level=None)) as connection:
        statements = ";".join(schema.STATEMENTS)
        connection.executescript(
            f"PRAGMA journal_mode = OFF; BEGIN; {statements}; COMMIT; PRAGMA journal_mode = WAL"
        )
    os.rename(draft, path)


def _inspect(path: str) -> int:
    """Check the file for damage, without changing it. Gives the version of its format."""
    with open(path, "rb") as file:  # SQLite would delete the log of a file that it finds empty
        if file.read(16) != b"SQLite format 3\0":
            raise damaged(path, "it is not an SQLite file")
    with _reader(path) as reader:
        version = _version(reader, path)
        if reader.execute("PRAGMA application_id").fetchone() != (schema.APPLICATION,):
            raise damaged(path, "it is not Brood's")
        if os.path.getsize(path) <= _LARGEST_CHECKED:
            (finding,) = reader.execute("PRAGMA quick_check(1)").fetchone()
            if finding != "ok":
                raise damaged(path, finding.splitlines()[-1])
    return version
