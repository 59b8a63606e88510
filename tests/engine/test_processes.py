"""A worker is a process tree: how it starts, what counts as its body, and how it ends (I5, I6)."""

import base64
import os
import resource
import signal
import sys
from pathlib import Path

import psutil
import pytest

from rig import FOREVER, descendants, ending, named, on_sigterm, sleepers, until, until_sleeping
from sandboxes import ON_GVISOR

WHERE = 'echo "$(pwd -P) ${MARK-unset} $(umask)"'
DAEMON = f"nohup {FOREVER} >/dev/null 2>&1 &"


def encoded(data):
    return base64.b64encode(data).decode()


def strangers():
    """Live descendants that are not Brood's own processes."""
    own = [p for name in ("engine", "zygote", "keeper", "detacher") for p in named(f"brood-{name}")]
    return [process for process in descendants() if process not in own]


def environment(engine, **params):
    entries = engine.stdout(["/usr/bin/env", "-0"], **params).split("\0")[:-1]
    return dict(entry.split("=", 1) for entry in entries)


def folders(tmp_path, *names):
    for name in names:
        (tmp_path / name).mkdir()
    return [str(tmp_path / name) for name in names]


def test_cancel_reaches_every_process_however_it_hid(engine):
    engine.call("session.open", session="default", policy={"grace": 0.1})
    hiding = [
        f"setsid {FOREVER} &",
        f"({FOREVER} &);",
        f"env -i setsid nohup {FOREVER} <&- >&- 2>&- &",
        f"trap '' TERM; setsid {FOREVER} & {FOREVER}",
    ]
    worker = engine.spawn(" ".join(hiding))
    until_sleeping(5)

    row = engine.call("cancel", id=worker)

    assert strangers() == []
    assert row["state"]["outcome"]["error"]["message"] == "worker was cancelled"
    assert "left" not in row


def test_cancel_wakes_a_stopped_process_so_that_it_can_clean_up(engine):
    engine.call("session.open", session="default", policy={"grace": 900})
    row = engine.call("spawn", body=on_sigterm("echo tidied; exit"))
    until_sleeping()
    engine.call("signal", id=row["id"], signal="SIGSTOP")
    until(lambda: psutil.Process(row["pid"]).status() == psutil.STATUS_STOPPED)

    engine.call("cancel", id=row["id"])

    assert engine.call("read", id=row["id"])["data"] == "tidied\n"


def test_a_script_that_forks_while_it_is_cancelled_leaves_nothing(engine):
    engine.call("session.open", session="default", policy={"grace": 0.1})
    loop = f"(setsid {FOREVER} &); echo forked; sleep 0.002"
    worker = engine.spawn(f"trap '' TERM; for _ in $(seq 200); do {loop}; done; {FOREVER}")
    engine.until_output(worker, "forked")

    engine.call("cancel", id=worker)

    assert strangers() == []


def test_a_deadline_times_a_worker_out_whatever_it_then_exits_with(engine):
    result = engine.failure("run", body=on_sigterm("exit 0"), deadline=0.2)

    assert ending(result["outcome"]) == ("timed_out", 124)
    assert result["outcome"]["error"]["message"] == "worker timed out"
    assert strangers() == []
    assert ending(engine.failure("run", body=FOREVER, deadline=0)["outcome"]) == ("timed_out", 124)
    assert engine.stdout("echo in time", deadline=900) == "in time\n"


def test_death_by_a_signal_is_told_apart_from_a_status(engine):
    killed = engine.failure("run", body="kill -TERM $$")["outcome"]
    exited = engine.failure("run", body="exit 143")["outcome"]

    assert (ending(killed), killed["error"]["signal"]) == (("signal", 143), "SIGTERM")
    assert (ending(exited), exited["error"].get("signal")) == (("status", 143), None)
    assert ending(engine.failure("run", body="kill -40 $$")["outcome"]) == ("signal", 168)


def test_a_process_that_holds_the_streams_is_waited_for_after_success(engine, gate):
    worker = engine.spawn(f"({gate.wait}; echo late) & echo early")

    lingering = until(lambda: engine.call("poll", id=worker).get("lingering"))

    assert any("echo late" in process["command"] for process in lingering)
    gate.open()
    result = engine.call("await", id=worker)
    assert (result["stdout"]["data"], result.get("left")) == ("early\nlate\n", None)


def test_a_process_that_holds_the_streams_is_stopped_after_failure(engine):
    result = engine.failure("run", body=f"{FOREVER} & exit 3")

    assert ending(result["outcome"]) == ("status", 3)
    assert strangers() == []


def test_a_failures_last_words_are_flushed_through_a_filter(engine, gate):
    # The filter is running before the failure, and writes only after it, with no program to load.
    holding = f""": >"{gate.path}"; IFS= read -rd "" words; printf %s "$words" >&2"""

    result = engine.failure("run", body=f"exec 2> >({holding}); {gate.wait}; echo oops >&2; exit 1")

    assert result["stderr"]["data"] == "oops\n"


def test_a_daemon_is_named_as_left_and_keeps_its_row_until_cancelled(engine):
    engine.call("session.open", session="default", policy={"cap": 1})

    result = engine.call("run", body=DAEMON)

    until_sleeping()
    assert [process["pid"] for process in result["left"]] == [sleepers()[0].pid]
    [row] = engine.call("workers")
    assert (row["claimed"], row["left"][0]["pid"]) == (True, sleepers()[0].pid)
    assert engine.stdout("echo the cap is free") == "the cap is free\n"
    assert engine.call("cancel", id=row["id"])["state"]["outcome"] == {"kind": "ok"}
    assert (sleepers(), engine.listed()) == ([], [])


def test_what_was_left_keeps_its_row_after_the_result_expires(engine):
    engine.call("session.open", session="default", policy={"retention": 0})
    worker = engine.spawn(DAEMON)

    until(lambda: engine.events("reaped"))

    assert engine.listed() == engine.listed(all=True) == [worker]
    assert engine.call("worker", id=worker)["left"]
    engine.call("cancel", id=worker)
    assert (sleepers(), engine.listed()) == ([], [])


def test_what_was_left_ends_with_its_owner(engine):
    gather = engine.call("gather.open")["id"]
    engine.call("run", body=DAEMON, owner=gather)
    engine.spawn(DAEMON, owner=gather)
    until_sleeping(2)
    engine.call("gather.close", id=gather)
    assert sleepers() == []

    engine.call("run", body=DAEMON)
    until_sleeping()
    engine.call("session.close", running="wait")
    assert sleepers() == []


def test_a_row_goes_when_what_was_left_ends_by_itself(engine, gate):
    result = engine.call("run", body=f"({gate.wait}) >/dev/null 2>&1 &")
    assert result["left"] and engine.listed() == [result["id"]]

    gate.open()

    until(lambda: engine.listed() == [])


def test_a_brief_background_process_is_never_left(engine):
    assert "left" not in engine.call("run", body="sleep .02 &")


def test_nothing_waits_for_input_that_cannot_come(engine):
    assert engine.stdout("cat; readlink /proc/self/fd/0") == "/dev/null\n"
    assert ending(engine.failure("run", body="read x </dev/tty")["outcome"]) == ("status", 1)
    assert ending(engine.failure("run", body='echo "open')["outcome"]) == ("status", 2)


def test_a_command_that_cannot_start_is_born_and_fails_with_the_cause(engine, tmp_path):
    (plain := tmp_path / "plain").write_text("echo hi\n")
    nowhere = str(tmp_path / "nowhere")
    cases = [
        ({"body": ["no-such-program"]}, 127, "no-such-program"),
        ({"body": [nowhere]}, 127, nowhere),
        ({"body": [str(plain)]}, 126, "Permission denied"),
        ({"body": [str(tmp_path)]}, 126, str(tmp_path)),
        ({"body": ["echo", "x" * 200_000]}, 126, "too long"),
        ({"body": "true", "cwd": nowhere}, 126, nowhere),
    ]
    workers = []
    for params, status, cause in cases:
        workers.append(engine.spawn(**params))
        outcome = engine.failure("await", id=workers[-1])["outcome"]
        assert ending(outcome) == ("spawn", status)
        assert cause in outcome["error"]["message"]

    assert [done["id"] for done in engine.events("done")] == workers
    assert engine.failure("run", body="no-such-program")["outcome"]["error"]["status"] == 127


def test_a_worker_inherits_no_accident_of_how_the_engine_was_started(start_engine):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)

    def accidents():
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGCHLD):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2})
        resource.setrlimit(resource.RLIMIT_NOFILE, (777, hard))

    with open(os.devnull) as stray:
        engine = start_engine(preexec_fn=accidents, pass_fds=[stray.fileno()])

    for _ in range(2):
        worker = engine.call("spawn", body=FOREVER.split())
        detached = engine.call("detach", body=FOREVER.split(), title="apart")
        for process in (psutil.Process(worker["pid"]), psutil.Process(detached["pid"])):
            proc = Path(f"/proc/{process.pid}")
            until(lambda p=proc: sorted(os.listdir(p / "fd")) == ["0", "1", "2"], "0 to 2 only")
            status = dict(line.split(":", 1) for line in (proc / "status").read_text().splitlines())
            c_library_signals = 0b11 << 31  # 32 and 33, which glibc's posix_spawn ignores
            for mask in ("SigIgn", "SigBlk") if not ON_GVISOR else ():  # which shows neither
                assert int(status[mask], 16) & ~c_library_signals == 0
            assert (os.getsid(process.pid), process.terminal()) == (process.pid, None)
            assert process.rlimit(resource.RLIMIT_NOFILE) == (777, hard)
            process.kill()
        assert engine.stdout("trap") == ""
        assert engine.refusal("detach", body=["no-such-program"], title="lost").kind == "conflict"
        engine.restart()


def test_a_file_that_a_worker_creates_has_the_users_umask(start_engine, tmp_path):
    engine = start_engine(umask=0o027)

    engine.call("run", body="touch file", cwd=str(tmp_path))

    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o640


def test_a_place_is_the_spawns_else_the_owners_the_sessions_or_the_engines(start_engine, tmp_path):
    own, session, owner, inner = folders(tmp_path, "engine", "session", "owner", "owner/inner")
    engine = start_engine(cwd=own, env={"MARK": "engine"}, umask=0o001)
    engine.call("session.open", session="s", cwd=session, env={"MARK": "session"}, umask=0o002)
    parent = engine.spawn(FOREVER, session="s", cwd=owner, env={"MARK": "owner"})
    gather = engine.call("gather.open", owner=parent)["id"]

    engine.call("run", body="cd /; export MARK=changed; umask 077")

    assert engine.stdout(WHERE) == f"{own} engine 0001\n"
    assert engine.stdout(WHERE, session="s") == f"{session} session 0002\n"
    assert engine.stdout(WHERE, owner=parent) == f"{owner} owner 0002\n"
    assert engine.stdout(WHERE, owner=gather) == f"{owner} owner 0002\n"
    given = {"cwd": "inner", "env": {"MARK": None}, "umask": 0}
    assert engine.stdout(WHERE, owner=parent, **given) == f"{inner} unset 0000\n"
    assert engine.stdout({"kind": "par", "bodies": [WHERE]}, cwd=owner) == f"{owner} engine 0001\n"
    assert environment(engine, cwd=inner).get("PWD", inner) == inner


def test_a_rejoin_with_another_place_moves_no_running_worker(engine, gate, tmp_path):
    old, new = folders(tmp_path, "old", "new")
    engine.call("session.open", session="default", cwd=old)
    worker = engine.spawn({"kind": "par", "bodies": [gate.wait, "pwd -P"], "jobs": 1})

    engine.call("session.open", session="default", cwd=new)

    gate.open()
    assert engine.call("await", id=worker)["stdout"]["data"] == f"{old}\n"
    assert engine.stdout("pwd -P") == f"{new}\n"


def test_the_callers_place_counts_unless_the_session_has_its_own(engine, tmp_path):
    here, there = folders(tmp_path, "here", "there")
    caller = {"cwd": here, "environ": encoded(b"MARK=caller\0PATH=/usr/bin:/bin"), "umask": 0o007}
    engine.call("session.open", session="placed", cwd=there)

    assert engine.stdout(WHERE, caller=caller) == f"{here} caller 0007\n"
    assert engine.stdout(WHERE, caller=caller, session="placed") == f"{there} caller 0007\n"
    given = {"cwd": "../there", "env": {"MARK": "given"}}
    assert engine.stdout(WHERE, caller=caller, **given) == f"{there} given 0007\n"
    assert "HOME" not in environment(engine, caller=caller)


def test_a_worker_is_told_where_it_is_and_never_the_token(start_engine, home):
    engine = start_engine(env={"BROOD_TOKEN": "sesame", "BROOD_MAX_DEPTH": "9"})
    caller = {"environ": encoded(b"BROOD_TOKEN=sesame\0BROOD_OWNER=77\0BROOD_HOME=/elsewhere")}

    for params in ({}, {"caller": caller}, {"inherit_env": False}):
        env = environment(engine, **params)
        assert (env["BROOD_HOME"], env["BROOD_SESSION"]) == (str(home), "default")
        assert env["BROOD_OWNER"] == str(engine.listed(all=True)[-1])
        assert "sesame" not in str(env) and "BROOD_MAX_DEPTH" not in env
    assert {name for name in env if not name.startswith("BROOD_")} <= {"PATH"}


def test_a_worker_can_run_brood_whatever_its_path(engine):
    for params in ({"inherit_env": False}, {"env": {"PATH": "/nowhere"}}):
        assert engine.stdout("brood run 'echo nested'", **params) == "nested\n"


def test_any_name_argument_directory_or_value_arrives_as_it_was(engine, tmp_path):
    odd = 'it\'s "é" $(x) *\n'.encode() + b"\xff"
    folder = os.fsencode(tmp_path) + b"/" + odd
    os.mkdir(folder)
    with open(os.open(folder + b"/" + odd, os.O_WRONLY | os.O_CREAT, 0o700), "w") as script:
        script.write('#!/bin/sh\nprintf "%s|" "$(pwd -P)" "$VALUE" "$INHERITED" "$@"')

    def printed(body, **params):
        return base64.b64decode(engine.stdout(body, encoding="base64", **params))

    output = printed(
        [{"base64": encoded(b"./" + odd)}, {"base64": encoded(odd)}, "", "-n"],
        cwd={"base64": encoded(folder)},
        env={"VALUE": {"base64": encoded(odd + b"=")}},
        caller={"environ": encoded(b"INHERITED=" + odd + b"\0\xfe=1")},
    )

    assert output == b"|".join([folder, odd + b"=", odd, odd, b"", b"-n", b""])
    assert printed({"kind": "shell", "command": {"base64": encoded(b"printf \xff")}}) == b"\xff"


def test_a_program_is_found_and_run_as_a_shell_would(engine, tmp_path):
    (script := tmp_path / "bare").write_text('echo "ran $1"\n')
    script.chmod(0o700)

    assert engine.stdout(["bare", "it"], env={"PATH": str(tmp_path)}) == "ran it\n"
    assert engine.stdout(["./bare", "here"], cwd=str(tmp_path)) == "ran here\n"
    assert engine.stdout("[[ -n $BASH_VERSION ]] && echo bash") == "bash\n"
    assert engine.failure("run", body="--version")["outcome"]["error"]["status"] == 127
    assert engine.stdout("yes | head -1; echo ${PIPESTATUS[0]}") == "y\n141\n"
    assert engine.stdout("echo one >/dev/stdout; echo two >/dev/stdout") == "one\ntwo\n"


@pytest.mark.parametrize("size", [100, 131_000, 131_072, 2_000_000])
def test_a_shell_command_runs_the_same_however_long_it_is(engine, size):
    looks = 'cat; echo "$0 $# $?"; ls /proc/self/fd; env | wc -c >&2'
    body = f"wc -c <<'END'\n{'x' * size}\nEND\n{looks}; exit 3"

    result = engine.failure("run", body=body, inherit_env=False)

    assert result["stdout"]["data"] == f"{size + 1}\nbash 0 0\n0\n1\n2\n3\n"
    assert int(result["stderr"]["data"]) < 4096
    assert ending(result["outcome"]) == ("status", 3)


def test_a_long_shell_command_leaves_the_input_to_the_worker_and_can_be_detached(engine, gate):
    padding = f"# {'é' * 200_000}\n"
    worker = engine.spawn(f"{padding}cat", stdin=True)

    engine.call("write", id=worker, data="typed", close=True)
    engine.call("detach", body=f"{padding}touch '{gate.path}'", title="long")

    assert engine.call("await", id=worker)["stdout"]["data"] == "typed"
    until(gate.path.exists)


def test_merge_keeps_the_order_of_both_streams(engine):
    result = engine.call("run", body="echo 1; echo 2 >&2; echo 3", merge=True)

    assert (result["stdout"]["data"], result["stderr"]["size"]) == ("1\n2\n3\n", 0)


def test_a_detached_process_has_no_row_and_outlives_everything(engine, gate, tmp_path):
    body = f"{gate.wait}; {WHERE} > draft; mv draft proof"
    place = {"cwd": str(tmp_path), "env": {"MARK": "free"}, "umask": 0o022}

    answer = engine.call("detach", body=body, title="server", key="k", **place)

    assert engine.call("detach", body=body, title="server", key="k", **place) == answer
    assert (answer["title"], engine.listed(all=True), engine.events()) == ("server", [], [])
    refusal = engine.refusal("detach", body=["no-such-program"], title="lost")
    assert (refusal.kind, "no-such-program" in refusal.message) == ("conflict", True)
    engine.call("session.close")
    engine.stop()
    gate.open()
    until((tmp_path / "proof").exists)
    assert (tmp_path / "proof").read_text() == f"{tmp_path} free 0022\n"


def test_a_detached_process_is_under_none_of_broods_and_the_detachers_death_stops_no_other(engine):
    for _ in range(2):
        process = psutil.Process(engine.call("detach", body=FOREVER.split(), title="t")["pid"])

        until(lambda p=process: p.ppid() == os.getpid(), "it to be adopted")
        [detacher] = named("brood-detacher")
        detacher.kill()
        until(lambda: not named("brood-detacher"), "the detacher to die")
        process.kill()


def test_a_process_that_a_worker_detached_is_not_cancelled_with_it(engine):
    worker = engine.spawn(f"brood detach -t apart '{FOREVER}'; {FOREVER}")
    until_sleeping(2)

    engine.call("cancel", id=worker)

    [survivor] = sleepers()
    survivor.kill()


def test_usage_covers_the_whole_tree_and_no_earlier_worker(engine):
    hungry = "import time; x = b'x' * (64 << 20)\nwhile time.process_time() < 0.2: pass"

    heavy = engine.call("run", body=f'({sys.executable} -c "{hungry}" &) | cat')
    light = engine.call("run", body=["true"])

    assert heavy["usage"]["cpu"] >= 0.19 and heavy["usage"]["max_rss"] >= 64 << 20
    assert engine.call("worker", id=heavy["id"])["usage"] == heavy["usage"]
    assert light["usage"]["max_rss"] < 64 << 20


def test_broods_own_processes_are_not_called_python_and_are_the_last_to_be_killed(engine):
    worker = psutil.Process(engine.call("spawn", body=FOREVER.split())["pid"])
    keeper, zygote, server = worker.parents()[:3]

    def score(process):
        return int(Path(f"/proc/{process.pid}/oom_score_adj").read_text())

    for process, name in [(keeper, "keeper"), (zygote, "zygote"), (server, "engine")]:
        assert process.name() == f"brood-{name}"
        assert "python" not in " ".join(process.cmdline())
    assert score(keeper) == score(server) < score(worker)


def test_only_the_engines_own_brood_variables_are_kept_from_workers(start_engine):
    engine = start_engine(env={"BROOD_MARK": "kept", "BROOD_MAX_DEPTH": "9"})

    assert (
        engine.call("run", body="echo $BROOD_MARK-$BROOD_MAX_DEPTH")["stdout"]["data"] == "kept-\n"
    )


def test_the_idle_keeper_of_a_cancelled_worker_is_not_taken_for_hung(engine):
    engine.call("session.open", session="default", policy={"grace": 0})
    worker = engine.spawn(FOREVER)
    until_sleeping()
    keeper = sleepers()[0].parent()

    engine.call("cancel", id=worker)
    engine.call("pool.set", pool="paused", jobs=0)
    engine.settled("true", pool="paused", deadline=2.5)  # it outlasts the check, with no keeper

    assert keeper.is_running() and keeper.status() != psutil.STATUS_ZOMBIE
