"""`history`, and the calls that look at every session."""

import random
import time

from faults import journal
from rig import FOREVER, until


def ids(engine, **filters):
    return [row["id"] for row in engine.call("history", **filters)]


def test_any_mix_of_filters_gives_what_a_plain_search_would(engine):
    dice, socket = random.Random(1), engine.websocket()
    engine.call("pool.set", pool="p", jobs=0)
    for name in "abc":
        socket.call("session.open", session=name)
    for _ in range(300):  # neither kind starts a process
        meta = {"turn": dice.randrange(5), "tag": dice.choice(["x", "é", [1], None, 1.0])}
        about = {"session": dice.choice("abc"), "title": dice.choice(["Café", "100%", "a_b", "ab"])}
        fails = {"body": "true", "pool": "p", "deadline": 0}
        how = dice.choice([fails, {"body": {"kind": "par", "bodies": []}}])
        socket.call("spawn", meta=meta, discard=True, **about, **how)
    until(lambda: len(ids(engine, limit=1000)) == 300)
    rows = engine.call("history", limit=1000)
    engine.call("session.close", session="c")
    engine.kill()
    engine.start()
    checks = {
        "session": lambda row, name: row["session"] == name,
        "failed": lambda row, failed: (row["state"]["outcome"]["kind"] != "ok") == failed,
        "since": lambda row, instant: row["settled"] >= instant,
        "until": lambda row, instant: row["settled"] <= instant,
        "text": lambda row, text: text.lower() in f"{row['title']}\n{row['command']}".lower(),
        "meta": lambda row, meta: all(row["meta"][name] == meta[name] for name in meta),
        "before": lambda row, number: row["id"] < number,
    }

    for _ in range(150):
        choices = {
            "session": dice.choice("abcd"),
            "failed": dice.random() < 0.5,
            "since": dice.choice(rows)["settled"],
            "until": dice.choice(rows)["settled"],
            "text": dice.choice(["CAFÉ", "%", "_", "true", '"']),
            "meta": dict(
                dice.sample(sorted(dice.choice(rows)["meta"].items()), dice.randint(1, 2))
            ),
            "before": dice.randrange(320),
        }
        filters = dict(dice.sample(sorted(choices.items()), dice.randint(0, 3)))
        limit = dice.choice([1, 7, 100])
        fitting = [r["id"] for r in rows if all(checks[f](r, v) for f, v in filters.items())]
        assert ids(engine, limit=limit, **filters) == fitting[:limit], filters


def test_a_row_outlasts_its_output_and_holds_no_environment(start_engine):
    engine = start_engine("--claimed-retention", "0")
    engine.spawn(FOREVER, title="still running")
    worker = engine.failure("run", body="seq 5000; exit 3", env={"SECRET": "hunter2"})["id"]

    until(lambda: not (engine.home / "output" / str(worker)).exists())

    [row] = engine.call("history")
    assert (row["id"], row["state"]["outcome"]["error"]["status"]) == (worker, 3)
    assert engine.refusal("read", id=worker).kind == "expired"
    with journal(engine.home) as database:
        [(record,)] = database.execute("SELECT record FROM past")
    assert b"env" not in record


def test_the_history_keeps_the_newest_rows_up_to_its_limit(start_engine):
    engine = start_engine("--max-history", "5")

    made = [engine.call("run", body={"kind": "par", "bodies": []})["id"] for _ in range(80)]

    assert ids(engine) == made[:-6:-1]


def test_old_rows_leave_the_history_and_the_journal(start_engine):
    engine = start_engine("--history-retention", "0.1", "--claimed-retention", "0")
    engine.call("run", body="true", meta={"turn": 1})

    until(lambda: not ids(engine))

    with journal(engine.home) as database:
        until(lambda: not database.execute("SELECT * FROM past").fetchall())
    assert engine.refusal("worker", id=1).kind == "expired"


def test_a_star_stands_for_every_session(engine):
    socket, began = engine.websocket(), time.time()
    socket.call("subscribe", session="*")
    made = []
    for name in "abab":
        engine.call("session.open", session=name)
        made.append(engine.settled("true", session=name))

    assert engine.listed(session="*") == made
    events = engine.events("done", session="*")
    assert [event["id"] for event in events] == made
    assert [socket.event("done") for _ in made] == events
    assert all(began <= event["at"] <= time.time() for event in events)
