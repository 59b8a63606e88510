"""Waiting on several workers, and bodies that are made of other bodies."""

import pytest

from rig import CANCELLED, FOREVER, ending, on_sigterm, sleepers, until, until_sleeping


def par(*bodies, **options):
    return {"kind": "par", "bodies": bodies, **options}


def first_of(*bodies):
    return {"kind": "first_of", "bodies": bodies}


def running_rows(engine):
    return [row for row in engine.call("workers") if row["state"]["kind"] == "running"]


def until_progress(engine, worker, done):
    until(lambda: engine.call("worker", id=worker)["progress"]["done"] == done, f"{done} bodies")


def test_when_a_race_returns_its_losers_are_dead_and_unlisted(engine, gate):
    engine.call("session.open", session="default", policy={"grace": 900})
    losers = [engine.spawn(FOREVER), engine.spawn(on_sigterm(f"echo dying; {gate.wait}"))]
    until_sleeping(2)
    winner = engine.spawn("echo won")

    racing = engine.begin("race", ids=[*losers, winner], key="k")

    engine.until_output(losers[1], "dying")
    assert not racing.done()
    gate.open()
    result = racing.result()
    assert (result["id"], result["stdout"]["data"]) == (winner, "won\n")
    named = [(child["id"], ending(child["outcome"])) for child in result["children"]]
    assert named == [(loser, CANCELLED) for loser in losers]
    assert (sleepers(), engine.listed()) == ([], [])
    assert engine.call("race", ids=[*losers, winner], key="k") == result


def test_a_tie_goes_to_the_earlier_in_the_list_and_a_failure_can_win(engine):
    earlier, later = engine.settled("true"), engine.settled("exit 2")

    assert engine.call("first_settled", ids=[later, earlier]) == 0
    assert engine.listed() == [earlier, later]
    assert engine.failure("race", ids=[later, earlier])["id"] == later
    assert engine.listed() == []


def test_claimed_workers_do_not_compete(engine, gate):
    claimed, live = engine.call("run", body="true")["id"], engine.spawn(gate.wait)
    waiting = engine.begin("first_settled", ids=[claimed, live])
    engine.until_waiting()

    gate.open()

    assert waiting.result() == 1
    assert engine.call("race", ids=[claimed, live, live])["id"] == live
    for method in ("race", "first_settled"):
        assert engine.refusal(method, ids=[claimed, live]).kind == "claimed"
        assert engine.refusal(method, ids=[]).kind == "invalid_params"


def test_a_race_ends_when_its_last_runner_is_taken_from_it(engine):
    runners = [engine.spawn(FOREVER) for _ in range(2)]
    racing = engine.begin("race", ids=runners)
    engine.until_waiting()

    engine.call("cancel", id=runners[0])
    engine.until_waiting()
    engine.call("cancel", id=runners[1])

    assert racing.exception().kind == "claimed"


def test_a_races_timeout_harms_nothing_and_its_deadline_stops_all(engine):
    runners = [engine.spawn(FOREVER) for _ in range(2)]
    for method in ("race", "first_settled", "await_all"):
        assert engine.refusal(method, ids=runners, timeout=0.01).kind == "timeout"
        assert engine.refusal(method, ids=[*runners, 999]).kind == "unknown_worker"
    assert len(running_rows(engine)) == 2

    result = engine.failure("race", ids=runners, deadline=0.01)

    assert ending(result["outcome"]) == ("timed_out", 124)
    assert (sleepers(), engine.listed()) == ([], [])


def test_await_all_waits_for_all_and_raises_the_first_failure_in_the_list(engine, gate):
    ids = [engine.spawn(f"{gate.wait}; exit 1"), engine.settled("exit 2"), engine.spawn(gate.wait)]
    waiting = engine.begin("await_all", ids=ids)
    engine.until_waiting()
    assert not any(row["claimed"] for row in engine.call("workers", all=True))

    gate.open()

    data = waiting.exception().data
    assert data["result"] == data["results"][0]
    assert [ending(r["outcome"]) for r in data["results"]] == [("status", 1), ("status", 2), "ok"]
    assert engine.listed() == engine.call("await_all", ids=[]) == []


def test_await_all_claims_nothing_if_someone_else_claims_one(engine):
    ids = [engine.settled("exit 1"), engine.spawn(FOREVER)]
    waiting = engine.begin("await_all", ids=ids)
    engine.until_waiting()

    engine.call("cancel", id=ids[1])

    assert waiting.exception().kind == "claimed"
    [row] = engine.call("workers")
    assert (row["id"], row["observed"]) == (ids[0], False)


def test_a_par_far_wider_than_the_cap_runs_all_in_input_order(engine):
    result = engine.call("run", body=par(*(["echo", str(n)] for n in range(500)), jobs=0))

    assert result["stdout"]["data"] == "".join(f"{n}\n" for n in range(500))
    assert result["outcome"] == {"kind": "ok", "value": [None] * 500}
    assert sorted(child["index"] for child in result["children"]) == list(range(500))
    assert [event["kind"] for event in engine.events()] == ["born", "done"]
    assert engine.listed() == []


def test_the_window_slides_past_a_slow_body_and_order_is_kept(engine, new_gate):
    first, last = new_gate(), new_gate()
    bodies = [f"{first.wait}; echo 0", "echo 1", "echo 2", f"{last.wait}; echo 3", "echo 4"]
    worker = engine.spawn(par(*bodies, jobs=2))

    until_progress(engine, worker, 2)

    assert [row["command"] for row in running_rows(engine)[1:]] == [bodies[0], bodies[3]]
    assert engine.call("read", id=worker)["data"] == ""
    first.open()
    engine.until_output(worker, "0\n1\n2\n")
    last.open()
    assert engine.call("await", id=worker)["stdout"]["data"] == "0\n1\n2\n3\n4\n"


def test_a_par_leaves_a_quarter_of_the_cap_free_but_always_runs_one(engine):
    engine.call("session.open", session="default", policy={"cap": 8})
    worker = engine.spawn(par(*[FOREVER] * 20, jobs=0))
    assert len(running_rows(engine)) == 6
    engine.call("cancel", id=worker)
    assert (sleepers(), len(engine.listed(all=True))) == ([], 6)

    for _ in range(6):
        engine.spawn(FOREVER)
    assert engine.stdout(par("echo 1", "echo 2", jobs=0)) == "1\n2\n"

    engine.spawn(FOREVER)
    assert engine.stdout(par("echo 1", "echo 2", jobs=0)) == "1\n2\n"  # in the par's own place


def test_the_first_failure_in_time_ends_a_par_after_what_had_finished(engine, gate):
    bodies = [f"setsid {FOREVER} & {FOREVER}", "echo finished", f"{gate.wait}; echo why; exit 5"]
    worker = engine.spawn(par(*bodies, FOREVER, "echo never", jobs=3))
    until_sleeping(3)

    gate.open()

    result = engine.failure("await", id=worker)
    error = result["outcome"]["error"]
    assert (error["status"], error["command"]) == (5, bodies[2])
    assert result["stdout"]["data"] == "finished\nwhy\n"
    ended = {child["index"]: ending(child["outcome"]) for child in result["children"]}
    assert ended == {0: CANCELLED, 1: "ok", 2: ("status", 5), 3: CANCELLED}
    assert (sleepers(), engine.listed()) == ([], [])


def test_with_keep_going_all_run_and_the_first_failure_in_order_is_raised(engine, gate):
    bodies = [f"{gate.wait}; echo 0; exit 1", "echo 1; exit 2", "echo 2"]
    worker = engine.spawn(par(*bodies, jobs=2, keep_going=True))
    until_progress(engine, worker, 2)
    assert engine.call("worker", id=worker)["progress"] == {"done": 2, "failed": 1, "total": 3}

    gate.open()

    result = engine.failure("await", id=worker)
    assert (ending(result["outcome"]), result["stdout"]["data"]) == (("status", 1), "0\n1\n2\n")


def test_a_par_fails_if_one_of_its_bodies_is_cancelled(engine):
    worker = engine.spawn(par(FOREVER, FOREVER, jobs=0))

    engine.call("cancel", id=running_rows(engine)[-1]["id"])

    assert ending(engine.failure("await", id=worker)["outcome"]) == CANCELLED


def test_a_pars_deadline_times_it_out_and_starts_no_more(engine):
    result = engine.failure("run", body=par(*[FOREVER] * 3, jobs=1, keep_going=True), deadline=0.1)

    assert ending(result["outcome"]) == ("timed_out", 124)
    assert len(result["children"]) == 1
    assert (sleepers(), engine.listed()) == ([], [])


def test_pars_nest_and_their_values_keep_their_shape(engine):
    value = {"kind": "python", "function": "operator:add", "args": [1, 2]}
    body = par(par("echo a", value), par(), first_of(FOREVER, par("echo b >&2", "echo c")))

    result = engine.call("run", body=body, merge=True)

    assert result["outcome"]["value"] == [[None, 3], [], [None, None]]
    assert (result["stdout"]["data"], result["stderr"]["data"]) == ("a\nb\nc\n", "")


def test_nested_pars_share_a_small_cap_without_starving(engine):
    engine.call("session.open", session="default", policy={"cap": 8})
    inner = [par(*(f"echo {i}{j}" for j in range(6)), jobs=0) for i in range(6)]

    output = engine.stdout(par(*inner, jobs=0))

    assert output.split() == [f"{i}{j}" for i in range(6) for j in range(6)]


def test_first_of_ends_as_its_first_body_did_with_only_that_bodys_output(engine, gate):
    worker = engine.spawn(first_of(f"echo loser; {FOREVER}", f"{gate.wait}; echo winner"))
    until_sleeping()

    gate.open()

    assert engine.call("await", id=worker)["stdout"]["data"] == "winner\n"
    assert (sleepers(), engine.listed()) == ([], [])
    failed = engine.failure("run", body=first_of(FOREVER, "exit 3"))
    assert ending(failed["outcome"]) == ("status", 3)


def test_a_par_waits_until_a_whole_first_of_fits(engine):
    engine.call("session.open", session="default", policy={"cap": 8})

    output = engine.stdout(par(*[first_of("echo won", FOREVER, FOREVER)] * 3, jobs=0))

    assert output == "won\n" * 3


def test_a_par_in_a_first_of_leaves_its_rivals_their_room(engine):
    engine.call("session.open", session="default", policy={"cap": 8})

    output = engine.stdout(first_of(par(*["echo won"] * 9, jobs=0), FOREVER, FOREVER, FOREVER))

    assert output == "won\n" * 9


def test_a_fan_that_cannot_fit_is_refused_whole(start_engine):
    engine = start_engine("--max-bodies", "5")
    engine.call("session.open", session="default", policy={"cap": 3})

    assert engine.refusal("spawn", body=first_of(*["true"] * 4)).kind == "cap"
    assert "--max-bodies" in engine.refusal("spawn", body=par(par(*["true"] * 6))).message
    assert engine.refusal("spawn", body=first_of()).kind == "invalid_params"
    assert engine.refusal("spawn", body=par("true", [])).kind == "invalid_params"
    assert engine.listed(all=True) == []


def test_a_cancelled_body_is_out_of_a_first_of(engine, gate):
    race = engine.spawn({"kind": "first_of", "bodies": [FOREVER, f"{gate.wait}; echo won"]})

    engine.call("cancel", id=race + 1)
    gate.open()

    assert engine.call("await", id=race)["stdout"]["data"] == "won\n"


def test_a_pars_usage_is_that_of_its_bodies(engine):
    result = engine.call("run", body={"kind": "par", "bodies": ["true", "seq 99999 >/dev/null"]})

    bodies = [engine.call("worker", id=child["id"])["usage"] for child in result["children"]]
    assert result["usage"]["cpu"] == pytest.approx(sum(usage["cpu"] for usage in bodies))
    assert result["usage"]["max_rss"] == max(usage["max_rss"] for usage in bodies)
