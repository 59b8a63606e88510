"""Deleting what has been kept long enough. Each function does a short step of it."""

import math
from collections.abc import Iterator

from brood_engine.core.worker import Worker
from brood_engine.journal.journal import Journal
from brood_protocol.params import History

STEP = 200


def due_workers(journal: Journal, now: float) -> list[Worker]:
    query = "SELECT id FROM retained WHERE due <= ? ORDER BY due LIMIT ?"
    found = (journal.past_worker(number) for (number,) in journal.rows(query, now, STEP))
    return [worker for worker in found if worker]


def on_disk(journal: Journal) -> Iterator[tuple[int, float]]:
    """Each past worker with files, and when they are due: successes first, then oldest first."""
    journal.catch_up()
    query = "SELECT id, due FROM retained WHERE disk > 0 ORDER BY failed, due LIMIT ? OFFSET ?"
    skip, count = 0, 16
    while rows := journal.rows(query, count, skip):
        yield from rows
        skip, count = skip + count, 4 * count


def next_due(journal: Journal) -> float:
    """When the next output or key is due for deletion."""
    due = journal.rows(
        "SELECT (SELECT min(due) FROM retained), (SELECT min(purge) FROM keys WHERE purge NOT NULL)"
    )[0]
    return min((float(when) for when in due if when is not None), default=math.inf)


def postpone(journal: Journal, dues: dict[int, float]) -> None:
    with journal.transaction():
        for number, due in dues.items():
            journal.rows("UPDATE retained SET due = ? WHERE id = ?", due, number)


def forget_children(journal: Journal, owner: int) -> bool:
    """Delete some of an owner's rows in `children` and `parts`. False once there are none."""
    before = journal.connection.total_changes
    for table, key in (("children", "id"), ("parts", "stream, start")):
        some = f"SELECT {key} FROM {table} WHERE owner = ?1 LIMIT {10 * STEP}"
        journal.rows(f"DELETE FROM {table} WHERE owner = ?1 AND ({key}) IN ({some})", owner)
    return journal.connection.total_changes - before >= 10 * STEP


def forget_workers(journal: Journal, workers: list[Worker]) -> None:
    """Delete all but the history rows of these workers, whose output has been deleted."""
    with journal.transaction():
        for worker in workers:
            for key in worker.keys:
                journal.rows("DELETE FROM keys WHERE scope = ? AND key = ?", worker.key_scope, key)
            journal.rows("DELETE FROM retained WHERE id = ?", worker.id)
            journal.delete_if_unlisted(worker.id)


def forget_keys(journal: Journal, now: float) -> None:
    some = "SELECT scope, key FROM keys WHERE purge <= ? LIMIT ?"
    journal.rows(f"DELETE FROM keys WHERE (scope, key) IN ({some})", now, STEP)


def forget_history(journal: Journal, until: float, most: int) -> bool:
    """Delete some rows that settled before `until` or exceed `most`. False if there were none."""
    ids = next(journal.history.find(History(until=until, limit=STEP)), [])
    ids = ids or journal.history.oldest(max(0, min(journal.history.size() - most, STEP)))
    if ids:
        with journal.transaction():
            journal.drop_from_history(ids)
    return bool(ids)


def session_names(journal: Journal) -> list[str]:
    return [row[0] for row in journal.rows("SELECT name FROM sessions")]


def forget_events(journal: Journal, session: str, before: float) -> float:
    """Forget some of a session's old events; say when the oldest that is left was recorded."""
    query = "SELECT seq, at FROM events WHERE session = ? ORDER BY seq LIMIT ?"
    if (first := journal.rows(query, session, 1)) and first[0][1] <= before:
        last = max(seq for seq, at in journal.rows(query, session, STEP) if at <= before)
        with journal.transaction():
            journal.save_meta({"expired_seq": max(last, journal.last_expired_seq())})
            journal.rows("DELETE FROM events WHERE session = ? AND seq <= ?", session, last)
            journal.rows("UPDATE sessions SET expired = ? WHERE name = ?", last, session)
        first = journal.rows(query, session, 1)
    if not first:
        journal.rows("DELETE FROM sessions WHERE name = ? AND closed <= ?", session, before)
    return float(first[0][1]) if first else math.inf
