"""An owner outlives its children, and a stop reaches all that is under it (I3 to I6)."""

import pytest

from rig import CANCELLED, FOREVER, ending, on_sigterm, sleepers, until, until_sleeping


def endings(result):
    return {child["id"]: ending(child["outcome"]) for child in result["children"]}


def open_gather(engine, **params):
    return engine.call("gather.open", **params)["id"]


@pytest.fixture
def patient(engine):
    """An engine in whose default session nothing is killed for being slow to stop."""
    engine.call("session.open", session="default", policy={"grace": 900})
    return engine


def test_a_parents_bytes_are_followed_by_its_childrens_in_birth_order(engine, gate):
    children = [f"{gate.wait}; echo first; echo 1 >&2", "echo second; echo 2 >&2"]
    script = 'for child; do brood spawn "$child" >/dev/null; done; echo parent; echo 0 >&2'
    parent = engine.spawn(["sh", "-c", script, "sh", *children])
    engine.until_output(parent, "parent")
    _, first, second = engine.call("workers")
    engine.until_done(second["id"])
    assert first["owner"] == second["owner"] == {"kind": "worker", "id": parent}
    assert engine.call("is_done", id=parent) is False

    gate.open()

    result = engine.call("await", id=parent)
    assert result["stdout"]["data"] == "parent\nfirst\nsecond\n"
    assert result["stderr"]["data"] == "0\n1\n2\n"
    assert endings(result) == {first["id"]: "ok", second["id"]: "ok"}
    assert [(e["kind"], e["id"]) for e in engine.events()] == [("born", parent), ("done", parent)]
    assert engine.listed() == []


def test_large_and_small_output_of_children_is_joined_byte_for_byte(engine, gate):
    counts = [3, 200_000, 5, 30_000, 400_000, 1]
    parent = engine.spawn(f"{gate.wait}; seq 2")
    for count in counts:
        engine.spawn(f"seq {count}", owner=parent)

    gate.open()

    engine.call("await", id=parent, limit=0)
    expected = "".join(f"{n}\n" for count in [2, *counts] for n in range(1, count + 1))
    assert engine.http.get(f"/workers/{parent}/stdout").content == expected.encode()


def test_the_first_failure_in_birth_order_fails_the_parent_and_cancels_the_rest(engine, new_gate):
    body, slow = new_gate(), new_gate()
    parent = engine.spawn(body.wait)
    first = engine.spawn(command := f"{slow.wait}; echo why; exit 7", owner=parent)
    quicker = engine.settled("echo unjoined; exit 8", owner=parent)
    endless = engine.spawn(FOREVER, owner=parent)

    body.open()
    slow.open()

    result = engine.failure("await", id=parent)
    error = result["outcome"]["error"]
    assert (error["status"], error["worker"], error["command"]) == (7, first, command)
    assert result["stdout"]["data"] == "why\n"
    assert endings(result) == {first: ("status", 7), quicker: ("status", 8), endless: CANCELLED}
    assert (sleepers(), engine.listed()) == ([], [])
    assert engine.call("session.close")["unobserved"] == []


def test_only_a_claim_keeps_a_childs_failure_from_its_parent(engine, gate):
    parents = {verb: engine.spawn(gate.wait) for verb in ("poll", "keep", "await", "cancel")}
    child = {verb: engine.settled("exit 7", owner=parent) for verb, parent in parents.items()}
    engine.call("poll", id=child["poll"])
    engine.failure("await", id=child["keep"], keep=True)
    engine.failure("await", id=child["await"])
    engine.call("cancel", id=child["cancel"])

    gate.open()

    for verb in ("poll", "keep"):
        assert engine.failure("await", id=parents[verb])["outcome"]["error"]["status"] == 7
    for verb in ("await", "cancel"):
        assert engine.call("await", id=parents[verb])["outcome"] == {"kind": "ok"}


def test_an_owner_is_the_last_claimer(engine, gate):
    gather = open_gather(engine)
    child = engine.spawn(f"{gate.wait}; exit 1", owner=gather)
    closing = engine.begin("gather.close", id=gather)
    engine.until_waiting(1)
    outsider = engine.begin("await", id=child)
    engine.until_waiting(2)

    gate.open()

    assert (outsider.exception().kind, closing.result()) == ("failed", [])


def test_a_parent_that_fails_cancels_its_children_and_waits_for_their_death(patient, new_gate):
    body, dying = new_gate(), new_gate()
    parent = patient.spawn(f"{body.wait}; exit 3")
    child = patient.spawn(on_sigterm(f"echo dying; {dying.wait}"), owner=parent)
    until_sleeping()

    body.open()

    patient.until_output(child, "dying")
    assert patient.call("is_done", id=parent) is False
    assert patient.refusal("spawn", body="true", owner=parent).code == 1009
    dying.open()
    result = patient.failure("await", id=parent)
    assert (ending(result["outcome"]), endings(result)) == (("status", 3), {child: CANCELLED})
    assert patient.listed() == []


def test_an_owner_waits_for_a_child_that_someone_else_cancelled(patient, gate):
    gather = open_gather(patient)
    child = patient.spawn(on_sigterm(gate.wait), owner=gather)
    until_sleeping()
    patient.call("cancel", id=child, wait=False)

    assert patient.refusal("gather.close", id=gather, timeout=0.05, key="k").kind == "timeout"

    gate.open()
    assert patient.call("gather.close", id=gather, key="k") == []
    assert patient.listed() == []


def test_cancel_reaches_every_level_at_once_and_no_sibling(patient, gate):
    slow = on_sigterm(f"echo dying; {gate.wait}")
    top, sibling = patient.spawn(slow), patient.spawn(FOREVER)
    middle = patient.spawn(slow, owner=top)
    bottom = patient.spawn(slow, owner=open_gather(patient, owner=middle))
    until_sleeping(4)

    cancelling = patient.begin("cancel", id=top)

    for worker in (top, middle, bottom):
        patient.until_output(worker, "dying")
        assert patient.call("worker", id=worker)["state"] == {"kind": "stopping"}
    assert not cancelling.done()
    gate.open()
    cancelling.result()
    assert (len(sleepers()), patient.listed(), patient.call("gathers")) == (1, [sibling], [])


def test_a_clean_up_trap_can_still_run_workers(patient):
    clean_up = f"brood run 'echo tidied'; brood spawn '{FOREVER}' >/dev/null; exit 0"
    worker = patient.spawn(on_sigterm(clean_up))
    until_sleeping()

    row = patient.call("cancel", id=worker)

    assert ending(row["state"]["outcome"]) == CANCELLED
    assert patient.call("read", id=worker)["data"] == "tidied\n"
    assert len(patient.listed(all=True)) == 3
    assert (sleepers(), patient.listed()) == ([], [])


def test_a_clean_up_trap_can_run_workers_while_its_session_closes(patient):
    worker = patient.spawn(on_sigterm("brood run 'echo tidied'"))
    until_sleeping()

    assert patient.call("session.close") == {"unobserved": [], "cancelled": [worker]}

    assert patient.call("read", id=worker)["data"] == "tidied\n"


def test_cancel_with_keep_gives_a_partial_result_that_joins_nothing(patient):
    worker = patient.spawn(on_sigterm("echo so far; exit 0"))
    patient.settled("echo child; exit 1", owner=worker)
    until_sleeping()

    assert not patient.call("cancel", id=worker, keep=True)["claimed"]

    result = patient.call("await", id=worker)
    assert result["outcome"] == {"kind": "ok", "partial": True}
    assert result["stdout"]["data"] == "so far\n"
    finished = patient.settled("true")
    patient.call("cancel", id=finished, keep=True)
    assert patient.call("await", id=finished)["outcome"] == {"kind": "ok"}


def test_cancel_with_keep_is_a_cancellation_unless_the_body_finishes_cleanly(engine):
    engine.call("session.open", session="default", policy={"grace": 0.05})

    for body in (FOREVER, on_sigterm("exit 5"), f"trap '' TERM; {FOREVER}"):
        worker = engine.spawn(body)
        until_sleeping()
        engine.call("cancel", id=worker, keep=True)
        assert ending(engine.failure("await", id=worker)["outcome"]) == CANCELLED


def test_closing_a_gather_gives_its_results_and_refuses_later_births(engine):
    gather = open_gather(engine, title="tests")
    [row] = engine.call("gathers")
    assert (row["id"], row["title"], row["owner"]) == (gather, "tests", {"kind": "session"})
    rows = [engine.call("spawn", body=f"echo {n}", owner=gather) for n in range(3)]
    assert rows[0]["owner"] == {"kind": "gather", "id": gather}

    results = engine.call("gather.close", id=gather, key="k")

    assert [result["stdout"]["data"] for result in results] == ["0\n", "1\n", "2\n"]
    assert engine.call("gather.close", id=gather, key="k") == results
    assert engine.refusal("spawn", body="true", owner=gather).kind == "owner_closed"
    assert engine.refusal("gather.open", owner=gather).kind == "owner_closed"
    assert engine.refusal("spawn", body="true", owner=999).kind == "unknown_worker"
    assert (engine.listed(), engine.call("gathers"), engine.events()) == ([], [], [])


def test_a_gather_fails_as_its_first_failed_child_did(engine):
    gather = open_gather(engine)
    good, bad, _ = (engine.spawn(body, owner=gather) for body in ("true", "exit 6", FOREVER))

    error = engine.refusal("gather.close", id=gather)

    assert (error.data["result"]["id"], "status 6" in error.message) == (bad, True)
    assert [result["id"] for result in error.data["results"]] == [good, bad]
    assert (sleepers(), engine.listed()) == ([], [])


def test_a_gather_with_a_deadline_times_out(engine):
    gather = engine.gather_with_a_sleeper(deadline=0.3)

    result = engine.failure("gather.close", id=gather)

    assert (result["id"], ending(result["outcome"])) == (gather, ("timed_out", 124))
    assert (sleepers(), engine.listed()) == ([], [])
    assert engine.call("session.close")["unobserved"] == []


def test_halting_a_gather_cancels_its_children(engine):
    gather = open_gather(engine)
    engine.spawn(FOREVER, owner=gather)

    assert engine.call("gather.close", id=gather, halt=True) == []

    assert (sleepers(), engine.listed(), engine.call("gathers")) == ([], [], [])


def test_a_close_whose_caller_left_finishes_and_its_failure_is_not_lost(engine, gate):
    gathers = [open_gather(engine) for _ in range(2)]
    children = [engine.spawn(f"{gate.wait}; exit 4", owner=gather) for gather in gathers]
    socket = engine.websocket()
    for gather in gathers:
        socket.send("gather.close", id=gather, key=f"close {gather}")
    engine.until_waiting(2)
    engine.hang_up()
    engine.until_waiting(0)

    gate.open()

    until(lambda: engine.call("gathers") == [])
    fetched = engine.failure("gather.close", id=gathers[0], key=f"close {gathers[0]}")
    assert fetched["id"] == children[0]
    assert [row["id"] for row in engine.call("session.close")["unobserved"]] == children[1:]


def test_a_gather_left_open_is_halted_with_its_owner(engine, gate):
    parent = engine.spawn(gate.wait)
    gather = open_gather(engine, owner=parent)
    engine.spawn(FOREVER, owner=gather)
    unseen = engine.settled("exit 4", owner=gather)

    gate.open()

    assert engine.call("await", id=parent)["outcome"] == {"kind": "ok"}
    assert (sleepers(), engine.listed(), engine.call("gathers")) == ([], [unseen], [])
    assert [row["id"] for row in engine.call("session.close")["unobserved"]] == [unseen]


def test_a_discarded_server_lives_until_the_last_join_and_fails_nothing(engine, gate):
    gather = open_gather(engine)
    server = engine.spawn(FOREVER, owner=gather, discard=True)
    engine.call("discard", id=engine.settled("exit 1", owner=gather))
    tests = engine.spawn(gate.wait, owner=gather)
    closing = engine.begin("gather.close", id=gather)
    engine.until_waiting()
    row = engine.call("worker", id=server)
    assert (row["state"], row["discarded"]) == ({"kind": "running"}, True)

    gate.open()

    assert [result["id"] for result in closing.result()] == [tests]
    assert (sleepers(), engine.listed()) == ([], [])


def test_discarding_the_child_that_an_owner_waits_for_lets_it_end(engine):
    gather = open_gather(engine)
    child = engine.spawn(FOREVER, owner=gather)
    closing = engine.begin("gather.close", id=gather)
    engine.until_waiting()

    engine.call("discard", id=child)

    assert (closing.result(), sleepers()) == ([], [])


def test_the_end_of_a_tether_halts_a_gather_and_closes_a_session(engine, bystander):
    engine.spawn(FOREVER, owner=open_gather(engine, tether=bystander.pid))
    engine.call("session.open", session="tied", tether=bystander.pid)
    engine.spawn(FOREVER, session="tied")
    unseen = engine.settled("exit 9", session="tied", title="overlooked")
    engine.restart()

    bystander.kill()

    [closed] = until(lambda: engine.events("closed", session="tied"))
    assert [row["id"] for row in closed["unobserved"]] == [unseen]
    until(lambda: "overlooked" in engine.log())
    until(lambda: not engine.call("gathers"))
    assert (sleepers(), engine.listed()) == ([], [])


def test_a_tether_to_no_process_is_refused(engine, bystander):
    bystander.kill()
    bystander.wait()

    for method in ("session.open", "gather.open"):
        assert str(bystander.pid) in engine.refusal(method, tether=bystander.pid).message
    assert engine.call("gathers") == []


def test_a_gather_that_asks_has_its_own_workers_announced(engine):
    gather = open_gather(engine, announce=True)
    child = engine.spawn(FOREVER, owner=gather)
    engine.call("run", body="true", owner=child)

    engine.call("cancel", id=child)

    events = engine.events()
    assert [(event["kind"], event["id"]) for event in events] == [("born", child), ("done", child)]
    assert events[1]["owner"] == {"kind": "gather", "id": gather}


def test_a_close_that_waits_lets_all_but_discarded_workers_finish(engine, gate):
    engine.call("session.open", session="s")
    server = engine.spawn(FOREVER, session="s", discard=True)
    worker = engine.spawn(f"{gate.wait}; brood run 'exit 2'", session="s")
    closing = engine.begin("session.close", session="s", running="wait")
    engine.until_waiting()
    assert engine.refusal("spawn", body="true", session="s").kind == "owner_closed"

    gate.open()

    report = closing.result()
    [row] = report["unobserved"]
    assert (row["id"], ending(row["state"]["outcome"])) == (worker, ("status", 2))
    assert (report["cancelled"], sleepers()) == ([server], [])


def test_owners_nest_only_so_deep(start_engine):
    engine = start_engine("--max-depth", "2")
    inner = open_gather(engine, owner=open_gather(engine))

    assert "--max-depth" in engine.refusal("spawn", body="true", owner=inner).message
    assert engine.listed() == []


def test_a_failure_that_a_gather_had_joined_is_reported_if_its_tether_then_ends(engine, bystander):
    engine.call("session.open", session="default", policy={"grace": 900})
    gather = engine.call("gather.open", tether=bystander.pid)["id"]
    failed = engine.spawn("exit 7", owner=gather)
    stubborn = engine.spawn("trap '' TERM; echo ready; sleep 900", owner=gather)
    engine.until_output(stubborn, "ready")
    engine.until_done(failed)
    assert engine.refusal("gather.close", id=gather, timeout=0).kind == "timeout"
    bystander.kill()
    bystander.wait()
    engine.call("signal", id=stubborn, signal="SIGKILL")
    engine.until_done(stubborn)

    assert [row["id"] for row in engine.call("session.close")["unobserved"]] == [failed]


def test_a_cancel_from_outside_does_not_hide_a_childs_own_failure(engine):
    owner = engine.spawn(FOREVER)
    failed = engine.settled("exit 3", owner=owner)

    engine.call("cancel", id=owner, by="a person")

    assert [row["id"] for row in engine.call("session.close")["unobserved"]] == [failed]
