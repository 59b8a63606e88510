"""A result reaches the one who is meant to have it, whole, and a killed command leaves nothing."""

import getpass
import json
import os
import re
import signal
import subprocess

import pytest

from cli_rig import effects, rows, running
from rig import BROOD, FOREVER, sleepers, until, until_sleeping

MIB = 1 << 20


def test_results_that_together_pass_the_output_limit_come_back_whole(start_engine, gate):
    engine, command = start_engine("--max-output", "40M"), f"{gate.wait}; head -c 15M /dev/zero"
    workers = [engine.spawn(command) for _ in range(3)]
    gate.open()
    for worker in workers:
        engine.until_done(worker)

    for worker in workers:
        done = engine.cli("await", worker)
        assert (done.returncode, len(done.stdout), done.stderr) == (0, 15 * MIB, b"")


def test_a_gathers_output_counts_once_against_the_limit(start_engine):
    engine = start_engine("--max-output", "40M")

    done = engine.cli("gather", "for n in 1 2; do brood spawn head -c 15M /dev/zero >&2; done")

    assert (done.returncode, len(done.stdout)) == (0, 30 * MIB)


def test_output_that_run_has_shown_makes_way_for_new_output(start_engine):
    engine = start_engine("--max-output", "8M")
    assert len(engine.cli("run", "sleep 0.1; head -c 6M /dev/zero").stdout) == 6 * MIB

    engine.settled("head -c 6M /dev/zero")

    until(lambda: engine.call("engine.info")["output_bytes"] < 8 * MIB, "the first to be deleted")


@pytest.mark.parametrize("verb", ["run", "gather"])
def test_a_failures_output_is_whole_though_a_slow_filter_writes_it(engine, verb):
    command = 'exec > >(while read l; do /bin/echo "$l"; done); seq 300; echo FATAL; exit 1'
    words = ["run", command] if verb == "run" else ["gather", f"brood spawn '{command}' >&2"]

    done = engine.cli(*words)

    assert (done.returncode, done.stdout.split()) == (
        1,
        [*(b"%d" % n for n in range(1, 301)), b"FATAL"],
    )
    assert b"last lines" not in done.stderr


@pytest.mark.parametrize(
    "words", [["run"], ["gather", BROOD, "spawn"], ["first-of"], ["run", "--retries=1"]]
)
def test_a_replay_names_what_was_stopped_while_it_held_the_streams(engine, words):
    done = engine.cli(*words, f"{FOREVER} & exit 1")

    [warning] = [line for line in done.stderr.splitlines() if b"may lack its last lines" in line]
    assert (done.returncode, sleepers()) == (1, [])
    assert warning.endswith(b"(sleep 900)")


def test_a_value_too_large_for_a_reply_is_printed_whole(engine):
    body = {"kind": "python", "function": "operator:mul", "args": ["x", 12 * MIB]}
    worker = engine.spawn({"kind": "par", "bodies": [body] * 3})
    assert engine.call("await", id=worker, keep=True)["outcome"]["omitted"]

    outcome = json.loads(engine.cli("await", "--json", worker).stdout)["outcome"]

    assert outcome == {"kind": "ok", "value": ["x" * 12 * MIB] * 3}


def test_a_person_who_awaits_or_cancels_takes_nothing_from_an_agent(engine):
    engine.call("session.open", session="agent")
    quick, slow = (engine.spawn(body, session="agent") for body in ("echo built", FOREVER))

    assert effects(engine.cli("await", quick)) == (0, b"built\n", b"")
    assert effects(engine.cli("cancel", slow)) == (0, b"", b"")

    events = engine.events("done", session="agent")
    assert [(event["id"], event["wake"]) for event in events] == [(quick, True), (slow, True)]
    assert f"cancelled by {getpass.getuser()}" in events[1]["notice"]
    assert engine.cli("await", "-s", "agent", quick).stdout == b"built\n"
    assert engine.cli("await", "-s", "agent", slow).returncode == 143


@pytest.mark.parametrize("words", [["run", FOREVER], ["first-of", FOREVER], ["par"]], ids=str)
def test_killing_a_foreground_command_cancels_its_work(engine, words):
    with running(engine.env, *words, stdin=subprocess.PIPE) as process:
        process.stdin.write(f"{FOREVER}\n".encode())
        until_sleeping()
        process.kill()

        rows(engine, 0)
    assert sleepers() == []


def test_a_daemon_takes_no_room_under_the_cap_and_is_listed_only_while_it_lives(engine):
    engine.cli("session", "open", "default", "--cap", 1)
    for _ in range(2):
        assert engine.cli("run", f"{FOREVER} >/dev/null 2>&1 & " * 2).returncode == 0
    until_sleeping(4)
    dead, alive = (process["pid"] for process in engine.call("worker", id=1)["left"])

    os.kill(dead, signal.SIGKILL)

    def left():
        return re.findall(r"(\d+) \(sleep 900\)", engine.cli("worker", 1).stdout.decode())

    until(lambda: left() == [str(alive)], "the dead one to be dropped")
