"""The Python API's calls, through `brood` and `brood.aio` alike."""

import contextlib
import hashlib
import io
import os
import pickle
import signal
import sys
import threading
import time
import tracemalloc

import psutil
import pytest

import brood
from brood_protocol import data
from brood_protocol.events import LineEvent
from python_rig import interrupted, once_blocked
from rig import FOREVER, named, until


def test_wait_replays_both_streams_and_then_the_ending_once(s, capfdbinary):
    worker = s.spawn(r"printf 'out\377'; printf err >&2; exit 7", title="noisy")

    with pytest.raises(brood.WorkerFailed) as raised:
        worker.wait()

    failure = raised.value
    assert capfdbinary.readouterr() == (b"out\xff", b"err")
    assert (failure.status, failure.error.reason) == (7, "status")
    assert (failure.result.stdout, failure.result.stderr) == (b"out\xff", b"err")
    assert f"worker {worker.id} (noisy) failed with status 7" in str(failure)
    assert "exit 7" in str(failure)
    assert str(pickle.loads(pickle.dumps(failure))) == str(failure)
    with pytest.raises(brood.Claimed):
        worker.wait()
    assert capfdbinary.readouterr() == (b"", b"")


def test_capture_hands_over_every_byte_and_writes_none(s, tmp_path, capfd):
    (path := tmp_path / "noise").write_bytes(noise := os.urandom(3 << 20))
    worker = s.spawn(f"cat {path}; echo small >&2")

    kept = worker.capture(keep=True)
    result = s.worker(worker.id).capture()

    assert kept.stdout == result.stdout == noise
    assert (result.stderr, result.omitted, result.ok) == (b"small\n", 0, True)
    assert s.capture("exit 3", check=False).status == 3
    with pytest.raises(brood.WorkerFailed) as raised:
        s.capture(f"cat {path}; exit 1")
    assert raised.value.result.stdout == noise
    assert capfd.readouterr() == ("", "")


def test_a_large_replay_is_exact_and_takes_bounded_memory(s, tmp_path):
    (path := tmp_path / "noise").write_bytes(os.urandom(40 << 20))
    s.capture("seq 100000")  # so that no import is counted
    worker = s.spawn(["cat", path])

    with open(tmp_path / "copy", "w") as copy, contextlib.redirect_stdout(copy):
        print("before", end="")
        tracemalloc.start()
        try:
            worker.wait()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    copied = hashlib.sha256((tmp_path / "copy").read_bytes()).digest()
    assert copied == hashlib.sha256(b"before" + path.read_bytes()).digest()
    assert peak < 8 << 20


def test_a_replay_to_a_text_only_stream_splits_no_character(s):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        s.run([sys.executable, "-c", "print('é€' * 300_000)"], env={"PYTHONUTF8": "1"})
        s.run(r"printf '\342\202'")

    assert text.getvalue() == "é€" * 300_000 + "\n\ufffd"


def test_a_timeout_is_a_timeout_error_that_harms_nothing(s, gate, capfd):
    with pytest.raises(TimeoutError) as raised:
        s.run(f"echo early; {gate.wait}; echo late", timeout=0.01)
    worker = s.worker(raised.value.sample.id)
    with pytest.raises(brood.Timeout, match="still waiting"):
        worker.wait(timeout=0)
    assert not worker.is_done()
    assert isinstance(worker.poll(), data.Pending)

    gate.open()
    until(worker.is_done)

    assert worker.poll().stdout.data == "early\nlate\n"
    assert worker.read(offset=-5).data == "late\n"
    assert worker.wait() is None
    assert capfd.readouterr().out == "early\nlate\n"


def test_cancel_returns_once_the_tree_is_dead_and_a_deadline_is_a_failure(s):
    worker = s.spawn("setsid sleep 900 & sleep 900", meta={"tool": 1})
    until(lambda: len(named("sleep")) == 2)
    assert [(row.id, row.meta) for row in s.workers()] == [(worker.id, {"tool": 1})]

    worker.cancel()

    assert named("sleep") == s.workers() == []
    assert worker.row().claimed
    with pytest.raises(brood.WorkerFailed) as raised:
        s.run(FOREVER, deadline=0.01)
    assert (raised.value.status, raised.value.error.reason) == (124, "timed_out")


def test_a_worker_gets_the_callers_place_as_it_is_at_each_spawn(s, tmp_path, monkeypatch):
    show = 'printf "%s|%s|%s" "$PWD" "${COLOUR-unset}" "$(umask)"'
    (odd := tmp_path / os.fsdecode(b"caf\xe9 dir")).mkdir()
    before = os.umask(0o022)
    try:
        monkeypatch.chdir(tmp_path)
        assert s.capture(show).stdout == b"%b|unset|0022" % bytes(tmp_path)
        monkeypatch.setenv("COLOUR", os.fsdecode(b"r\xffd"))
        assert s.capture(show).stdout == b"%b|r\xffd|0022" % bytes(tmp_path)
        os.umask(0o027)
        monkeypatch.chdir(odd)
        assert s.capture(show).stdout == b"%b|r\xffd|0027" % bytes(odd)
    finally:
        os.umask(before)

    given = s.capture(show, cwd=tmp_path, env={"COLOUR": None}, umask=0o077)
    assert given.stdout == b"%b|unset|0077" % bytes(tmp_path)
    assert s.capture(b"printf %s \xff").stdout == b"\xff"
    assert s.capture(("printf", "%s", odd)).stdout == bytes(odd)
    assert s.capture("echo a >&2", merge=True).stdout == b"a\n"


def test_await_all_gives_values_in_order_or_the_first_failure_with_all_results(s, capfd):
    workers = [s.spawn(brood.call("builtins:print", n)) for n in range(2)]
    assert s.await_all([*workers, s.spawn(brood.call(abs, -3))]) == [None, None, 3]
    assert s.await_all([]) == []

    with pytest.raises(brood.WorkerFailed) as raised:
        s.await_all([s.spawn("echo a"), s.spawn("echo b; exit 4"), s.spawn("echo c; exit 5")])

    assert raised.value.status == 4
    assert [result.status for result in raised.value.results] == [0, 4, 5]
    assert capfd.readouterr().out == "0\n1\na\nb\nc\n"


def test_a_race_gives_the_winners_value_and_ends_the_losers(s):
    workers = [s.spawn(FOREVER), s.spawn(brood.call(abs, -3))]

    assert s.first_settled(workers) == 1
    assert len(s.workers()) == 2
    assert s.race(workers) == 3
    assert named("sleep") == s.workers() == []


def test_par_first_of_and_both_give_values_and_name_the_body_that_failed(s, capfd):
    assert s.par((brood.call(abs, -n) for n in range(4)), jobs=2) == [0, 1, 2, 3]
    assert s.par([]) == []
    assert s.both("echo one", brood.call(abs, -2)) == (None, 2)
    assert s.first_of([FOREVER, brood.call(abs, -1)]) == 1
    assert s.spawn(brood.Par([brood.FirstOf([brood.call(abs, -1)]), "true"])).wait() == [1, None]

    with pytest.raises(brood.WorkerFailed, match=r"\(exit 9\) failed with status 9"):
        s.par(["exit 9", "echo two"], jobs=1, keep_going=True)

    assert capfd.readouterr().out == "one\ntwo\n"
    assert named("sleep") == []


def test_a_gather_joins_its_workers_in_order_and_ends_the_discarded(s, gate, capfd):
    with s.gather(title="tests") as gather:
        server = s.spawn(FOREVER, discard=True)
        s.spawn(f"{gate.wait}; echo first")
        s.run("true")
        s.spawn(f"echo second; touch {gate.path}")
        assert server.row().owner == data.GatherOwner(gather.id)
        assert [row.title for row in s.gathers()] == ["tests"]

    assert capfd.readouterr().out == "first\nsecond\n"
    assert [result.stdout for result in gather.results] == [b"first\n", b"second\n"]
    assert named("sleep") == s.workers() == s.gathers() == []
    assert s.spawn("true").row().owner == data.SessionOwner()
    with pytest.raises(brood.OwnerClosed):
        gather.spawn("true")


def test_a_gather_raises_a_childs_failure_through_the_gathers_around_it(s, capfd):
    with pytest.raises(brood.WorkerFailed, match="exit 7"), s.gather():
        s.spawn(FOREVER)
        with s.gather():
            s.spawn("echo ok")
            s.spawn("echo broken; exit 7")
            s.spawn(FOREVER)

    assert capfd.readouterr().out == "ok\nbroken\n"
    assert named("sleep") == s.workers() == s.gathers() == []


def test_a_gather_fails_at_its_deadline(s):
    with pytest.raises(brood.WorkerFailed, match="timed out"), s.gather(deadline=1):
        with contextlib.suppress(brood.OwnerClosed):
            s.spawn(FOREVER)

    assert named("sleep") == s.workers() == []


def test_an_interruption_stops_a_wait_but_cancels_a_run_a_race_or_a_gather(s, engine, gate):
    worker = s.spawn(gate.wait)
    with interrupted(engine):
        worker.wait()
    engine.until_waiting(0)

    with interrupted(engine):
        s.run(FOREVER)
    racers = [s.spawn(FOREVER), s.spawn(FOREVER)]
    with interrupted(engine):
        s.race(racers)
    with interrupted(engine), s.gather():
        s.spawn(FOREVER)

    assert [row.id for row in s.workers()] == [worker.id]
    gate.open()
    engine.until_done(worker.id)
    assert not worker.row().claimed
    assert worker.wait() is None


def test_a_wait_interrupted_after_its_claim_is_resumed(s):
    class Interrupting(io.StringIO):
        def write(self, text):
            raise KeyboardInterrupt

    worker = s.spawn(brood.call(lambda: print("hello") or 5))
    with contextlib.redirect_stdout(Interrupting()), pytest.raises(KeyboardInterrupt):
        worker.wait()
    assert worker.row().claimed

    result = worker.capture()

    assert (result.stdout, result.value) == (b"hello\n", 5)
    with pytest.raises(brood.Claimed):
        worker.wait()


def test_input_terminals_signals_and_readiness(s):
    cat = s.spawn("cat", stdin=True)
    cat.write("é\n")
    cat.write(b"\xff", close=True)
    assert cat.capture().stdout == "é\n".encode() + b"\xff"

    shell = s.spawn("stty size; read x; stty size; exec sleep 900", pty=(10, 40))
    assert shell.wait_for(r"\d+ 40").match == "10 40"
    shell.resize(20, 50)
    assert shell.wait_for(r"\d+ 50", offset=shell.write("\n").next).match == "20 50"
    until(lambda: named("sleep"))
    shell.signal(signal.SIGINT)
    with pytest.raises(brood.Conflict) as raised:
        shell.wait_for("never")
    assert raised.value.sample.outcome.error.signal == "SIGINT"
    shell.cancel()


def test_events_come_once_each_and_end_with_the_session(s, engine):
    worker = s.spawn("exit 2", title="bad")
    events = s.events()

    born, done = next(events), next(events)
    assert (born.id, done.id, done.wake, events.after) == (worker.id, worker.id, True, done.seq)
    assert [event.seq for event in s.events(after=born.seq, timeout=0)] == [done.seq]
    with once_blocked(engine, lambda: engine.call("session.close", session=s.name)):
        [closed] = events
    assert [row.title for row in closed.unobserved] == ["bad"]


def test_the_lines_of_a_watched_worker_come_live(s):
    with s.events(lines=True) as events:
        worker = s.watch("echo one; echo two >&2; sleep 900", title="log")
        lines = (event for event in events if isinstance(event, LineEvent))
        seen = {(line.id, line.stream, line.line) for line in (next(lines), next(lines))}

    assert seen == {(worker.id, "stdout", "one"), (worker.id, "stderr", "two")}


def test_a_detached_process_has_no_row_and_outlives_the_session(s):
    process = psutil.Process(s.detach(["sleep", "900"], title="daemon").pid)
    try:
        assert s.workers() == []
        s.close()
        assert process.status() != psutil.STATUS_ZOMBIE
    finally:
        process.kill()


def test_call_gives_any_methods_typed_result_and_typed_errors(s):
    row = s.call("spawn", body="echo hi; exit 1", key="once")
    assert isinstance(row, data.WorkerRow)
    assert s.call("spawn", body="echo hi; exit 1", key="once").id == row.id
    assert s.name in [row.session for row in s.call("sessions")]

    with pytest.raises(brood.WorkerFailed) as raised:
        s.call("await", id=row.id)

    assert raised.value.data["result"].stdout.data == "hi\n"
    assert (raised.value.kind, raised.value.result.stdout) == ("failed", b"hi\n")
    with pytest.raises(brood.UnknownWorker, match="workers"):
        s.worker(row.id + 1000).wait()


def test_a_wrong_argument_is_refused_before_any_birth_with_the_right_call(s):
    worker, lock = s.spawn(FOREVER), threading.Lock()
    handle = getattr(worker, "_target", worker)
    refusals = [
        (lambda: s.race(worker), TypeError, r"race\(\[s.spawn"),
        (lambda: s.await_all(worker), TypeError, r"await_all\(\[s.spawn"),
        (lambda: s.await_all(["true"]), TypeError, "par and first_of take bodies"),
        (lambda: s.race([]), ValueError, "at least one worker"),
        (lambda: s.first_settled([]), ValueError, "at least one worker"),
        (lambda: s.first_of([]), ValueError, r"first_of\(\["),
        (lambda: s.par("true"), TypeError, r"par\(\["),
        (lambda: s.par(["true", worker]), TypeError, "Handle is not a body"),
        (lambda: s.spawn(time.time), TypeError, r"brood.call\(time, "),
        (lambda: s.spawn(["sleep", 5]), TypeError, r'\["sleep", "5"\]'),
        (lambda: s.spawn([brood.call(abs, 1)]), TypeError, r"par\(\["),
        (lambda: s.spawn(brood.call(abs(1))), TypeError, r"brood.call\(f, x\)"),
        (lambda: s.spawn(brood.call("make -j8")), ValueError, "package.module:name"),
        (lambda: s.par(["true", brood.call(lambda: lock)]), TypeError, "cannot be pickled"),
        (lambda: s.spawn(brood.call(print, handle)), TypeError, "pass handle.id"),
        (lambda: s.spawn("true", titel="x"), TypeError, "no option 'titel'.*title"),
        (lambda: s.spawn("true", env={"N": 1}), TypeError, r"str\(1\)"),
        (lambda: s.spawn("true", meta=lock), ValueError, "cannot be sent as JSON"),
        (lambda: s.spawn("true", title="a\nb"), ValueError, "one non-empty line"),
        (lambda: s.run("true", timeout=-1), ValueError, "timeout"),
        (lambda: s.run("true", deadline=float("nan")), ValueError, "deadline"),
        (lambda: s.race([worker], timeout=object()), ValueError, "cannot be sent"),
        (lambda: s.run("x" * (17 << 20)), brood.InvalidParams, "large"),
        (lambda: s.detach(brood.call(abs, 1), title="x"), TypeError, "takes a command"),
        (lambda: s.worker(worker), TypeError, r"worker\(handle.id\)"),
        (lambda: s.call("spwan"), ValueError, "spawn"),
    ]
    for call, kind, message in refusals:
        with pytest.raises(kind, match=message):
            call()

    assert [(row.id, row.state) for row in s.workers(all=True)] == [(worker.id, data.Running())]


def test_a_key_lets_another_program_find_the_worker_and_its_result(s, tmp_path):
    command = f"echo ran >> {tmp_path}/runs; echo out"
    first = s.spawn(command, key="build")
    assert first.capture(key="collect").stdout == b"out\n"

    again = s.spawn(command, key="build")

    assert (again.id, again.capture(key="collect").stdout) == (first.id, b"out\n")
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_the_protocols_own_spellings_work_too(s):
    worker = s.spawn({"kind": "par", "bodies": ["true"]})
    s.first_settled([worker])

    sample = s.poll(worker)

    assert (sample.kind, sample["outcome"]["kind"], sample.outcome.value) == (
        "settled",
        "ok",
        [None],
    )
    assert s.is_done(worker.id)
    assert s.cancel(worker)["claimed"]
    with brood.session(policy={"cap": 1}) as small:
        small.discard(small.spawn(FOREVER))
        with pytest.raises(brood.CapReached):
            small.spawn("true")
