"""Pools, dependencies, retries, services and history, through both Python APIs."""

import itertools
import sys
from datetime import UTC, datetime, timedelta

import pytest

import brood
from brood._core import history
from programs import fails_until
from rig import FOREVER, sleepers


def test_a_pool_runs_its_workers_by_priority_and_counts_them(s, tmp_path):
    assert s.set_pool("builds", 0).jobs == 0
    workers = [
        s.spawn(f"echo {n} >> order", pool="builds", priority=n, cwd=tmp_path) for n in (1, 3, 2)
    ]
    assert [(p.pool, p.running, p.queued) for p in s.pools()] == [("builds", 0, 3)]
    assert workers[0].row().state.waiting == "pool"

    s.set_pool("builds", 1)

    assert all(worker.capture().waited > 0 for worker in workers)
    assert (tmp_path / "order").read_text().split() == ["3", "2", "1"]


def test_after_takes_handles_and_ids_and_a_failed_one_is_named(s, gate):
    first, broken = s.spawn(gate.wait), s.spawn("exit 3")
    second = s.spawn("echo second", after=first)
    never = s.spawn("echo never", after=[second, broken.id])

    with pytest.raises(brood.WorkerFailed) as failure:
        never.wait()
    assert (failure.value.error.reason, failure.value.error.worker) == ("dependency", broken.id)
    assert second.row().state.waiting == "after"
    gate.open()
    assert second.capture().stdout == b"second\n"
    broken.discard()


def test_the_result_is_the_last_attempts_and_a_time_limit_bounds_each(s, tmp_path):
    flaky = s.capture(fails_until(3), retries=5, cwd=tmp_path)
    hung = s.capture(FOREVER, retries=1, time_limit=0.05, check=False)

    assert (flaky.attempts, flaky.stdout, len(flaky.children)) == (3, b"attempt 3\n", 2)
    assert (hung.attempts, hung.status, sleepers()) == (2, 124, [])


@pytest.mark.parametrize("crash", [False, True])
def test_a_stream_goes_on_to_each_later_attempt(engine, tmp_path, new_gate, crash):
    first, second = new_gate(), new_gate()
    command = (
        f"if mkdir once 2>&-; then echo a; {first.wait}; echo b; exit 1; fi; "
        f"echo c; {second.wait}; echo d"
    )
    with brood.session() as s:
        worker = s.spawn(command, retries=1, cwd=tmp_path)
        pieces = worker.stream()
        seen = [next(pieces)]
        if crash:
            engine.kill()
        first.open()
        if crash:
            engine.start()
            engine.until_output(worker.id, "c")
        seen += itertools.islice(pieces, 2)
        second.open()
        seen += pieces

    assert [(p.offset, p.data) for p in seen] == [
        (0, b"a\n"),
        (2, b"b\n"),
        (0, b"c\n"),
        (2, b"d\n"),
    ]
    assert worker.id < seen[0].attempt == seen[1].attempt < seen[2].attempt == seen[3].attempt


def test_work_starts_once_its_service_answers(s, tmp_path):
    serve = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "0"]
    server = s.spawn(serve, service={"http": "/"}, cwd=tmp_path)

    s.run("true", after=[server, s.spawn(FOREVER, service=True)])

    assert server.row().ready
    assert server.wait_for(port=0).port == server.wait_for(http="/").port > 0
    with pytest.raises(brood.Conflict):
        server.wait_for("never printed", fail_on="GET /")


def test_history_is_of_every_session_and_is_read_in_pages(engine, s, monkeypatch):
    monkeypatch.setattr(history, "_PAGE", 2)
    other = engine.settled("true")
    ours = [s.capture(f"exit {n % 2}", meta={"n": n}, check=False).id for n in range(4)]

    def ids(**filters):
        return [row.id for row in s.history(**filters)]

    assert ids(limit=None) == ids(since=timedelta(hours=1)) == [*ours[::-1], other]
    assert ids(limit=3) == ours[:0:-1]
    assert ids(session=s.name, failed=False) == [ours[2], ours[0]]
    assert ids(meta={"n": 1}) == ids(text="EXIT 1", before=ours[3]) == [ours[1]]
    assert ids(until=datetime(2000, 1, 1, tzinfo=UTC)) == []


def test_a_star_gives_the_workers_and_events_of_all_sessions(engine, s):
    engine.call("session.close", session=engine.call("session.open")["session"])
    other, ours = engine.spawn(FOREVER), s.spawn(FOREVER).id

    assert [row.id for row in s.workers(session="*")] == [other, ours]
    events = s.events(session="*", timeout=0)
    assert [event.kind for event in events] == ["closed", "born", "born"]


def test_an_open_par_takes_bodies_until_it_is_closed(s):
    def pair(n: int) -> tuple[int, int]:
        return n, n

    par = s.spawn(brood.Par(["true"], titles=["first"], open=True))
    par.add([brood.call(pair, 2)], titles=["second"])
    assert not par.is_done()
    par.add(close=True)

    result = par.capture()
    assert result.value == [None, (2, 2)]
    assert [child.title for child in result.children] == ["first", "second"]


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"after": 999}, brood.UnknownWorker, "999"),
        ({"retries": -1}, brood.InvalidParams, "retries"),
        ({"pool": "two words"}, brood.InvalidParams, "pool's name"),
        ({"time_limit": float("nan")}, brood.InvalidParams, "time_limit"),
    ],
)
def test_a_bad_option_is_refused_and_changes_nothing(sync, options, error, cause):
    with pytest.raises(error, match=cause):
        sync.spawn("true", **{"pool": "new", **options})
    assert sync.workers() == sync.pools() == []


def test_an_error_that_leaves_a_gather_names_the_service_that_stopped_it(sync, gate):
    with pytest.raises(brood.BroodError) as raised, sync.gather():
        sync.spawn(f"{gate.wait}; echo disk full; exit 3", service=True, title="db")
        sync.run(f"touch {gate.path}; {FOREVER}")

    [note] = raised.value.__notes__
    assert "(db) is a service, and ended with status" in note and note.endswith("disk full")


def test_a_slow_reader_skips_no_attempt(engine, sync, gate, tmp_path):
    command = f"{fails_until(3)} || {{ {gate.wait}; exit 1; }}"
    worker = sync.spawn(command, retries=2, cwd=tmp_path)
    pieces = worker.stream()
    first = next(pieces)
    gate.open()
    engine.until_done(worker.id)

    assert [piece.data for piece in (first, *pieces)] == [b"attempt %d\n" % n for n in (1, 2, 3)]
