"""Pools, priorities and `after`: who waits, for what, and in which order they start."""

import os

import pytest

from faults import cut_the_power, gist, gist_of
from rig import FOREVER, sleepers, until, until_sleeping


def state(engine, worker):
    return engine.call("worker", id=worker)["state"]


def queued(waiting):
    return {"kind": "queued", "waiting": waiting}


def pool(engine, name):
    [row] = [row for row in engine.call("pools") if row["pool"] == name]
    return row["jobs"], row["running"], row["queued"]


def test_a_pool_runs_no_more_than_its_jobs_and_the_cap_refuses_none(engine, tmp_path):
    engine.call("session.open", session="default", policy={"cap": 4}, cwd=str(tmp_path))
    engine.call("pool.set", pool="tests", jobs=3)

    ids = [
        engine.spawn("echo + >> log; sleep 0.01; echo - >> log", pool="tests") for _ in range(40)
    ]

    results = engine.call("await_all", ids=ids)
    marks = [1 if mark == "+" else -1 for mark in (tmp_path / "log").read_text().split()]
    assert len(marks) == 80 and max(sum(marks[:n]) for n in range(81)) <= 3
    assert len(engine.events("done")) == len(results) == 40


def test_a_queued_worker_has_no_process_and_can_be_raced_cancelled_and_timed_out(engine):
    engine.call("pool.set", pool="paused", jobs=0)
    raced, cancelled = (engine.spawn(FOREVER, pool="paused") for _ in range(2))
    late = engine.spawn(FOREVER, pool="paused", deadline=0.05)

    assert state(engine, raced) == queued("pool") and "pid" not in engine.call("worker", id=raced)
    assert engine.refusal("await", id=raced, timeout=0).kind == "timeout"
    row = engine.call("cancel", id=cancelled)
    assert gist(row["state"]["outcome"]) == "cancelled" and row["waited"] == row["elapsed"]
    assert gist_of(engine, late) == "timed_out"
    engine.call("race", ids=[raced, engine.spawn("true")])
    assert pool(engine, "paused") == (0, 0, 0) and not sleepers()


def test_a_new_size_takes_effect_at_once_and_stops_nothing(engine):
    engine.call("pool.set", pool="p", jobs=1)
    for _ in range(4):
        engine.spawn(FOREVER, pool="p")

    engine.call("pool.set", pool="p", jobs=3)
    assert pool(engine, "p") == (3, 3, 1)
    until_sleeping(3)
    engine.call("pool.set", pool="p", jobs=0)
    assert pool(engine, "p") == (0, 3, 1)
    engine.call("run", body="true", pool="new")
    assert pool(engine, "new") == (len(os.sched_getaffinity(0)), 0, 0) and len(sleepers()) == 3


def test_priority_comes_first_then_the_sessions_turn_then_age(engine, tmp_path):
    engine.call("pool.set", pool="p", jobs=0)
    ids = []
    for name, priority in [("a1", 0), ("a2", 0), ("a3", 0), ("b1", 0), ("b2", 0), ("b3", 5)]:
        engine.call("session.open", session=name[0], cwd=str(tmp_path))
        ids.append(
            engine.spawn(f"echo {name} >> log", session=name[0], pool="p", priority=priority)
        )

    engine.call("pool.set", pool="p", jobs=1)

    engine.call("await_all", ids=ids)
    assert (tmp_path / "log").read_text().split() == ["b3", "a1", "b1", "a2", "b2", "a3"]


def test_nesting_in_a_pool_of_one_does_not_deadlock(engine):
    engine.call("pool.set", pool="one", jobs=1)
    inner = "brood run --pool one 'brood run --pool one echo deep'"

    assert engine.stdout(f"{inner} & {inner}; wait", pool="one") == "deep\ndeep\n"


def test_a_pars_bodies_take_their_turns_in_its_pool(engine):
    engine.call("pool.set", pool="p", jobs=2)
    first = engine.spawn(FOREVER, pool="p")
    engine.spawn({"kind": "par", "bodies": [FOREVER] * 5}, pool="p")
    until_sleeping(2)
    assert pool(engine, "p") == (2, 2, 4)

    engine.call("cancel", id=first)

    assert pool(engine, "p") == (2, 2, 3)


def test_a_pars_window_reopens_when_other_workers_end(engine, gate):
    engine.call("session.open", session="default", policy={"cap": 8})
    others = [engine.spawn(FOREVER) for _ in range(5)]
    both = engine.spawn({"kind": "par", "bodies": [gate.wait, f"touch {gate.path}"], "jobs": 0})

    for worker in others:
        engine.call("cancel", id=worker)

    assert gist_of(engine, both) == "ok"


def test_what_a_pars_bodies_spawn_waits_for_the_cap(engine):
    engine.call("session.open", session="default", policy={"cap": 4})
    par = {"kind": "par", "bodies": ["brood run 'brood run echo x'"] * 4, "jobs": 0}

    assert engine.stdout(par) == "x\n" * 4


@pytest.mark.parametrize("accident", ["crash", "restart", "sigterm", "power cut"])
def test_queued_work_outlasts_the_engine_and_the_machine(engine, tmp_path, accident):
    engine.call("pool.set", pool="p", jobs=0)
    place = {"cwd": str(tmp_path), "env": {"WORD": "kept"}}
    first = engine.spawn("echo $WORD >> log", pool="p", **place)
    second = engine.spawn("cat log", after=[first], **place)
    bodies = {"kind": "par", "bodies": ["echo $WORD"] * 2, "keep_going": True}
    par = engine.spawn(bodies, pool="p", **place)

    if accident == "restart":
        engine.restart()
    else:
        {"crash": type(engine).kill, "sigterm": type(engine).stop}.get(accident, cut_the_power)(
            engine
        )
        engine.start()

    assert (state(engine, first), state(engine, second)) == (queued("pool"), queued("after"))
    engine.call("pool.set", pool="p", jobs=1)
    results = engine.call("await_all", ids=[second, par, first])
    assert [result["stdout"]["data"] for result in results] == ["kept\n", "kept\nkept\n", ""]


def test_a_worker_starts_once_all_its_dependencies_have_succeeded(engine, gate, tmp_path):
    early = engine.settled("true")
    slow = engine.spawn(f"{gate.wait}; echo made > {tmp_path}/file")
    worker = engine.spawn(f"cat {tmp_path}/file", after=[early, slow])
    assert state(engine, worker) == queued("after")

    gate.open()

    assert engine.call("await", id=worker)["stdout"]["data"] == "made\n"
    assert [(row["claimed"], row["observed"]) for row in engine.call("workers")] == [
        (False,) * 2
    ] * 2


@pytest.mark.parametrize("how", ["fails", "is cancelled", "had failed"])
def test_a_dependencys_failure_fails_the_whole_chain_unstarted(engine, gate, tmp_path, how):
    head = engine.spawn(f"{gate.wait}; exit 3", title="build")
    if how == "had failed":
        gate.open()
        engine.until_done(head)
    chain = [head]
    for _ in range(3):
        chain.append(engine.spawn(f"touch {tmp_path}/ran", after=[chain[-1]]))

    engine.call("cancel", id=head) if how == "is cancelled" else gate.open()

    errors = [engine.failure("await", id=worker)["outcome"]["error"] for worker in chain[1:]]
    assert [(error["reason"], error["worker"]) for error in errors] == [
        ("dependency", worker) for worker in chain[:-1]
    ]
    assert "build" in errors[0]["message"] and not (tmp_path / "ran").exists()


def test_a_bad_option_is_refused_and_changes_nothing(start_engine):
    engine = start_engine("--max-queued", "2")
    owner = engine.spawn(FOREVER)
    waiting = [engine.spawn("true", after=[owner]) for _ in range(2)]

    for params, kind, words in [
        ({"after": [99]}, "unknown_worker", "99"),
        ({"retries": -1}, "invalid_params", "retries"),
        ({"time_limit": -1}, "invalid_params", "time_limit"),
        ({"pool": "two words"}, "invalid_params", "not a pool's name"),
        ({"pool": "new"}, "cap", "--max-queued"),
        ({"owner": owner, "after": [owner]}, "invalid_params", "neither would"),
        ({"owner": owner, "after": waiting}, "invalid_params", "neither would"),
        ({"service": {"pattern": "("}}, "invalid_params", "pattern"),
    ]:
        refusal = engine.refusal("spawn", body="true", **params)
        assert (refusal.kind, words in refusal.message) == (kind, True), refusal.message

    assert engine.listed() == [owner, *waiting] and engine.call("pools") == []
    assert engine.refusal("pool.set", pool="p", jobs=-1).kind == "invalid_params"


def test_closing_a_session_stops_a_long_queue_without_starting_any(engine, tmp_path):
    engine.call("pool.set", pool="p", jobs=1)
    socket = engine.websocket()
    socket.call("spawn", body=FOREVER, pool="p")
    for request in [
        socket.send("spawn", body=f"touch {tmp_path}/ran", pool="p") for _ in range(700)
    ]:
        socket.result(request)

    report = engine.call("session.close")

    assert (len(report["cancelled"]), report["unobserved"]) == (701, [])
    until(lambda: pool(engine, "p") == (1, 0, 0))
    assert not (tmp_path / "ran").exists()
