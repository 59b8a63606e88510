"""The journal stores an environment once, and only while a worker needs it."""

import contextlib
import sqlite3


def stored(engine):
    engine.call("history")  # which brings the journal up to date
    with contextlib.closing(sqlite3.connect(engine.home / "journal.db")) as journal:
        return journal.execute("SELECT count(*) FROM environments").fetchone()[0]


def test_queued_workers_share_an_environment_that_survives_a_crash_and_goes_with_them(engine):
    engine.call("pool.set", pool="held", jobs=0)
    workers = [engine.spawn("echo $N", pool="held", env={"N": n}) for n in "aab"]
    assert engine.stdout("echo $N", env={"N": "c"}) == "c\n"
    assert 2 <= stored(engine) <= 3

    engine.kill()
    engine.start()
    engine.call("pool.set", pool="held", jobs=1)

    results = engine.call("await_all", ids=workers)
    assert [result["stdout"]["data"] for result in results] == ["a\n", "a\n", "b\n"]
    assert stored(engine) == 0
