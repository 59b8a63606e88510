"""Pools, dependencies, retries, services and history, from the command line."""

import json
import sys

import pytest

from cli_rig import effects, finish, running
from programs import fails_until
from rig import BROOD, FOREVER, sleepers, until_sleeping


def lines(engine, *args):
    """The lines that a command prints, with the padding of columns taken out."""
    done = engine.cli(*args)
    assert done.returncode == 0, done.stderr
    return [" ".join(line.split()) for line in done.stdout.decode().splitlines()]


def ids(engine, *args):
    return [int(line) for line in lines(engine, *args)]


def test_rows_say_what_a_worker_waits_for(engine):
    assert lines(engine, "pool", "set", "builds", 0) == []
    [pooled] = ids(engine, "spawn", "--pool", "builds", "--priority", -2, "true")
    [later] = ids(engine, "spawn", "--after", pooled, "echo later")

    _, first, second = lines(engine, "workers")
    assert " queued " in first and "waits for pool builds, priority -2" in first
    assert f"waits for worker {pooled}" in second
    assert b"queued after" in engine.cli("poll", pooled).stderr
    assert lines(engine, "pool", "list") == ["POOL JOBS RUNNING QUEUED", "builds 0 0 1"]
    assert lines(engine, "completion", "bash", "--", "spawn", "--pool", "b") == ["builds"]

    engine.call("pool.set", pool="builds", jobs=1)
    assert lines(engine, "await", later) == ["later"]


def test_workers_are_filtered_and_other_sessions_are_pointed_out(engine):
    engine.call("session.open", session="agent")
    theirs = engine.spawn(FOREVER, session="agent", retries=1, meta={"turn": [3], "x": 1})
    assert effects(engine.cli("workers")) == (
        0,
        b"",
        b"brood: other sessions have work (agent); see: brood workers -A\n",
    )
    failed = engine.settled("exit 1", title="Café")
    queued = engine.spawn("true", after=[theirs], pool="p")

    assert ids(engine, "workers", "-qA") == [theirs, failed, queued]
    assert ids(engine, "workers", "-qA", "--meta", '{"turn": [3]}') == [theirs]
    assert ids(engine, "workers", "-q", "--failed", "--text", "CAFÉ") == [failed]
    assert ids(engine, "workers", "-q", "--state", "queued", "--pool", "p") == [queued]
    assert lines(engine, "workers", "-A")[1].startswith(f"{theirs} agent running")
    assert "[agent]" in lines(engine, "events", "-A")[0]


def test_cancelling_a_queue_starts_none_of_it(engine, tmp_path):
    engine.call("pool.set", pool="one", jobs=1)
    first = engine.spawn(FOREVER, pool="one")
    rest = [engine.spawn("touch started", pool="one", cwd=str(tmp_path)) for _ in range(20)]
    last = engine.spawn("true", after=rest)

    rows = json.loads(engine.cli("cancel", "--json", first, *rest, last).stdout)

    assert [row["id"] for row in rows] == [first, *rest, last]
    assert {row["state"]["outcome"]["error"]["reason"] for row in rows} == {"cancelled"}
    assert [row["id"] for row in rows if "pid" in row] == [first]


def test_run_gives_a_pipe_the_last_attempts_stdout_and_shows_stderr_live(engine, gate, tmp_path):
    command = f"{fails_until(2)} || {{ echo flaked >&2; {gate.wait}; exit 1; }}; echo fine >&2"
    with running(engine.env, "run", "--retries", 3, command, cwd=tmp_path) as run:
        assert run.stderr.readline() == b"flaked\n"
        gate.open()

        assert finish(run) == (0, b"attempt 2\n", b"fine\n")


def test_a_dependent_starts_once_its_service_answers(engine, tmp_path):
    serve = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "-d", tmp_path, 0]
    [server] = ids(engine, "spawn", "--ready-http", "/", *serve)

    assert lines(engine, "run", "--after", server, "echo tested") == ["tested"]
    assert " ready " in lines(engine, "workers")[1]
    assert ids(engine, "wait-for", server, "--port", 0) == ids(
        engine, "wait-for", server, "--http", "/"
    )
    assert engine.cli("wait-for", server, "never", "--fail-on", "GET /").returncode == 125


@pytest.mark.parametrize("rest", [FOREVER, f"{BROOD} run {FOREVER}"], ids=["local", "worker"])
def test_a_gather_ends_as_soon_as_its_service_does_and_says_why(engine, gate, rest):
    service = f'{BROOD} spawn -t db --service -- bash -c "{gate.wait}; echo disk full; exit 3"'
    with running(engine.env, "gather", f"{service}; {rest}") as gather:
        until_sleeping()
        gate.open()

        status, _, stderr = finish(gather)
    assert (status, sleepers()) == (3, [])
    assert b"(db) is a service, and ended with status" in stderr
    assert stderr.endswith(b"brood: disk full\n")


def test_history_is_filtered_and_summed_up(engine, tmp_path):
    session = engine.call("session.open")["session"]
    flaky = engine.spawn(fails_until(3), retries=2, cwd=str(tmp_path), title="flaky")
    hung = engine.settled(FOREVER, time_limit=0.5, session=session, meta={"suite": "net"})
    engine.call("session.close", session=session)
    engine.call("await", id=flaky)
    par = engine.settled({"kind": "par", "bodies": ["true", "exit 2"], "keep_going": True})
    engine.call("cancel", id=engine.spawn(FOREVER, service={}))

    assert ids(engine, "history", "-q", "--text", "exit 2", "--since", "1h") == [par + 2, par]
    assert ids(engine, "history", "-q", "--failed", "--before", par) == [hung]
    assert ids(engine, "history", "-q", "-s", session) == [hung]
    assert ids(engine, "history", "-q", "--until", "2001-02-03 04:05") == []
    assert len(ids(engine, "history", "-qn2")) == 2
    assert f"{hung} {session} timed out" in lines(engine, "history", "--meta", '{"suite":"net"}')[1]
    assert b"add -A" in engine.cli("history", "-s", session, "--text", "flaky").stderr

    summary = json.loads(engine.cli("history", "--summary", "--json").stdout)
    assert summary["outcomes"] == {"ok": 2, "failed": 1, "timed_out": 1}
    assert [row["id"] for row in summary["failed"] + summary["flaky"]] == [par + 2, hung, flaky]
    times = [row["elapsed"] - row["waited"] for row in summary["slowest"]]
    assert len(times) == 4 and times == sorted(times, reverse=True)
    assert "retries 2, by 1 of the workers" in lines(engine, "history", "--summary")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("spawn --pool new --after 99 true", "99"),
        ("spawn --pool new --retries -1 true", "--retries: '-1' is not a whole number"),
        ("spawn --pool a/b true", "'a/b' is not a pool's name"),
        ("spawn --pool new --ready-pattern ( true", "pattern"),
        ("pool set new -1", "JOBS: '-1' is not a whole number"),
        ("history --since yesterday", "'yesterday' is not a time"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(engine, words, cause):
    done = engine.cli(*words.split())

    assert done.returncode == 125 and cause in done.stderr.decode()
    assert engine.call("workers") == engine.call("pools") == []


def test_a_full_queue_refuses_more(start_engine):
    engine = start_engine("--max-queued", "1")
    engine.call("pool.set", pool="paused", jobs=0)
    waiting = engine.spawn("true", pool="paused")

    done = engine.cli("spawn", "--pool", "paused", "true")

    assert done.returncode == 125 and b"--max-queued" in done.stderr
    assert engine.listed() == [waiting]
