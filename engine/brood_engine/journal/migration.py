"""From format 1 to format 2, in one transaction: a crash leaves the old journal as it was.

It works on plain JSON, so that it does not change when the core does. Output files stay where they
are. Values, which format 1 kept inside outcomes, stay in the journal as inline bytes.
"""

import base64
import sqlite3
from typing import Any

from msgspec.json import decode, encode

from brood_engine.journal import schema

Json = dict[str, Any]

_OLD_TABLES = ("meta", "sessions", "held", "past", "bodies", "children", "events", "receipts")
_RENAMED = {
    "serial": "session_serial",
    "started": "born_at",
    "names": "has_children",
    "wiped": "output_deleted",
}
_KEPT = (
    "id kind session title command born owner in_gather depth index meta announced announces "
    "watched has_pty deadline tether host pid usage disk abandoned culprit observed discarded "
    "named expires expired purge keys fan"
).split()


def from_version_1(connection: sqlite3.Connection) -> None:
    run = connection.execute
    with connection:
        run("BEGIN IMMEDIATE")
        for table in _OLD_TABLES:
            run(f"ALTER TABLE {table} RENAME TO old_{table}")
        for statement in schema.STATEMENTS:
            run(statement)
        run("INSERT INTO meta SELECT * FROM old_meta")
        _copy_sessions(connection)
        _copy_workers(connection)
        for table in _OLD_TABLES:
            run(f"DROP TABLE old_{table}")


def _copy_sessions(connection: sqlite3.Connection) -> None:
    run, default_scope = connection.execute, None
    for name, closed, expired, text in run("SELECT * FROM old_sessions"):
        session = _with_env(decode(text))
        if name == "default":
            default_scope = str(session["serial"])
        run("INSERT INTO sessions VALUES (?, ?, ?, ?)", (name, closed, expired, encode(session)))
    run("INSERT INTO meta SELECT 'expired_seq', coalesce(max(expired), 0) FROM sessions")
    for session, seq, at, text in run("SELECT * FROM old_events"):
        event = _with_waited({**decode(text), "at": at})
        run("INSERT INTO events VALUES (?, ?, ?, ?)", (session, seq, at, encode(event)))
    for scope, key, purge, text in run("SELECT * FROM old_receipts"):
        record = decode(text)
        record["scope"] = scope = "default" if scope == default_scope else scope
        if record.get("answer"):
            record["answer"] = encode(_with_waited(decode(base64.b64decode(record["answer"]))))
        run("INSERT INTO keys VALUES (?, ?, ?, ?)", (scope, key, purge, encode(record)))


def _copy_workers(connection: sqlite3.Connection) -> None:
    """All go into `held`, from which the journal fills its indexes when it opens."""
    run = connection.execute
    run("INSERT INTO held SELECT id, NULL, '' FROM old_past")
    for number, text in run("SELECT id, record FROM old_past"):
        run("INSERT INTO past VALUES (?, ?)", (number, encode(_worker(decode(text)))))
    for number, text in run("SELECT * FROM old_held WHERE id NOT IN (SELECT id FROM old_past)"):
        run("INSERT INTO held VALUES (?, NULL, ?)", (number, encode(_worker(decode(text)))))
    for number, text in run("SELECT * FROM old_bodies"):
        run("INSERT INTO bodies VALUES (?, 0, ?)", (number, b'{"bodies":%b}' % text))
    for owner, number, text in run("SELECT * FROM old_children"):
        child = decode(text)
        value = _take_value(child["outcome"])
        row = owner, number, encode(child), value and encode(_inline(value))
        run("INSERT INTO children VALUES (?, ?, ?, ?, 0)", row)


def _worker(old: Json) -> Json:
    new = {_RENAMED.get(name, name): old[name] for name in (*_KEPT, *_RENAMED) if name in old}
    ending, outcome = old.get("ending"), old.get("outcome")
    state = new["state"] = {"stop": old.get("verdict"), "cooperative": old.get("gentle", False)}
    if outcome:
        state.update(name="settled", outcome=outcome, elapsed=old.get("elapsed", 0.0))
        state["at"] = old["settled"]
    elif ending is None:
        state["name"] = "running"
    elif old.get("halted") or state["stop"] or ending["kind"] != "ok" or "fan" in old:
        state.update(name="halting", outcome=ending)
    else:
        state["name"] = "joining"
    decider = old.get("fan", {}).get("decider")
    for value in map(_take_value, filter(None, (decider and decider[1], ending, outcome))):
        if value:
            new["value"] = _inline(value)
    for stream in ("stdout", "stderr"):
        if stream in old and not old.get("wiped"):
            new[stream] = [old[stream]]
    if old.get("plan"):
        new["plan"] = _with_env(old["plan"])
    if old.get("busy") or (old.get("left") is not None and "purge" not in old):
        kept = {name: old[name] for name in ("keeper", "signalled", "left", "stuck") if name in old}
        new["processes"] = {"started_as": old["id"], **kept}
    if old.get("claimed"):
        new["claim"] = next((how for how in ("joined", "cancelled") if old.get(how)), "taken")
    return new


def _take_value(outcome: Json) -> bytes | None:
    value = outcome.pop("value", None)
    return None if value is None else encode(value)


def _inline(data: bytes) -> list[Any]:
    return [[len(data), data, []]]


def _with_env(record: Json) -> Json:
    record["env"] = record.pop("place", None)
    return record


def _with_waited(data: Any) -> Any:
    """Rows have gained `waited`, and a queued one says what it waits for."""
    if isinstance(data, dict):
        for row in [data] if "state" in data else data.get("unobserved", ()):
            row["waited"] = 0.0
            if row["state"]["kind"] == "queued":
                row["state"]["waiting"] = "cluster"
    return data
