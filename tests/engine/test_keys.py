"""A retry is safe (I12)."""

import json

import pytest

from brood_protocol.methods import METHODS
from faults import answer, frozen, gist, keeper_of, until_gone
from rig import FOREVER, PATIENCE, sleepers, until, until_sleeping

pytestmark = pytest.mark.slow

STUBBORN = "trap '' TERM; echo ready; exec sleep 900"
MORE_THAN_A_PIPE = "x" * (4 << 20)


def books(engine):
    """Enough to show a birth, a claim, an ending or a change of policy."""
    found = []
    for session in engine.call("sessions"):
        name = session["session"]
        rows = engine.call("workers", session=name, all=True)
        found += [session, engine.call("gathers", session=name), engine.events(session=name)]
        found += [(row["id"], row["state"], row["claimed"], row["discarded"]) for row in rows]
    return found


def gather_of(engine, *bodies):
    gather = engine.call("gather.open")["id"]
    for body in bodies:
        engine.spawn(body, owner=gather)
    return gather


def session_with_a_failure(engine):
    engine.call("session.open", session="s")
    engine.until_done(engine.spawn("exit 3", session="s"))
    engine.spawn(FOREVER, session="s")
    return "s"


OPEN_PAR = {"kind": "par", "bodies": [], "open": True, "jobs": 0}
CALLS = [
    ("spawn", lambda e: {"body": FOREVER}),
    ("watch", lambda e: {"body": FOREVER, "title": "watched"}),
    ("run", lambda e: {"body": "seq 3000; echo $$ >&2"}),
    ("run", lambda e: {"body": "echo $$; exit 3"}),
    ("run", lambda e: {"body": {"kind": "par", "bodies": ["echo $$"] * 3}}),
    ("detach", lambda e: {"body": "true", "title": "detached"}),
    ("await", lambda e: {"id": e.spawn("echo $$; exit 3")}),
    ("await_all", lambda e: {"ids": [e.spawn("echo $$"), e.spawn("exit 3")]}),
    ("race", lambda e: {"ids": [e.spawn(FOREVER), e.spawn("echo $$")]}),
    ("race", lambda e: {"ids": [e.spawn(FOREVER), e.spawn(FOREVER)], "deadline": 0}),
    ("cancel", lambda e: {"id": e.spawn(FOREVER)}),
    ("discard", lambda e: {"id": e.spawn(FOREVER)}),
    ("write", lambda e: {"id": e.spawn(FOREVER, stdin=True), "data": "once", "close": True}),
    ("resize", lambda e: {"id": e.spawn(FOREVER, pty={}), "rows": 5, "cols": 9}),
    ("signal", lambda e: {"id": e.spawn(FOREVER), "signal": "SIGCONT"}),
    ("par.add", lambda e: {"id": e.spawn(OPEN_PAR), "bodies": [FOREVER]}),
    ("pool.set", lambda e: {"pool": "builds", "jobs": 3}),
    ("shell.reset", lambda e: {"shell": "main", "cwd": "/"}),
    ("gather.open", lambda e: {"title": "opened"}),
    ("gather.close", lambda e: {"id": gather_of(e, "echo $$", "echo $$")}),
    ("gather.close", lambda e: {"id": gather_of(e, "echo $$", "exit 3", FOREVER)}),
    ("gather.close", lambda e: {"id": gather_of(e, FOREVER), "halt": True}),
    ("session.open", lambda e: {"policy": {"cap": 5}}),
    ("session.close", lambda e: {"session": session_with_a_failure(e)}),
]


def test_every_keyed_method_is_covered():
    keyed = {name for name, method in METHODS.items() if method.keyed}

    assert keyed == {method for method, _ in CALLS} | {"engine.restart", "engine.stop"}


@pytest.mark.parametrize("meanwhile", ["nothing", "a crash", "a restart"])
def test_a_repeat_gives_the_same_answer_and_does_nothing(engine, meanwhile):
    calls = [(m, {**prepare(engine), "key": f"k{n}"}) for n, (m, prepare) in enumerate(CALLS)]
    answers = [answer(engine, method, **params) for method, params in calls]
    before = books(engine)

    if meanwhile == "a crash":
        engine.kill()
        engine.start()
    elif meanwhile == "a restart":
        engine.restart()

    for (method, params), first in zip(calls, answers, strict=True):
        assert answer(engine, method, **params) == first, method
    assert books(engine) == before


def test_a_repeated_write_signal_or_resize_reaches_the_worker_once(engine):
    script = "trap 'echo signalled' USR1; echo ready; until read line; do :; done; echo $line"
    worker = engine.spawn(script, stdin=True)
    terminal = engine.spawn("read; stty size", pty={})
    engine.until_output(worker, "ready")
    for _ in range(2):
        engine.call("signal", id=worker, signal="SIGUSR1", key="signal")
    for _ in range(2):
        engine.call("write", id=worker, data="once", key="write")
    for rows, key in ((5, "first"), (6, "second"), (5, "first")):
        engine.call("resize", id=terminal, rows=rows, cols=9, key=key)
    for reader in (worker, terminal):
        engine.call("write", id=reader, data="\n")

    lines = engine.call("await", id=worker)["stdout"]["data"].split()
    assert sorted(lines) == ["once", "ready", "signalled"]
    assert "6 9" in engine.call("await", id=terminal)["stdout"]["data"]


def test_a_repeated_restart_or_stop_leaves_the_next_engine_alone(engine):
    first = engine.call("engine.info")["started"]
    engine.call("engine.restart", key="restart")
    until(lambda: engine.cli("status").returncode == 0)
    assert engine.call("engine.info")["started"] != first
    engine.call("engine.stop", key="stop")
    assert engine.process.wait(PATIENCE) == 0
    started = engine.start().call("engine.info")["started"]

    engine.call("engine.restart", key="restart")
    engine.call("engine.stop", key="stop")

    engine.call("run", body="true")
    assert engine.call("engine.info")["started"] == started


def test_a_birth_is_answered_the_same_after_its_worker_has_ended(engine):
    row = engine.call("spawn", body="exit 3", key="k")
    engine.refusal("await", id=row["id"])

    assert engine.call("spawn", body="exit 3", key="k") == row


@pytest.mark.parametrize("session", ["default", "named"])
def test_a_run_is_not_repeated_once_its_session_has_closed(engine, session):
    engine.call("session.open", session=session)
    result = engine.call("run", session=session, body="echo $$", key="k")
    engine.call("session.close", session=session)

    assert engine.call("run", session=session, body="echo $$", key="k") == result


def test_a_repeated_close_spares_a_new_session_of_the_same_name(engine):
    report = engine.call("session.close", session=session_with_a_failure(engine), key="k")
    engine.call("session.open", session="s")
    worker = engine.spawn(FOREVER, session="s")

    assert engine.call("session.close", session="s", key="k") == report
    assert engine.call("is_done", id=worker) is False


def test_a_key_lasts_as_long_as_the_result_that_it_kept(start_engine):
    engine = start_engine("--claimed-retention", "0.1")
    kept = engine.call("run", body="echo $$", keep=True, key="k")
    for _ in range(2):  # the sweep that forgets the second has passed the time for the first
        witness = engine.call("run", body="true")["id"]
        until(lambda w=witness: w not in [row["id"] for row in engine.call("workers", all=True)])

    assert engine.call("run", body="echo $$", keep=True, key="k") == kept


def test_a_key_is_its_sessions_own(engine):
    engine.call("session.open", session="other")

    ids = [engine.spawn("true", session=name, key="k") for name in ("default", "other")]

    assert ids[0] != ids[1]


def test_a_key_used_for_another_call_is_a_conflict_and_changes_nothing(engine):
    worker = engine.spawn(FOREVER, stdin=True, key="k")
    before = books(engine)

    for method, params in [
        ("spawn", {"body": "true"}),
        ("spawn", {"body": FOREVER, "stdin": True, "title": "another"}),
        ("run", {"body": FOREVER, "stdin": True}),
        ("detach", {"body": "true", "title": "t"}),
        ("gather.open", {}),
        ("await", {"id": worker}),
        ("await_all", {"ids": [worker]}),
        ("race", {"ids": [worker]}),
        ("cancel", {"id": worker}),
        ("discard", {"id": worker}),
        ("write", {"id": worker, "close": True}),
        ("signal", {"id": worker, "signal": "SIGKILL"}),
    ]:
        error = engine.refusal(method, key="k", **params)
        assert error.kind == "conflict" and "key" in error.message, method

    assert books(engine) == before


def test_the_key_of_a_call_in_flight_is_not_free_for_another(engine, gate):
    worker = engine.spawn(gate.wait)
    waiting = engine.begin("await", id=worker, key="k")
    engine.until_waiting()

    assert engine.refusal("cancel", id=worker, key="k").kind == "conflict"

    gate.open()
    assert waiting.result()["outcome"] == {"kind": "ok"}


def test_a_refusal_or_a_timeout_records_nothing(engine, gate):
    engine.call("session.open", session="default", policy={"cap": 1})
    worker = engine.spawn(gate.wait)
    assert engine.refusal("spawn", body="true", key="refused").kind == "cap"
    assert engine.refusal("write", id=worker, data="x", key="unwritten").kind == "conflict"
    assert engine.refusal("await", id=worker, timeout=0, key="late").kind == "timeout"
    gate.open()
    engine.call("await", id=worker)

    assert engine.refusal("await", id=worker, key="late").kind == "claimed"
    for key in ("refused", "unwritten", "late"):
        assert engine.call("run", body="echo free", key=key)["stdout"]["data"] == "free\n"


def test_a_repeated_run_waits_again_on_the_same_worker(engine, gate):
    body = f"{gate.wait}; echo done"
    worker = engine.refusal("run", body=body, timeout=0, key="k").data["sample"]["id"]
    engine.kill()
    gate.open()

    result = engine.start().call("run", body=body, key="k")

    assert (result["id"], result["stdout"]["data"]) == (worker, "done\n")


def test_a_retry_may_ask_for_another_view(engine):
    engine.call("run", body="echo hello", limit=2, key="k")

    again = engine.call("run", body="echo hello", encoding="base64", key="k")

    assert again["stdout"]["data"] == "aGVsbG8K"


@pytest.mark.parametrize(
    ("method", "prepare"),
    [
        ("run", lambda e, body: {"body": body}),
        ("await", lambda e, body: {"id": e.spawn(body)}),
        ("await_all", lambda e, body: {"ids": [e.spawn(body)]}),
        ("race", lambda e, body: {"ids": [e.spawn(body), e.spawn(FOREVER)]}),
        ("gather.close", lambda e, body: {"id": gather_of(e, body)}),
    ],
)
def test_a_retry_takes_over_a_call_in_flight(engine, gate, method, prepare):
    params = prepare(engine, f"{gate.wait}; echo delivered")
    first = engine.begin(method, key="k", **params)
    engine.until_waiting()

    second = engine.begin(method, key="k", **params)

    assert first.exception(PATIENCE).kind == "timeout"
    gate.open()
    assert "delivered\\n" in json.dumps(second.result())


def test_copies_of_a_call_sent_at_once_start_one_worker(engine):
    request = {"jsonrpc": "2.0", "method": "spawn", "params": {"body": FOREVER, "key": "k"}}

    replies = engine.http.post("/rpc", json=[{**request, "id": n} for n in range(20)]).json()

    (row,) = engine.call("workers")
    assert {reply["result"]["id"] for reply in replies} == {row["id"]}


def test_a_claim_whose_reply_was_never_read_is_fetched_by_its_key_alone(engine):
    worker = engine.spawn("echo precious")
    engine.websocket().send("await", id=worker, key="k")
    until(lambda: engine.call("worker", id=worker)["claimed"])
    engine.kill()
    engine.start()

    assert engine.refusal("await", id=worker, key="other").kind == "claimed"
    assert engine.call("await", id=worker, key="k")["stdout"]["data"] == "precious\n"


def test_a_race_cut_short_while_its_losers_die_still_gives_its_winner(engine):
    engine.call("session.open", session="default", policy={"grace": 600})
    loser = engine.spawn(STUBBORN)
    engine.until_output(loser, "ready")
    ids = [loser, engine.spawn("echo won")]
    engine.begin("race", ids=ids, key="k")
    until(lambda: engine.call("worker", id=loser)["claimed"])
    engine.kill()

    retry = engine.start().begin("race", ids=ids, key="k")
    engine.until_waiting()
    engine.call("signal", id=loser, signal="SIGKILL")

    assert retry.result()["stdout"]["data"] == "won\n"
    assert [gist(child["outcome"]) for child in retry.result()["children"]] == ["cancelled"]
    assert sleepers() == []


def test_closes_finish_without_their_callers_and_the_keys_fetch_the_answers(engine, gate):
    gather = gather_of(engine, f"{gate.wait}; echo joined")
    engine.call("session.open", session="s")
    failure = engine.spawn(f"{gate.wait}; exit 3", session="s")
    engine.begin("gather.close", id=gather, key="k")
    engine.begin("session.close", session="s", running="wait", key="k")
    engine.until_waiting(2)
    engine.kill()
    gate.open()
    engine.start()
    until(lambda: len(engine.call("sessions")) == 1 and not engine.call("gathers"))

    (joined,) = engine.call("gather.close", id=gather, key="k")
    report = engine.call("session.close", session="s", running="wait", key="k")

    assert joined["stdout"]["data"] == "joined\n"
    assert [row["id"] for row in report["unobserved"]] == [failure]


def test_a_retry_of_a_blocked_write_sends_nothing_more(engine, gate):
    worker = engine.spawn(f"{gate.wait}; wc -c", stdin=True)
    params = {"id": worker, "data": MORE_THAN_A_PIPE, "close": True, "key": "k"}
    first = engine.begin("write", **params)
    engine.until_waiting()

    second = engine.begin("write", **params)
    assert first.exception(PATIENCE).kind == "timeout"
    gate.open()

    assert second.result()["written"] == len(MORE_THAN_A_PIPE)
    assert int(engine.call("await", id=worker)["stdout"]["data"]) == len(MORE_THAN_A_PIPE)


def test_a_write_whose_fate_a_crash_hid_is_a_conflict(engine):
    worker = engine.spawn(f"head -c 1; {FOREVER}", stdin=True)
    engine.begin("write", id=worker, data=MORE_THAN_A_PIPE, key="k")
    until_sleeping(1)
    engine.kill()

    error = engine.start().refusal("write", id=worker, data=MORE_THAN_A_PIPE, key="k")

    assert error.kind == "conflict" and "may or may not" in error.message


def test_a_birth_that_a_crash_cut_short_runs_once(engine, tmp_path):
    spare = keeper_of(engine, worker := engine.spawn(FOREVER))
    engine.call("cancel", id=worker)
    body = f"echo once >> {tmp_path}/runs; cat {tmp_path}/runs"
    with frozen(spare.pid):
        engine.begin("run", body=body, key="k")
        until(lambda: engine.call("workers"))
        engine.kill()
    until_gone(spare.pid)

    assert engine.start().call("run", body=body, key="k")["stdout"]["data"] == "once\n"


def test_a_key_of_the_default_session_holds_after_a_close(engine, tmp_path):
    command = ["run", "--key", "deploy", "echo once >> runs; cat runs"]
    engine.cli(*command, cwd=tmp_path)

    engine.cli("session", "close")
    engine.cli("run", "true")

    assert engine.cli(*command, cwd=tmp_path).stdout == b"once\n"
    assert (tmp_path / "runs").read_text() == "once\n"


def test_the_same_key_from_another_directory_is_a_conflict(engine, tmp_path):
    engine.cli("run", "--key", "build", "pwd", cwd=tmp_path)

    done = engine.cli("run", "--key", "build", "pwd", cwd="/")

    assert (done.returncode, done.stdout) == (125, b"") and b"key" in done.stderr
