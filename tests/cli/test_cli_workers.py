"""Starting, collecting and inspecting single workers, and sending them input."""

import json
import os
import random
import signal
import subprocess
import sys

import pytest

from cli_rig import effects, finish, rows, running
from rig import BROOD, FOREVER, PATIENCE, named, until


def test_await_delivers_both_streams_and_the_status_once(engine):
    worker = int(engine.cli("spawn", "echo out; echo err >&2; exit 7").stdout)

    assert effects(engine.cli("await", "--keep", worker)) == (7, b"out\n", b"err\n")
    assert effects(engine.cli("await", worker)) == (7, b"out\n", b"err\n")
    again = engine.cli("await", worker)
    assert (again.returncode, again.stdout) == (125, b"")
    assert again.stderr == b"brood: await: this worker's result was already claimed\n"
    assert effects(engine.cli("logs", worker)) == (0, b"out\n", b"err\n")


def test_40_mib_of_random_bytes_come_back_unchanged(engine, tmp_path):
    data = random.Random(0).randbytes(40 << 20)
    (tmp_path / "data").write_bytes(data)
    worker = engine.spawn("cat data; head -c 70000 data >&2", cwd=str(tmp_path))

    assert effects(engine.cli("await", worker)) == (0, data, data[:70000])
    assert effects(engine.cli("run", "cat", tmp_path / "data")) == (0, data, b"")


def test_a_command_runs_as_it_would_in_the_callers_shell(engine, tmp_path):
    folder = os.fsencode(tmp_path) + b'/it\'s "caf\xc3\xa9" \xff'
    os.mkdir(folder)
    env = {**engine.env, "ODD": "a 'b'\n\udcfe", "LANG": "C", "LC_CTYPE": "", "LC_ALL": ""}
    script = b"pwd; umask; printf '%s|' \"$ODD\" \"$LC_CTYPE\" '\xfd \xc3\xa9'"
    argv = [b"printf", b"%s|", b"a b", b"$HOME", b"", b"\xfc", b"--json"]

    def output(*command):
        return subprocess.check_output(command, cwd=folder, env=env, umask=0o027)

    assert output(BROOD, "run", script) == output("bash", "-c", script)
    assert output(BROOD, "run", *argv) == output(*argv)


def test_options_change_what_a_worker_inherits(engine, tmp_path):
    (tmp_path / "sub").mkdir()
    options = ["--cwd", "sub", "-e", "A=1=2", "--unset", "B", "--umask", "077", "--merge"]

    script = 'pwd; echo "$A ${B-unset}" >&2; umask'
    done = engine.cli("run", *options, script, cwd=tmp_path, env={"B": "set"})

    assert effects(done) == (0, f"{tmp_path}/sub\n1=2 unset\n0077\n".encode(), b"")


def test_a_repeat_with_the_same_key_starts_nothing(engine, tmp_path):
    line = ["run", "--key", "once", "echo x >>marks; sleep 0.1; cat marks; exit 2"]

    assert effects(engine.cli(*line, cwd=tmp_path)) == (2, b"x\n", b"")
    assert effects(engine.cli(*line, cwd=tmp_path)) == (2, b"x\n", b"")


@pytest.mark.parametrize(
    ("line", "status", "says"),
    [
        (["kill -KILL $$"], 137, b"was killed by SIGKILL"),
        (["--deadline", "50ms", FOREVER], 124, b"timed out"),
        (["no-such-program", "x"], 127, b"could not start"),
    ],
)
def test_one_line_speaks_for_a_worker_that_could_not(engine, line, status, says):
    done = engine.cli("run", *line)

    assert done.returncode == status
    assert says in done.stderr
    assert done.stderr.count(b"\n") == 1


def test_a_python_bodys_exception_is_shown_as_python_would_show_it(engine):
    worker = engine.spawn({"kind": "python", "function": "json:loads", "args": ["{"]})

    done = engine.cli("await", worker)

    assert done.returncode == 1
    assert done.stderr.startswith(b"Traceback")
    assert b"JSONDecodeError" in done.stderr.splitlines()[-1]


def test_a_wait_that_times_out_or_is_interrupted_harms_nothing(engine, gate):
    worker = engine.spawn(f"echo early; {gate.wait}; echo late")

    timed_out = engine.cli("await", "--timeout", "10ms", worker)
    with running(engine.env, "await", worker) as waiting:
        engine.until_waiting(1)
        waiting.send_signal(signal.SIGINT)
        assert finish(waiting) == (-signal.SIGINT, b"", b"")
    engine.until_waiting(0)
    gate.open()

    assert (timed_out.returncode, timed_out.stdout) == (75, b"")
    assert effects(engine.cli("await", worker)) == (0, b"early\nlate\n", b"")


def test_run_shows_output_while_the_command_runs(engine, gate):
    with running(engine.env, "run", f"echo a; echo b >&2; {gate.wait}; echo c; exit 4") as run:
        assert (run.stdout.readline(), run.stderr.readline()) == (b"a\n", b"b\n")
        gate.open()

        assert finish(run) == (4, b"c\n", b"")
    assert engine.call("workers") == []


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, -2), (signal.SIGTERM, 143)])
def test_an_interrupted_run_leaves_nothing_alive(engine, number, status):
    with running(engine.env, "run", "setsid sleep 900 & sleep 900") as run:
        rows(engine, 1)
        run.send_signal(number)

        assert finish(run) == (status, b"", b"")
    assert (named("sleep"), engine.call("workers")) == ([], [])


def test_a_closed_pipe_ends_run_and_its_worker_quietly(engine):
    with running(engine.env, "run", "while echo y; do sleep 0.01; done") as run:
        assert run.stdout.readline() == b"y\n"
        run.stdout.close()

        assert (run.wait(), run.stderr.read()) == (141, b"")
    assert engine.call("workers") == []


def test_a_replay_that_lacks_bytes_says_so_and_fails(start_engine):
    engine = start_engine("--max-stream", "32M")
    size = 80 << 20

    done = engine.cli("await", engine.spawn(f"head -c {size} /dev/zero"))

    assert done.returncode == 125
    assert f"{size - len(done.stdout)} bytes are no longer stored".encode() in done.stderr


def test_await_of_several_replays_all_and_ends_as_the_first_listed_failure(engine, gate):
    slow = engine.spawn(f"{gate.wait}; echo slow; exit 3")
    quick = engine.spawn("echo quick; exit 4")
    engine.until_done(quick)
    gate.open()

    done = engine.cli("await", slow, quick, engine.spawn("echo fine"))

    assert effects(done) == (3, b"slow\nquick\nfine\n", b"")


def test_looking_claims_nothing(engine, gate):
    worker = engine.spawn(f"printf '\\033[31mred\\033[0m\\n'; {gate.wait}; exit 5")
    engine.until_output(worker, "red")

    assert effects(engine.cli("is-done", worker)) == (1, b"false\n", b"")
    assert engine.cli("poll", worker).stdout == b"\x1b[31mred\x1b[0m\n"
    assert engine.cli("poll", "--clean", worker).stdout == b"red\n"
    assert engine.cli("logs", "--clean", worker).stdout == b"red\n"
    assert engine.cli("logs", "--tail", "2", worker).stdout == b"m\n"
    gate.open()
    assert json.loads(engine.cli("logs", "-f", "--json", worker).stdout)["stream"] == "stdout"
    assert effects(engine.cli("is-done", worker)) == (0, b"true\n", b"")
    assert b"failed 5" in engine.cli("poll", worker).stderr
    assert b"failed 5" in engine.cli("worker", worker).stdout
    assert engine.cli("await", worker).returncode == 5


def test_rows_are_aligned_and_plain_with_control_characters_escaped(engine):
    for title in ("日本語", "e\u0301e\u0301e\u0301xxx", "\x1b[2J"):
        engine.spawn(FOREVER, title=title)

    lines = engine.cli("workers").stdout.decode().splitlines()

    assert lines[0].split() == ["ID", "STATE", "ELAPSED", "PID", "OWNER", "TITLE", "COMMAND"]
    assert [line[lines[0].index("TITLE") :] for line in lines[1:]] == [
        "日本語   sleep 900",
        "e\u0301e\u0301e\u0301xxx   sleep 900",
        "\\x1b[2J  sleep 900",
    ]


def test_cancel_all_empties_one_session_and_tells_of_unseen_failures(engine):
    engine.call("session.open", session="other")
    spared = engine.spawn(FOREVER, session="other")
    engine.spawn(FOREVER)
    engine.spawn("brood spawn sleep 900; sleep 900")
    engine.until_done(engine.spawn("exit 3", title="broken"))
    rows(engine, 4)

    done = engine.cli("cancel", "--all")

    assert done.returncode == 0
    assert b"(broken) failed with status 3" in done.stderr
    assert engine.call("workers") == []
    assert engine.call("is_done", id=spared) is False


def test_a_wrong_id_does_not_spare_the_other_workers(engine):
    done = engine.cli("cancel", 999, engine.spawn(FOREVER))

    assert done.returncode == 125
    assert b"999" in done.stderr
    assert engine.call("workers") == []


def test_cancel_with_keep_leaves_the_result_and_discard_marks_the_row(engine):
    worker = engine.spawn(FOREVER)

    assert json.loads(engine.cli("discard", "--json", worker).stdout)["discarded"]
    assert effects(engine.cli("cancel", "--keep", worker)) == (0, b"", b"")
    done = engine.cli("await", worker)
    assert done.returncode == 143
    assert b"was cancelled" in done.stderr


def test_input_arrives_byte_for_byte(engine):
    data = random.Random(1).randbytes(300_000)
    worker = int(engine.cli("spawn", "--stdin", "cat").stdout)

    engine.cli("write", worker, "two", "words")
    engine.cli("write", "-n", worker, "--", "-x")
    engine.cli("write", "--close", worker, input=data)

    assert effects(engine.cli("await", worker)) == (0, b"two words\n-x" + data, b"")
    assert effects(engine.cli("run", "--stdin", "cat", input=data)) == (0, data, b"")
    assert effects(engine.cli("run", "--stdin", "head -c 3", input=data)) == (0, data[:3], b"")


def test_a_terminal_is_resized_and_signalled(engine):
    script = "trap 'stty size; exit 9' USR1; echo up 42; while :; do sleep 0.01; done 2>/dev/null"
    worker = int(engine.cli("spawn", "--pty", script).stdout)

    assert engine.cli("wait-for", worker, r"up \d+").stdout == b"up 42\n"
    engine.cli("resize", worker, 50, 132)
    engine.cli("signal", worker, "usr1")

    assert effects(engine.cli("await", worker)) == (9, b"up 42\r\n50 132\r\n", b"")


def test_wait_for_takes_a_port_or_silence_and_fails_if_neither_comes(engine):
    code = "import socket as s; x = s.create_server(('127.0.0.1', 0)); print(x.getsockname()[1])"
    worker = engine.spawn([sys.executable, "-uc", f"{code}; x.accept()"])
    port = int(engine.cli("wait-for", worker, "--pattern", r"\d+\n").stdout)

    assert effects(engine.cli("wait-for", worker, "--port", port)) == (0, b"", b"")
    assert effects(engine.cli("wait-for", worker, "--idle", "10ms")) == (0, b"", b"")
    assert engine.cli("wait-for", worker, "never", "--timeout", "10ms").returncode == 75
    assert engine.cli("wait-for", engine.spawn("true"), "never").returncode == 125


def test_events_tell_of_births_lines_and_endings(engine, gate):
    with running(engine.env, "events", "-f") as follower:
        script = f"until [ -e '{gate.path}' ]; do echo tick; sleep 0.02; done"
        worker = int(engine.cli("watch", "-t", "clock", script).stdout)

        assert follower.stdout.readline().split()[1:] == [
            b"born",
            b"worker",
            b"%d" % worker,
            b"(clock)",
        ]
        assert follower.stdout.readline().endswith(b"(clock): tick\n")
        gate.open()
        done = next(line for line in follower.stdout if b"tick" not in line)

    assert done.endswith(b"brood await %d\n" % worker)
    born, _ = map(json.loads, engine.cli("events", "--json").stdout.splitlines())
    assert engine.cli("events", "--after", born["seq"]).stdout == done


def test_detach_prints_the_pid_of_a_process_without_a_row(engine, tmp_path):
    done = engine.cli("detach", "-t", "loose", "echo $$ >pid.new; mv pid.new pid", cwd=tmp_path)

    until((tmp_path / "pid").exists)
    assert done.stdout == (tmp_path / "pid").read_bytes()
    assert engine.call("workers", all=True) == []


def test_options_may_follow_a_quoted_command_but_not_an_argv(engine):
    assert json.loads(engine.cli("run", "echo a", "--json").stdout)["stdout"]["data"] == "a\n"
    assert engine.cli("run", "echo", "--json").stdout == b"--json\n"


def test_run_keeps_its_input_for_a_worker_that_is_queued(engine):
    engine.call("pool.set", pool="paused", jobs=0)
    with running(
        engine.env, "run", "--pool=paused", "--stdin", "cat", stdin=subprocess.PIPE
    ) as run:
        run.stdin.write(b"early")
        rows(engine, 1)
        until(lambda: engine.call("engine.info")["waits"], "it to follow the worker")
        engine.call("pool.set", pool="paused", jobs=1)

        assert finish(run) == (0, b"early", b"")


@pytest.mark.parametrize("first_reads", ["true", "head -c 70000", "cat"])
def test_run_gives_each_attempt_the_whole_input(engine, tmp_path, first_reads):
    data = random.Random(2).randbytes(300_000)
    script = f"mkdir {tmp_path}/tried 2>&- && {{ {first_reads}; exit 1; }}; cat"

    done = engine.cli("run", "--stdin", "--retries=1", script, input=data)

    assert effects(done) == (0, data, b"")


def test_run_feeds_the_next_attempt_while_its_own_input_is_silent(engine, tmp_path):
    script = f"read line; mkdir {tmp_path}/tried 2>&- && exit 1; echo $line"
    with running(engine.env, "run", "--stdin", "--retries=1", script, stdin=subprocess.PIPE) as run:
        run.stdin.write(b"once\n")

        assert run.wait(PATIENCE) == 0
        assert run.stdout.read() == b"once\n"


def test_run_fails_and_cancels_if_a_crash_may_have_lost_some_of_its_input(engine, tmp_path, gate):
    (tmp_path / "input").write_bytes(bytes(1 << 20))
    # The first write fills the pipe. Once the pipe is full again, the second is under way.
    script = f"""
import fcntl, os, struct, termios, time
os.read(0, 8192)
while struct.unpack("i", fcntl.ioctl(0, termios.FIONREAD, bytes(4)))[0] < 65536:
    time.sleep(0.01)
print("full", flush=True)
os.system({gate.wait + "; cat >/dev/null"!r})
"""
    with (
        open(tmp_path / "input") as source,
        running(engine.env, "run", "--stdin", sys.executable, "-c", script, stdin=source) as run,
    ):
        assert run.stdout.read(4) == b"full"
        engine.kill()
        engine.start()
        gate.open()
        status, _, said = finish(run)

    assert status == 125
    assert b"some may be missing" in said
    rows(engine, 0)
