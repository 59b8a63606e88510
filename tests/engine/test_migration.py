"""A migration of the journal happens whole or not at all."""

import functools
import itertools
import os
import shutil
import signal
import sqlite3

import pytest

from brood_engine.journal import database
from brood_engine.settings import CannotServe
from faults import journal
from rig import ROOT

CONNECT = sqlite3.connect


@pytest.fixture
def old_journal(home):
    shutil.copytree(ROOT / "tests/support/fixtures/journal-v1", home)
    return str(home / database.NAME)


def contents(home):
    with journal(home) as connection:
        return [*connection.iterdump(), connection.execute("PRAGMA user_version").fetchone()]


def connect_and_die(statements, *arguments, **options):
    """The process is killed as the connection begins its statement of this number."""
    connection, begun = CONNECT(*arguments, **options), itertools.count(1)
    connection.execute("PRAGMA cache_size = 1")  # so that half-done work reaches the disk
    connection.set_trace_callback(
        lambda _: next(begun) == statements and os.kill(os.getpid(), signal.SIGKILL)
    )
    return connection


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_crash_at_any_statement_leaves_the_old_journal_as_it_was(home, old_journal, tmp_path):
    before = contents(home)
    undisturbed = shutil.copytree(home, tmp_path / "undisturbed")
    database.connect(str(undisturbed / database.NAME)).close()

    for statements in itertools.count(1):
        if not (pid := os.fork()):
            try:
                sqlite3.connect = functools.partial(connect_and_die, statements)
                database.connect(old_journal)
            finally:
                os._exit(0)
        if os.waitpid(pid, 0)[1] != signal.SIGKILL:
            break
        # From a copy, so that the next try too starts with what the crash has left.
        assert contents(shutil.copytree(home, tmp_path / "copy")) == before
        shutil.rmtree(tmp_path / "copy")

    assert statements > 50 and contents(home) == contents(undisturbed) != before


def test_a_disk_that_fills_up_is_named_and_leaves_the_old_journal(home, old_journal, monkeypatch):
    def connect_without_room(*arguments, **options):
        connection = CONNECT(*arguments, **options)
        connection.execute("PRAGMA max_page_count = 1")  # no more than it has
        return connection

    before = contents(home)
    monkeypatch.setattr(sqlite3, "connect", connect_without_room)

    with pytest.raises(CannotServe, match="free some space"):
        database.connect(old_journal)

    assert contents(home) == before
