"""A journal that cannot be read is refused, and nothing in its folder is harmed."""

import os

import pytest

from faults import (
    journal,
    refusal_to_start,
)

pytestmark = pytest.mark.slow


def from_a_newer_version(path):
    with journal(path.parent) as database:
        database.execute("PRAGMA user_version = 9999")


def with_a_torn_record(path):
    with journal(path.parent) as database:
        database.execute("UPDATE held SET record = substr(record, 1, 20)")


def with_a_zeroed_page(path):
    data = path.read_bytes()
    path.write_bytes(data[:8192] + bytes(4096) + data[12288:])


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (from_a_newer_version, "newer"),
        (with_a_torn_record, "damaged"),
        (with_a_zeroed_page, "damaged"),
        (lambda path: os.truncate(path, 0), "damaged"),
        (lambda path: os.truncate(path, 10_000), "damaged"),
        (lambda path: path.write_text("not a database\n" * 1000), "damaged"),
    ],
)
def test_a_journal_that_cannot_be_read_is_named_and_left_untouched(engine, spoil, complaint):
    worker = engine.spawn("seq 10000")
    engine.until_done(worker)
    engine.stop()
    path = engine.home / "journal.db"
    sound = path.read_bytes()
    spoil(path)
    spoilt = path.read_bytes()

    message = refusal_to_start(engine)

    assert complaint in message and str(path) in message
    assert path.read_bytes() == spoilt
    path.write_bytes(sound)
    assert engine.start().call("await", id=worker)["stdout"]["data"].endswith("\n10000\n")


def test_a_refused_journal_keeps_its_write_ahead_log_and_its_workers(engine, gate):
    worker = engine.spawn(f"{gate.wait}; echo survived")
    engine.kill()
    path, log = engine.home / "journal.db", engine.home / "journal.db-wal"
    sound, logged = path.read_bytes(), log.read_bytes()
    path.write_bytes(b"")

    assert "damaged" in refusal_to_start(engine)

    assert log.read_bytes() == logged
    path.write_bytes(sound)
    gate.open()
    assert engine.start().call("await", id=worker)["stdout"]["data"] == "survived\n"
