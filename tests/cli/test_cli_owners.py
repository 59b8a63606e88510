"""Nested workers, gathers, sessions and races, from the shell."""

import json
import signal

import pytest

from cli_rig import effects, finish, rows, running
from rig import FOREVER, named, until

pytestmark = pytest.mark.slow

FINAL_WAITS = {"gather": 2, "session": 1}  # a gather also watches for a failed service


def test_a_parents_bytes_come_first_and_then_its_childrens_in_birth_order(engine, gate):
    script = f"""
        brood spawn "{gate.wait}; echo first; echo e1 >&2" >/dev/null
        brood first-settled $(brood spawn 'echo second') >/dev/null
        echo parent; touch {gate.path}"""

    assert effects(engine.cli("run", script)) == (0, b"parent\nfirst\nsecond\n", b"e1\n")
    assert len(engine.events("done")) == 1
    assert engine.call("workers") == []


def test_a_childs_failure_is_the_parents_and_is_named_even_after_a_poll(engine):
    script = """id=$(brood spawn "exit $((3 + 4))"); echo $id
        brood first-settled $id >/dev/null; brood poll $id 2>/dev/null"""

    done = engine.cli("run", "-t", "parent", script)

    assert done.returncode == 7
    assert b"because worker %d (exit 7) failed with status 7" % int(done.stdout) in done.stderr


@pytest.mark.parametrize("owner", [["run"], ["gather"], ["session", "run"]])
def test_an_owner_that_fails_takes_its_children_with_it(engine, owner):
    done = engine.cli(*owner, "brood spawn sleep 900 >/dev/null; exit 3")

    assert effects(done) == (3, b"", b"")
    assert named("sleep") == []


def test_cancel_reaches_every_level_and_spares_a_sibling(engine):
    sibling = engine.spawn(FOREVER)
    engine.spawn("""brood spawn 'brood spawn sleep 900; exec sleep 900'; exec sleep 900""")
    until(lambda: len(named("sleep")) == 4)

    assert effects(engine.cli("cancel", rows(engine, 4)[1]["id"])) == (0, b"", b"")

    assert len(named("sleep")) == 1
    assert [row["id"] for row in engine.call("workers")] == [sibling]


def test_cancel_all_inside_a_worker_takes_only_its_children(engine):
    outsider = engine.spawn(FOREVER)

    done = engine.cli("run", "brood spawn sleep 900 >/dev/null; brood cancel --all; echo alive")

    assert effects(done) == (0, b"alive\n", b"")
    assert [row["id"] for row in engine.call("workers")] == [outsider]


def test_gather_runs_its_command_here_and_joins_what_it_spawns(engine):
    script = """cat; brood gathers | grep -c checks
        exec >/dev/null
        brood spawn --discard sleep 900; brood spawn echo one; brood spawn echo two"""

    done = engine.cli("gather", "-t", "checks", script, input=b"typed\n")

    assert effects(done) == (0, b"typed\n1\none\ntwo\n", b"")
    assert (named("sleep"), engine.call("workers"), engine.call("gathers")) == ([], [], [])


def test_gather_fails_as_its_first_failed_child_and_names_it(engine):
    script = "{ brood spawn -t lint 'echo bad; exit 7'; brood spawn sleep 900; } >/dev/null"

    done = engine.cli("gather", script)

    assert (done.returncode, done.stdout) == (7, b"bad\n")
    assert b"(lint) failed with status 7; its command: echo bad; exit 7" in done.stderr
    assert named("sleep") == []


@pytest.mark.parametrize("rest", ["true", "trap '' TERM; sleep 900; true"])
def test_a_gathers_deadline_stops_its_workers_and_its_command(engine, rest):
    engine.call("session.open", session="default", policy={"grace": 0.05})

    done = engine.cli(
        "gather", "--deadline", "300ms", f"brood spawn sleep 900 || sleep 900; {rest}"
    )

    assert done.returncode == 124
    assert b"timed out" in done.stderr
    until(lambda: not named("sleep"))
    assert engine.call("workers") == []


@pytest.mark.parametrize("owner", [["gather"], ["session", "run"]])
def test_a_killed_owner_leaves_no_worker(engine, owner):
    with running(engine.env, *owner, "brood spawn sleep 900") as process:
        until(lambda: named("sleep"))
        engine.until_waiting(FINAL_WAITS[owner[0]])
        process.kill()

        until(lambda: not named("sleep"))


@pytest.mark.parametrize("owner", [["gather"], ["session", "run"]])
def test_sigterm_reaches_the_command_and_cancels_the_workers(engine, owner):
    script = "trap 'echo told; exit' TERM; brood spawn sleep 900 >/dev/null; sleep 900"
    with running(engine.env, *owner, script) as process:
        until(lambda: len(named("sleep")) == 2)
        process.terminate()

        assert finish(process)[:2] == (143, b"told\n")
    assert named("sleep") == []


@pytest.mark.parametrize("owner", [["gather"], ["session", "run"]])
def test_ctrl_c_during_the_final_wait_cancels_the_workers(engine, owner):
    with running(engine.env, *owner, "brood spawn sleep 900 >/dev/null") as process:
        engine.until_waiting(FINAL_WAITS[owner[0]])
        process.send_signal(signal.SIGINT)

        assert finish(process) == (-signal.SIGINT, b"", b"")
    assert named("sleep") == []


def test_a_command_that_cannot_start_here_gives_127_and_closes_its_gather(engine):
    done = engine.cli("gather", "no-such-program", "x")

    assert done.returncode == 127
    assert b"no-such-program" in done.stderr
    assert engine.call("gathers") == []


def test_session_run_waits_and_reports_only_the_failure_that_nobody_saw(engine):
    script = """brood await $(brood spawn -t seen 'exit 1'); brood spawn --discard 'exit 2'
        brood spawn -t unseen 'sleep 0.1; echo why; exit 3'"""

    done = engine.cli("session", "run", script)

    assert done.returncode == 3
    assert b"(unseen) failed with status 3, and nobody awaited it" in done.stderr
    assert engine.cli(*done.stderr.decode().split()[-2:]).stdout == b"why\n"
    assert done.stderr.count(b"\n") == 1
    assert [row for row in engine.call("sessions") if row["session"] != "default"] == []


def test_session_run_will_not_take_over_an_open_session(engine):
    engine.call("session.open", session="taken")

    done = engine.cli("--session", "taken", "session", "run", "true")

    assert done.returncode == 125
    assert "taken" in [row["session"] for row in engine.call("sessions")]


def test_a_session_keeps_its_policy_and_place_until_it_is_closed(engine, tmp_path):
    policy = ["--cap", "2", "--grace", "1s", "--retention", "5m", "--titles", "required"]
    opened = engine.cli("session", "open", "ci", *policy, "--cwd", tmp_path, "-e", "WHO=ci")
    inside = {"BROOD_SESSION": "ci"}

    assert opened.stdout == b"ci\n"
    listed = {r["session"]: r for r in json.loads(engine.cli("session", "list", "--json").stdout)}
    assert listed["ci"]["policy"] == {"cap": 2, "grace": 1, "retention": 300, "titles": "required"}
    assert b"required" in engine.cli("session", "list").stdout
    assert b"title" in engine.cli("spawn", "true", env=inside).stderr
    shown = engine.cli("run", "-t", "where", "echo $WHO $PWD", env=inside)
    assert shown.stdout == f"ci {tmp_path}\n".encode()
    worker = engine.spawn("exit 6", session="ci", title="broken")
    assert engine.cli("poll", worker, "--session", "default").returncode == 125
    closed = engine.cli("session", "close", "--wait", env=inside)
    assert closed.returncode == 6
    assert b"(broken)" in closed.stderr


def test_race_ends_as_the_winner_and_first_settled_touches_nothing(engine):
    ids = [engine.spawn(FOREVER), engine.spawn("echo won; exit 2")]

    assert engine.cli("first-settled", *ids).stdout == b"1\n"
    assert int(engine.cli("first-settled", "--id", *ids).stdout) == ids[1]
    assert effects(engine.cli("race", *ids)) == (2, b"won\n", b"")
    assert engine.call("workers") == []


def test_a_race_that_is_interrupted_or_overdue_cancels_its_workers(engine):
    overdue = engine.cli("race", "--deadline", "10ms", engine.spawn(FOREVER))
    ids = [engine.spawn(FOREVER), engine.spawn(FOREVER)]
    with running(engine.env, "race", *ids) as race:
        engine.until_waiting(1)
        race.terminate()

        assert finish(race) == (143, b"", b"")
    assert overdue.returncode == 124
    assert (named("sleep"), engine.call("workers")) == ([], [])


def test_first_of_races_fresh_commands(engine):
    assert effects(engine.cli("first-of", FOREVER, "echo quick")) == (0, b"quick\n", b"")
    assert named("sleep") == []


@pytest.mark.parametrize(
    ("flags", "expected"),
    [([], b"spawner-\n"), (["-e", "B=b"], b"opener-b\n"), (["--engine-env"], b"engine-\n")],
)
def test_a_session_decides_whose_environment_its_workers_get(start_engine, flags, expected):
    engine = start_engine(env={"WHOSE": "engine"})
    engine.cli("session", "open", "own", *flags, env={"WHOSE": "opener"}, check=True)

    done = engine.cli("--session", "own", "run", "echo $WHOSE-$B", env={"WHOSE": "spawner"})

    assert done.stdout == expected
