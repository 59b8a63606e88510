"""An engine, a keeper, the zygote or the whole machine goes down, and the truth survives."""

import json
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import httpx
import psutil
import pytest

from faults import (
    cut_the_power,
    gist,
    gist_of,
    is_gone,
    journal,
    keeper_of,
    kill_at_once,
    pid_of,
    refusal_to_start,
    result_of,
    shifted_clock,
    until_gone,
)
from rig import (
    BROOD,
    FOREVER,
    PATIENCE,
    descendants,
    named,
    on_sigterm,
    sleepers,
    until,
    until_sleeping,
)

HIDING = "setsid sleep 900 & (sleep 900 &); trap '' TERM; echo ready; exec sleep 900"


def let_time_pass(seconds):
    """For a deadline or a retention that must fall due while no engine runs."""
    time.sleep(seconds)


@pytest.fixture(params=["kill", pytest.param("hangup", marks=pytest.mark.slow)])
def interrupt(request, engine):
    """Replaces the engine, one way or the other."""

    def crash():
        engine.kill()
        engine.start()

    return crash if request.param == "kill" else engine.restart


def test_killing_the_engine_costs_no_status_byte_or_notice(engine, new_gate):
    meanwhile, later = new_gate(), new_gate()
    before = engine.spawn("echo one; echo ONE >&2; exit 1")
    during = engine.spawn(f"echo two; {meanwhile.wait}; seq 100000; echo TWO >&2; exit 2")
    after = engine.spawn(f"echo three; {later.wait}; echo THREE >&2; exit 3")
    cancelled = engine.spawn(f"echo four; {FOREVER}")
    engine.until_done(before)
    engine.until_output(cancelled, "four")
    pid = pid_of(engine, during)

    engine.kill()
    meanwhile.open()
    until_gone(pid)
    engine.start()
    later.open()
    engine.call("cancel", id=cancelled)

    numbers = "".join(f"{number}\n" for number in range(1, 100001))
    results = [result_of(engine, worker) for worker in (before, during, after)]
    assert [(r["stdout"]["data"], r["stderr"]["data"], gist(r["outcome"])) for r in results] == [
        ("one\n", "ONE\n", 1),
        ("two\n" + numbers, "TWO\n", 2),
        ("three\n", "THREE\n", 3),
    ]
    assert engine.call("read", id=cancelled)["data"] == "four\n"
    notices = sorted((event["id"], gist(event["outcome"])) for event in engine.events("done"))
    assert notices == [(before, 1), (during, 2), (after, 3), (cancelled, "cancelled")]
    assert sleepers() == []


def test_an_ending_is_stamped_with_its_own_time_not_the_recoverys(engine, gate):
    worker = engine.spawn(gate.wait)
    keeper = keeper_of(engine, worker)
    engine.kill()
    gate.open()
    until_gone(keeper.pid)
    ended_by = time.time()

    row = engine.start().until_done(worker)

    assert row["settled"] <= ended_by + 0.01
    assert row["started"] + row["elapsed"] == pytest.approx(row["settled"], abs=0.1)


@pytest.mark.portable
def test_claims_ids_and_event_numbers_outlast_the_engine(engine, interrupt):
    claimed = engine.call("run", body="echo mine")["id"]
    gather = engine.call("gather.open")["id"]
    events = engine.events()

    interrupt()

    assert engine.refusal("await", id=claimed).kind == "claimed"
    assert engine.call("read", id=claimed)["data"] == "mine\n"
    assert engine.events() == events
    assert engine.call("run", body="true")["id"] > gather
    assert len(engine.events(after=events[-1]["seq"])) == 2


@pytest.mark.portable
def test_ids_are_not_reused_once_their_records_are_forgotten(start_engine):
    engine = start_engine(*(f"--{what}-retention=0" for what in ("claimed", "event", "history")))
    first = engine.spawn("true")
    engine.call("cancel", id=first)
    seq = engine.call("events")["next"]
    until(lambda: not engine.call("workers", all=True) and not engine.events(), "forgetting")
    until(lambda: not engine.call("history"), "the history to be forgotten")

    engine.kill()
    engine.flags = ()
    engine.start()

    assert engine.refusal("worker", id=first).kind == "expired"
    assert engine.spawn("true") > first
    assert engine.events()[0]["seq"] > seq


def test_a_par_and_an_open_gather_go_on_and_run_nothing_twice(engine, interrupt, gate, tmp_path):
    bodies = [f"echo {n} >> runs; {gate.wait if n > 1 else ':'}; echo {n}" for n in range(8)]
    par = engine.spawn({"kind": "par", "bodies": bodies[:6], "jobs": 2}, cwd=str(tmp_path))
    gather = engine.call("gather.open", title="open")["id"]
    engine.spawn(bodies[6], owner=gather, cwd=str(tmp_path))
    until(lambda: engine.call("worker", id=par)["progress"]["done"] == 2)

    interrupt()
    assert [row["id"] for row in engine.call("gathers")] == [gather]
    engine.spawn(bodies[7], owner=gather, cwd=str(tmp_path))
    gate.open()

    assert engine.call("await", id=par)["stdout"]["data"] == "0\n1\n2\n3\n4\n5\n"
    assert [r["stdout"]["data"] for r in engine.call("gather.close", id=gather)] == ["6\n", "7\n"]
    assert sorted((tmp_path / "runs").read_text().split()) == list("01234567")


@pytest.mark.portable
def test_a_par_keeps_the_values_of_bodies_that_it_had_joined(engine, interrupt, gate):
    value = {"kind": "python", "function": "builtins:abs", "args": [-7]}
    par = engine.spawn({"kind": "par", "bodies": [value, gate.wait], "jobs": 1})
    until(lambda: engine.call("worker", id=par)["progress"]["done"] == 1)

    interrupt()
    gate.open()

    assert engine.call("await", id=par)["outcome"]["value"] == [7, None]


def test_a_cancellation_in_progress_is_carried_through(engine, interrupt, gate):
    engine.call("session.open", session="default", policy={"grace": 600})
    worker = engine.spawn(f"trap 'echo asked' TERM; echo ready; {gate.wait}; echo tidy")
    engine.until_output(worker, "ready")
    engine.call("cancel", id=worker, wait=False)
    engine.until_output(worker, "asked")

    interrupt()
    assert engine.call("worker", id=worker)["state"] == {"kind": "stopping"}
    gate.open()

    assert gist(engine.until_done(worker)["state"]["outcome"]) == "cancelled"
    assert engine.call("read", id=worker)["data"] == "ready\nasked\ntidy\n"


def test_the_grace_runs_out_with_no_engine(engine):
    engine.call("session.open", session="default", policy={"grace": 0.3})
    worker = engine.spawn(HIDING)
    until_sleeping(3)
    engine.call("cancel", id=worker, wait=False)

    engine.kill()

    until_sleeping(0)
    assert gist(engine.start().until_done(worker)["state"]["outcome"]) == "cancelled"


def test_a_close_in_progress_finishes_and_reports_to_the_log(engine, gate):
    engine.call("session.open", session="s")
    worker = engine.spawn(f"{gate.wait}; exit 5", session="s", title="doomed")
    engine.begin("session.close", session="s", running="wait")
    engine.until_waiting()

    engine.kill()
    gate.open()
    engine.start()

    (closed,) = until(lambda: engine.events("closed", session="s"))
    assert [row["id"] for row in closed["unobserved"]] == [worker]
    assert "doomed" in engine.log()


def test_deadlines_are_enforced_with_no_engine(engine):
    gather = engine.gather_with_a_sleeper(deadline=1)
    par = engine.spawn({"kind": "par", "bodies": [FOREVER] * 3, "jobs": 1}, deadline=1)
    worker = engine.spawn("trap 'exit 0' TERM; sleep 900 & wait", deadline=1)

    engine.kill()
    until(lambda: not descendants(), "the deadlines")
    engine.start()

    assert [gist_of(engine, worker), gist_of(engine, par)] == ["timed_out"] * 2
    assert gist(engine.refusal("gather.close", id=gather).data["result"]["outcome"]) == "timed_out"
    assert sleepers() == []


def test_a_deadline_that_is_still_ahead_is_kept(engine, interrupt):
    gather = engine.call("gather.open", deadline=1.5)["id"]

    interrupt()

    until(lambda: not engine.call("gathers"), "the deadline")
    assert gist(engine.refusal("gather.close", id=gather).data["result"]["outcome"]) == "timed_out"


def test_a_worker_that_beat_its_deadline_stays_a_success_however_late_the_engine(engine, gate):
    worker = engine.spawn(gate.wait, deadline=2)
    born, pid = time.monotonic(), pid_of(engine, worker)
    engine.kill()
    gate.open()
    until(lambda: not descendants())
    assert is_gone(pid)
    let_time_pass(max(0, born + 2 - time.monotonic()))

    result = result_of(engine.start(), worker)

    assert gist(result["outcome"]) == ("ok" if result["elapsed"] < 2 else "timed_out")


@pytest.mark.parametrize("ends", ["while it is down", "afterwards"])
def test_tethers_are_taken_up_again(engine, bystander, ends):
    engine.call("session.open", session="tied", tether=bystander.pid)
    gather = engine.call("gather.open", tether=bystander.pid)["id"]
    engine.spawn(FOREVER, session="tied")
    engine.spawn(FOREVER, owner=gather)
    until_sleeping(2)

    engine.kill()
    if ends == "afterwards":
        assert engine.start().call("engine.info")["live"] == 2
    bystander.kill()
    bystander.wait()
    if ends != "afterwards":
        engine.start()

    until_sleeping(0)
    until(lambda: engine.events("closed", session="tied") and not engine.call("gathers"))


@pytest.mark.portable
def test_retention_counts_from_the_end_and_an_expired_failure_is_still_reported(engine, gate):
    engine.call("session.open", session="default", policy={"retention": 0.3})
    worker = engine.spawn(f"{gate.wait}; seq 10000; exit 4")
    engine.kill()
    gate.open()
    until(lambda: not descendants())
    let_time_pass(0.3)

    engine.start()

    assert engine.refusal("await", id=worker).kind == "expired"
    assert [event["kind"] for event in engine.events()] == ["born", "done", "reaped"]
    until(lambda: not os.listdir(engine.home / "output"), "its output to be deleted")
    assert [row["id"] for row in engine.call("session.close")["unobserved"]] == [worker]


@pytest.mark.portable
def test_exit_rules_that_fell_due_meanwhile_are_applied(engine, new_gate):
    first, second = new_gate(), new_gate()
    failing = engine.spawn(f"{first.wait}; exit 3")
    sleeper = engine.spawn(FOREVER, owner=failing)
    passing = engine.spawn(f"{first.wait}; echo parent")
    child = engine.spawn(f"{second.wait}; echo child; exit 7", owner=passing)
    younger = engine.spawn(FOREVER, owner=passing)
    contest = engine.spawn({"kind": "first_of", "bodies": [f"{second.wait}; exit 9", first.wait]})
    _, loser, winner = [row["id"] for row in engine.call("workers")][-3:]
    early = [keeper_of(engine, worker).pid for worker in (failing, passing, winner)]
    late = [keeper_of(engine, worker).pid for worker in (child, loser)]

    engine.kill()
    for gate, keepers in ((first, early), (second, late)):
        gate.open()
        until_gone(*keepers)
    engine.start()

    failed, passed = result_of(engine, failing), result_of(engine, passing)
    assert (gist(failed["outcome"]), gist(passed["outcome"])) == (3, 7)
    assert passed["stdout"]["data"] == "parent\nchild\n"
    assert {c["id"]: gist(c["outcome"]) for c in failed["children"] + passed["children"]} == {
        sleeper: "cancelled",
        child: 7,
        younger: "cancelled",
    }
    assert gist_of(engine, contest) == "ok"
    assert sleepers() == []


def test_left_processes_stay_listed_and_can_be_cancelled(engine, interrupt):
    result = engine.call("run", body="nohup sleep 900 >/dev/null 2>&1 &")

    interrupt()

    (row,) = engine.call("workers")
    assert [p["pid"] for p in row["left"]] == [p["pid"] for p in result["left"]]
    engine.call("cancel", id=result["id"])
    assert sleepers() == engine.call("workers") == []


def test_input_and_terminals_work_across_engines(engine, interrupt):
    piped, terminal = engine.spawn("cat", stdin=True), engine.spawn("read; stty size", pty={})
    engine.call("write", id=piped, data="before ")

    interrupt()
    engine.call("write", id=piped, data="after", close=True)
    engine.call("resize", id=terminal, rows=11, cols=47)
    engine.call("write", id=terminal, data="\n")

    assert engine.call("await", id=piped)["stdout"]["data"] == "before after"
    assert "11 47" in engine.call("await", id=terminal)["stdout"]["data"]


def test_a_sessions_place_and_policy_outlast_the_engine(engine, interrupt, tmp_path):
    place = {"cwd": str(tmp_path), "env": {"WORD": "é"}, "umask": 0o27}
    opened = engine.call("session.open", session="s", policy={"cap": 3}, **place)

    interrupt()

    assert engine.call("sessions") == [opened]
    result = engine.call("run", session="s", body="echo $PWD $WORD $(umask)")
    assert result["stdout"]["data"] == f"{tmp_path} é 0027\n"


def test_after_a_reboot_what_was_running_is_a_panic_and_is_not_run_again(engine, tmp_path):
    noted = f"echo x >> {tmp_path}/runs; echo so far; {FOREVER}"
    finished = engine.spawn("seq 5000; exit 2")
    engine.until_done(finished)
    worker = engine.spawn(noted)
    par = engine.spawn({"kind": "par", "bodies": [noted] * 3, "jobs": 1, "keep_going": True})
    gather = engine.call("gather.open")["id"]
    engine.spawn(noted, owner=gather)
    until_sleeping(3)
    until(lambda: (engine.home / f"output/{worker}/stdout.0").exists())

    cut_the_power(engine)
    engine.start()

    result = result_of(engine, worker)
    assert "reboot" in result["outcome"]["message"] and result["stdout"]["data"] == "so far\n"
    assert [gist_of(engine, par), gist_of(engine, finished)] == ["panic", 2]
    assert gist(engine.refusal("gather.close", id=gather).data["result"]["outcome"]) == "panic"
    assert sorted(event["id"] for event in engine.events("done")) == [finished, worker, par]
    assert engine.call("run", body=f"cat {tmp_path}/runs")["stdout"]["data"] == "x\n" * 3
    assert engine.call("engine.info")["live"] == 0


@pytest.mark.portable
def test_what_a_reboot_ended_in_a_gather_is_reported_at_the_close(engine):
    engine.spawn(FOREVER, owner=engine.call("gather.open")["id"])

    cut_the_power(engine)

    (row,) = engine.start().call("session.close")["unobserved"]
    assert gist(row["state"]["outcome"]) == "panic"


@pytest.mark.parametrize("by", ["close", "tether", "stop"])
def test_a_failure_in_a_nested_par_that_is_cut_short_is_reported(engine, bystander, by):
    gather = engine.call("gather.open", tether=bystander.pid)["id"]
    body = {"kind": "par", "bodies": ["exit 3", FOREVER], "jobs": 1, "keep_going": True}
    engine.spawn(body, owner=engine.spawn(FOREVER, owner=gather))
    until_sleeping(2)

    if by == "tether":
        bystander.kill()
        until(lambda: not engine.call("gathers"))
    elif by == "stop":
        engine.stop()
        engine.start()

    endings = [gist(row["state"]["outcome"]) for row in engine.call("session.close")["unobserved"]]
    assert endings == (["stopped", 3] if by == "stop" else [3])


@pytest.mark.parametrize("awaited", [False, True])
@pytest.mark.portable
def test_a_failure_that_a_par_cut_short_had_not_joined_is_told_once(engine, awaited):
    par = engine.spawn(
        {"kind": "par", "bodies": [FOREVER, "exit 3"], "jobs": 2, "keep_going": True}
    )
    body = engine.until_done(par + 2)["id"]
    if awaited:
        engine.failure("await", id=body)

    report = engine.call("session.close")

    assert [row["id"] for row in report["unobserved"]] == ([] if awaited else [body])


def test_a_worker_that_kills_its_keeper_panics_and_leaves_no_orphan(engine, new_gate):
    trigger, gate = new_gate(), new_gate()
    other = engine.spawn(f"{gate.wait}; echo untouched")
    hidden = "env -i setsid tail -f /dev/null & echo $!"
    worker = engine.spawn(f"{hidden}; {trigger.wait}; kill -9 $PPID; {FOREVER}")
    engine.until_output(worker, "\n")
    pids = pid_of(engine, worker), int(engine.call("read", id=worker)["data"])

    trigger.open()

    assert gist_of(engine, worker) == "panic"
    until_gone(*pids)
    gate.open()
    assert engine.call("await", id=other)["stdout"]["data"] == "untouched\n"


def test_a_command_does_not_run_unless_its_birth_is_committed(engine, tmp_path):
    engine.call("run", body="true")
    birth = {"body": "echo once >> runs; cat runs", "cwd": str(tmp_path), "key": "k"}

    with journal(engine.home) as database:
        database.execute("BEGIN IMMEDIATE")  # the engine's commit waits a second for this
        assert engine.refusal("run", **birth).kind == "unavailable"
        engine.kill()
    until(lambda: not named("brood-keeper"), "the keepers to go")

    assert list(tmp_path.iterdir()) == []
    assert engine.start().call("run", **birth)["stdout"]["data"] == "once\n"


def test_the_zygotes_death_harms_no_worker_and_stops_no_spawn(engine, gate):
    running = engine.spawn(f"{gate.wait}; echo fine")

    kill_at_once(named("brood-zygote"))
    later = [engine.spawn(f"{gate.wait}; echo fine") for _ in range(4)]
    gate.open()

    results = engine.call("await_all", ids=[running, *later])
    assert [result["stdout"]["data"] for result in results] == ["fine\n"] * 5


@pytest.mark.parametrize("engine_too", [False, True])
def test_a_keeper_and_the_zygote_killed_together_leave_no_orphan(engine, engine_too):
    worker = engine.spawn(HIDING)
    until_sleeping(3)
    doomed = [*named("brood-zygote"), keeper_of(engine, worker)]

    if engine_too:
        engine.kill()
    kill_at_once(doomed)
    if engine_too:
        engine.start()

    assert gist_of(engine, worker) == "panic"
    assert sleepers() == []
    assert engine.call("run", body="true")["outcome"] == {"kind": "ok"}


def test_idle_keepers_that_were_killed_fail_no_later_worker(engine):
    engine.call("run", body={"kind": "par", "bodies": ["true"] * 3, "jobs": 3})

    kill_at_once(named("brood-keeper"))

    assert engine.call("run", body="echo fine")["stdout"]["data"] == "fine\n"


def test_a_process_that_has_a_recorded_pid_is_never_signalled(engine, bystander):
    worker = engine.spawn(FOREVER)
    engine.call("session.open", session="default", policy={"grace": 0})
    engine.kill()
    while rest := [p for p in descendants() if p.pid != bystander.pid]:
        kill_at_once(rest)
    with journal(engine.home) as database:
        query = "UPDATE held SET record = CAST(json_set(CAST(record AS TEXT), '$.pid', ?) AS BLOB)"
        assert database.execute(query, [bystander.pid]).rowcount == 1

    engine.start()
    assert pid_of(engine, worker) == bystander.pid
    assert engine.refusal("signal", id=worker, signal="SIGKILL").kind == "conflict"
    assert gist(engine.call("cancel", id=worker)["state"]["outcome"]) == "panic"
    engine.stop()

    bystander.stdin.close()
    assert bystander.wait(PATIENCE) == 0


def test_a_restart_keeps_the_workers_the_lock_and_the_addresses(start_engine, gate):
    engine = start_engine("--listen", "127.0.0.1:0")
    worker = engine.spawn(f"{gate.wait}; echo kept")
    before, inode = engine.call("engine.info"), os.stat(engine.socket).st_ino
    blocked = engine.begin("await", id=worker)
    engine.until_waiting()

    engine.process.send_signal(signal.SIGHUP)
    error = blocked.exception()
    assert "already running" in refusal_to_start(engine)

    assert (error.kind, error.data["retry"]) == ("unavailable", True)
    after = engine.call("engine.info")
    assert after["started"] != before["started"]
    assert (after["pid"], after["url"]) == (before["pid"], before["url"])
    assert os.stat(engine.socket).st_ino == inode
    assert httpx.get(after["url"] + "/health", trust_env=False, verify=False).status_code == 200
    gate.open()
    assert engine.call("await", id=worker)["stdout"]["data"] == "kept\n"


def test_restarts_turn_no_caller_away_and_pile_nothing_up(engine):
    def footprint():
        engine.call("run", body="true")
        process = psutil.Process(engine.process.pid)
        links = Path(f"/proc/{process.pid}/fd").iterdir()
        files = [path for path in map(os.path.realpath, links) if os.path.isfile(path)]
        return sorted(files), len(process.children()), len(os.listdir(engine.home / "keepers"))

    before = footprint()
    for _ in range(3):
        engine.call("engine.restart")
        for _ in range(20):
            with socket.socket(socket.AF_UNIX) as caller:
                caller.connect(engine.socket)
        until(lambda: engine.cli("status").returncode == 0)

    until(lambda: footprint() == before, "the old engines' files and processes to go")


def test_a_blocked_await_rides_out_a_restart_inside_and_outside_a_worker(engine, gate):
    autostart = {"BROOD_AUTOSTART": "1"}
    outer = engine.spawn(f"{gate.wait}; echo outer; exit 6")
    parent = engine.spawn(f'brood await $(brood spawn "{gate.wait}; echo inner")', env=autostart)
    command, env = [BROOD, "await", str(outer)], engine.env | autostart
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as client:
        engine.until_waiting(2)

        assert engine.cli("restart").returncode == 0
        engine.until_waiting(2)
        gate.open()

        assert (client.communicate(timeout=PATIENCE)[0], client.returncode) == (b"outer\n", 6)
    assert engine.call("await", id=parent)["stdout"]["data"] == "inner\n"
    assert [process.pid for process in named("brood-engine")] == [engine.process.pid]


def test_a_client_in_a_worker_waits_for_its_killed_engine_and_starts_no_rival(engine, gate):
    script = f"{gate.wait}; exec brood run 'echo inner'"
    parent = engine.spawn(script, env={"BROOD_AUTOSTART": "1"})
    client = psutil.Process(pid_of(engine, parent))

    engine.kill()
    gate.open()
    until(lambda: client.name() != "bash")
    engine.start()

    assert engine.call("await", id=parent)["stdout"]["data"] == "inner\n"


def test_a_worker_can_run_an_engine_of_its_own(engine, home):
    env = {"BROOD_HOME": str(home.with_name("inner")), "BROOD_AUTOSTART": "1"}
    script = "export BROOD_HOME=$INNER; brood run 'echo $BROOD_HOME'; brood stop"

    result = engine.call("run", body=script, env={**env, "INNER": env["BROOD_HOME"]})

    assert result["stdout"]["data"].startswith(env["BROOD_HOME"] + "\n")
    assert len(engine.call("workers", all=True)) == 1


@pytest.mark.parametrize("how", ["engine.stop", signal.SIGTERM, signal.SIGINT])
def test_stopping_ends_the_waits_and_the_workers_and_the_next_engine_says_so(engine, how):
    engine.call("session.open", session="default", policy={"grace": 0.1})
    worker = engine.spawn(HIDING)
    par = engine.spawn({"kind": "par", "bodies": [FOREVER] * 2, "jobs": 1})
    engine.call("run", body="nohup sleep 900 >/dev/null 2>&1 &")
    until_sleeping(5)
    blocked = engine.begin("await", id=worker)
    engine.until_waiting()

    engine.call(how) if isinstance(how, str) else engine.process.send_signal(how)

    stopped = {"kind": "stopped", "cause": "engine_stopped"}
    assert blocked.exception().data["result"]["outcome"] == stopped
    assert engine.process.wait(PATIENCE) == 0
    assert sleepers() == [] and not os.path.exists(engine.socket)
    until(lambda: not descendants(), "keepers and zygote to go")
    engine.start()
    assert result_of(engine, par)["outcome"] == stopped


@pytest.mark.parametrize("jump", [1e7, -1e7])
def test_a_jump_of_the_wall_clock_moves_no_duration_or_deadline(start_engine, tmp_path, jump):
    engine = start_engine(env=shifted_clock(tmp_path, to=time.time()))
    kept, patient = engine.spawn("echo kept"), engine.spawn(FOREVER, deadline=3600)
    engine.until_done(kept)
    hasty = engine.call("gather.open", deadline=0.3)["id"]

    shifted_clock(tmp_path, to=time.time() + jump)
    until(lambda: hasty not in [row["id"] for row in engine.call("gathers")])
    engine.kill()
    engine.start()

    fresh = engine.call("spawn", body="true")
    assert fresh["started"] == pytest.approx(time.time() + jump, abs=600)
    row = engine.call("worker", id=patient)
    assert row["state"] == {"kind": "running"} and 0 < row["elapsed"] < 600
    assert 86400 - 600 < engine.call("worker", id=kept)["retention_left"] <= 86400
    assert engine.call("await", id=kept)["stdout"]["data"] == "kept\n"
    assert 0 < engine.call("cancel", id=patient)["elapsed"] < 600


def test_a_blocked_write_is_answered_when_a_worker_that_was_taken_back_ends(engine, gate):
    worker = engine.spawn(f"stty raw -echo; echo ready; {gate.wait}", pty={})
    engine.until_output(worker, "ready")
    engine.restart()
    blocked = engine.begin("write", id=worker, data="x" * 1_000_000)
    engine.until_waiting()

    gate.open()

    assert blocked.exception(PATIENCE).kind == "conflict"


@pytest.mark.portable
def test_the_deepest_arguments_in_the_deepest_par_outlast_a_crash(start_engine, gate):
    engine = start_engine("--max-depth", "128")
    deep = json.loads("[" * 600 + "]" * 600)
    body = {"kind": "python", "function": "builtins:len", "args": deep}
    for _ in range(126):
        body = {"kind": "par", "bodies": [body]}
    engine.call("session.open", session="default", policy={"cap": 200})
    worker = engine.spawn({"kind": "par", "bodies": [gate.wait, body], "jobs": 1})

    engine.kill()
    engine.start()
    gate.open()

    assert str(engine.call("await", id=worker)["outcome"]["value"]).strip("[]").endswith("[1")


@pytest.mark.portable
def test_no_id_or_event_number_repeats_after_a_power_cut_that_lost_commits(engine):
    engine.call("run", body="true")
    wal = engine.home / "journal.db-wal"
    synced = wal.stat().st_size
    lost = engine.call("run", body="true")["id"]
    seq = engine.events()[-1]["seq"]
    engine.kill()
    os.truncate(wal, synced)
    cut_the_power(engine)

    assert engine.start().spawn("true") > lost
    assert engine.refusal("worker", id=lost).kind == "expired"
    assert engine.events(after=seq)[0]["seq"] > seq


def test_a_restart_does_not_stop_what_a_clean_up_trap_has_spawned(engine, gate, tmp_path):
    engine.call("session.open", session="default", policy={"grace": 60})
    worker = engine.spawn(on_sigterm(f'brood run "{gate.wait}; touch {tmp_path}/clean"'))
    until_sleeping()
    engine.call("cancel", id=worker, wait=False)
    until(lambda: len(engine.listed()) == 2)

    engine.restart()
    gate.open()

    engine.until_done(worker)
    assert (tmp_path / "clean").exists()


@pytest.mark.portable
def test_output_that_a_power_cut_lost_is_never_replayed_as_whole(engine):
    worker = engine.settled("seq 100000")
    cut_the_power(engine)
    [file] = (engine.home / "output" / str(worker)).iterdir()
    os.truncate(file, 8192)

    done = engine.start().cli("await", worker)

    assert done.returncode == 125 and b"bytes" in done.stderr
    assert "".join(f"{n}\n" for n in range(1, 100_001)).encode().startswith(done.stdout)
