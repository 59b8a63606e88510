"""Sessions: their cap, their policy, their ids and the report that a close gives (I7, I11)."""

from rig import FOREVER, ending, on_sigterm, sleepers, until_sleeping


def test_eight_spawns_at_once_under_a_cap_of_two_start_two(engine):
    engine.call("session.open", session="s", policy={"cap": 2})

    attempts = [engine.begin("spawn", body=FOREVER, session="s") for _ in range(8)]

    refusals = [error for attempt in attempts if (error := attempt.exception())]
    assert [refusal.code for refusal in refusals] == [1007] * 6
    assert all(word in refusals[0].message for word in ("2", "await", "cancel", "workers"))
    assert len(engine.listed(session="s")) == len(engine.events(session="s")) == 2
    assert engine.stdout("echo elsewhere") == "elsewhere\n"


def test_a_dying_worker_counts_against_the_cap_and_a_settled_one_does_not(engine, gate):
    engine.call("session.open", session="default", policy={"cap": 1, "grace": 900})
    engine.settled("true")
    dying = engine.spawn(on_sigterm(gate.wait))
    until_sleeping()
    assert engine.refusal("spawn", body="true", owner=dying).kind == "cap"
    engine.call("cancel", id=dying, wait=False)

    assert engine.refusal("spawn", body="true", key="k").kind == "cap"

    assert dying in engine.listed()
    gate.open()
    engine.until_done(dying)
    assert engine.spawn("true", key="k") > dying


def test_the_engines_limit_holds_across_sessions(start_engine):
    engine = start_engine("--max-workers", "1")
    engine.spawn(FOREVER)

    refusal = engine.refusal("spawn", body="true", session=engine.call("session.open")["session"])

    assert (refusal.kind, "--max-workers" in refusal.message) == ("cap", True)


def test_a_bad_or_missing_title_is_refused_before_anything_is_born(engine):
    engine.call("session.open", session="default", policy={"titles": "required"})

    for method in ("spawn", "run", "watch"):
        for title in ("", "  ", "two\nlines", "two\rlines", "ended\n", "x" * 201):
            refusal = engine.refusal(method, body="true", title=title)
            assert (refusal.kind, "title" in refusal.message) == ("invalid_params", True)
    for method in ("spawn", "run"):
        assert engine.refusal(method, body="true").code == 1008

    assert engine.listed(all=True) == engine.events() == []
    par = {"kind": "par", "bodies": ["true"]}
    assert engine.call("run", body=par, title="é" * 200)["title"] == "é" * 200


def test_the_command_serves_as_a_one_line_title(engine):
    def title(body):
        return engine.call("run", body=body)["title"]

    assert title("true") == title("true") == "true"
    assert title(["echo", "a b"]) == "echo 'a b'"
    assert title("true\ntrue\n").splitlines() == ["true true"]
    assert len(title("true " + "x" * 500)) == 200


def test_a_close_reports_only_the_failures_that_nobody_observed(engine):
    unseen, polled, awaited, kept, discarded = (engine.settled("exit 1") for _ in range(5))
    engine.settled("true")
    engine.call("poll", id=polled)
    engine.failure("await", id=awaited)
    engine.failure("await", id=kept, keep=True)
    engine.call("discard", id=discarded)
    running = engine.spawn(FOREVER)

    report = engine.call("session.close", key="k")

    assert [row["id"] for row in report["unobserved"]] == [unseen, polled]
    assert (report["cancelled"], sleepers()) == ([running], [])
    assert engine.call("session.close", key="k") == report
    [closed] = engine.events("closed")
    assert closed["unobserved"] == report["unobserved"]


def test_a_close_reports_a_failure_that_an_owner_had_yet_to_join(engine):
    in_worker = engine.settled("exit 1", owner=engine.spawn(FOREVER))
    in_gather = engine.settled("exit 2", owner=engine.call("gather.open")["id"])

    report = engine.call("session.close")

    assert [row["id"] for row in report["unobserved"]] == [in_worker, in_gather]


def test_a_close_reports_a_failure_inside_a_par_that_was_still_going(engine):
    par = {"kind": "par", "bodies": ["exit 3", FOREVER], "jobs": 1, "keep_going": True}
    engine.spawn(par)
    until_sleeping()

    [row] = engine.call("session.close")["unobserved"]

    assert ending(row["state"]["outcome"]) == ("status", 3)


def test_whoever_waits_on_a_worker_hears_that_its_session_closed(engine):
    waiting = engine.begin("await", id=engine.spawn(on_sigterm("exit 0")))
    until_sleeping()
    engine.until_waiting()

    engine.call("session.close")

    outcome = waiting.exception().data["result"]["outcome"]
    assert outcome == {"kind": "stopped", "cause": "session_closed"}


def test_a_close_that_cancels_overtakes_one_that_waits(engine):
    worker = engine.spawn(FOREVER)
    patient = engine.begin("session.close", running="wait")
    engine.until_waiting()

    report = engine.call("session.close")

    assert patient.result() == report == {"unobserved": [], "cancelled": [worker]}


def test_an_open_name_is_rejoined_and_a_closed_one_starts_afresh(engine):
    defaults = {"cap": 64, "grace": 2, "retention": 86400, "titles": "optional"}
    engine.call("session.open", session="café-1.x", policy={"cap": 3})
    old = engine.settled("true", session="café-1.x", key="k")

    rejoined = engine.call("session.open", session="café-1.x", policy={"grace": 1})
    assert rejoined["policy"] == {**defaults, "cap": 3, "grace": 1}
    assert engine.listed(session="café-1.x") == [old]

    engine.call("session.close", session="café-1.x")
    assert engine.call("sessions") == []
    assert engine.refusal("spawn", body="true", session="café-1.x").kind == "owner_closed"
    assert engine.call("session.open", session="café-1.x")["policy"] == defaults
    assert engine.listed(session="café-1.x", all=True) == engine.events(session="café-1.x") == []
    assert engine.spawn("true", session="café-1.x", key="k") > old


def test_sessions_keep_their_work_apart(engine):
    one, other = (engine.call("session.open")["session"] for _ in range(2))
    worker = engine.spawn(FOREVER, session=one, key="k")

    for method in ("await", "poll", "cancel", "discard", "worker", "read"):
        assert engine.refusal(method, id=worker, session=other).kind == "unknown_worker"
    assert engine.refusal("spawn", body="true", owner=worker, session=other).code == 1004
    assert engine.listed(session=other) == engine.listed() == engine.events(session=other) == []
    assert engine.call("worker", id=worker)["state"] == {"kind": "running"}
    assert engine.spawn(FOREVER, session=other, key="k") != worker
    engine.call("session.close", session=other)
    assert engine.call("is_done", id=worker) is False


def test_only_the_default_session_opens_by_itself(engine):
    assert engine.refusal("spawn", body="true", session="typo").code == 1005
    for method in ("workers", "gathers", "events", "gather.open", "session.close"):
        assert engine.refusal(method, session="typo").code == 1005
    for name in ("", "-x", "a b", "../x", "x\n", "x" * 65):
        assert engine.refusal("session.open", session=name).kind == "invalid_params"

    for _ in range(2):
        engine.call("run", body="true")
        assert [row["session"] for row in engine.call("sessions")] == ["default"]
        engine.call("session.close")


def test_workers_and_gathers_draw_ids_from_one_counter_that_never_goes_back(engine):
    ids = [engine.spawn("true"), engine.call("gather.open")["id"], engine.spawn("true")]
    engine.call("session.close")
    engine.restart()
    ids.append(engine.spawn("true", session=engine.call("session.open")["session"]))

    assert ids == sorted(set(ids))


def test_meta_comes_back_in_rows_and_events_and_values_do_not(engine):
    meta = {"call": ["é", 1.5, None, 2**70], "empty": {}}
    body = {"kind": "python", "function": "operator:add", "args": ["pre", "cious"]}
    worker = engine.settled(body, meta=meta)

    shown = [engine.call("worker", id=worker), *engine.events()]

    assert [record["meta"] for record in shown] == [meta] * 3
    assert "precious" not in str(shown)
    assert engine.call("await", id=worker)["outcome"]["value"] == "precious"
    assert "--max-meta" in engine.refusal("spawn", body="true", meta="x" * 4096).message
