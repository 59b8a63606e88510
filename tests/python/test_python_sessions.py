"""How a Python session ends, whom it is shared with, and what it rides out."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

import brood
from brood._core import client
from brood_protocol import data
from python_rig import interrupted, once_blocked
from rig import FOREVER, PATIENCE, free_port, leaving_no_process, named, until


def script(code):
    return [sys.executable, "-W", "error", "-c", textwrap.dedent(code)]


def sessions(engine):
    return [row["session"] for row in engine.call("sessions") if row["session"] != "default"]


def test_leaving_a_session_waits_and_raises_only_the_unobserved_failures(engine, api, gate):
    with pytest.raises(brood.UnobservedFailures) as raised, once_blocked(engine, gate.open):
        with api.session() as s:
            s.spawn(f"{gate.wait}; exit 3", title="unseen")
            s.spawn("exit 4").discard()
            s.spawn(FOREVER, discard=True)
            s.spawn("exit 5").cancel(wait=False)

    assert [row.title for row in raised.value.unobserved] == ["unseen"]
    assert "(unseen) failed with status 3" in str(raised.value)
    assert named("sleep") == sessions(engine) == []


def test_an_exception_or_an_interruption_that_leaves_a_session_cancels(engine, api):
    with pytest.raises(KeyError) as raised, api.session() as s:
        s.spawn(FOREVER)
        engine.until_done(s.spawn("exit 3", title="unseen").id)
        raise KeyError("mine")
    assert "(unseen) failed with status 3" in raised.value.__notes__[0]

    with interrupted(engine), api.session() as s:
        s.spawn(FOREVER)

    assert named("sleep") == sessions(engine) == []


def test_a_clean_exit_out_of_a_session_does_not_hide_a_failure(engine):
    with pytest.raises(SystemExit, match="failed with status 3"), brood.session() as s:
        engine.until_done(s.spawn("exit 3").id)
        sys.exit(0)


def test_a_named_session_keeps_its_rules_and_workers_between_visits(engine, api, tmp_path):
    rules = {"cap": 1, "titles": "required", "cwd": tmp_path, "env": {"WHO": "session"}}
    with api.session("shared", **rules) as s:
        with pytest.raises(brood.PolicyViolated):
            s.spawn("true")
        assert s.capture("echo $PWD $WHO", title="t").stdout == b"%b session\n" % bytes(tmp_path)
        worker = s.spawn(FOREVER, title="sleeper")

    with api.session("shared") as s:
        with pytest.raises(brood.CapReached):
            s.spawn("true", title="one too many")
        assert s.close().cancelled == [worker.id]

    assert sessions(engine) == []


def test_a_killed_process_takes_its_session_and_its_gather_with_it(engine):
    code = """
        import brood
        brood.session().spawn("sleep 900")
        with brood.session("shared") as s, s.gather():
            s.spawn("sleep 900").wait()
    """
    with subprocess.Popen(script(code)) as process:
        engine.until_waiting()
        until(lambda: len(named("sleep")) == 2)
        process.kill()

    until(lambda: not named("sleep") and sessions(engine) == ["shared"])


def test_a_forked_child_has_its_own_connections_and_closes_nothing(engine):
    code = """
        import os, sys, brood
        with brood.session() as s, s.gather():
            s.run("true")
            child = os.fork()
            for n in range(30):
                assert s.capture(f"echo {child} {n}").stdout == b"%d %d\\n" % (child, n)
            if not child:
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0
            s.spawn("echo still open")
    """
    done = subprocess.run(script(code), capture_output=True, timeout=PATIENCE)

    assert (done.returncode, done.stdout, done.stderr) == (0, b"still open\n", b"")


def test_threads_share_a_session_and_each_has_its_own_gather(sync):
    def work(n):
        with sync.gather() as gather:
            worker = sync.spawn(f"echo {n}")
            return worker.row().owner.id == gather.id and int(worker.capture().stdout)

    def claim(worker):
        try:
            return worker.capture().stdout
        except brood.Claimed:
            return None

    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(work, range(1, 65))) == list(range(1, 65))
        claims = list(threads.map(claim, [sync.spawn("echo once")] * 16))
        with sync.gather() as gather:
            worker = threads.submit(gather.spawn, "true").result()
            assert worker.row().owner == data.GatherOwner(gather.id)

    assert [found for found in claims if found] == [b"once\n"]


def test_tasks_share_a_session_and_each_has_its_own_gather(engine):
    async def work(s, n):
        async with s.gather() as gather:
            worker = await asyncio.create_task(s.spawn(brood.call(abs, -n)))
            return (await worker.row()).owner.id == gather.id and await worker

    async def main():
        async with brood.aio.session() as s:
            return await asyncio.gather(*(work(s, n) for n in range(1, 9)))

    assert asyncio.run(main()) == list(range(1, 9))


def test_five_hundred_waiting_tasks_do_not_hold_up_a_cancel(engine):
    async def main():
        async with brood.aio.session() as s:
            worker = await s.spawn(FOREVER)
            waits = asyncio.gather(*(worker.wait() for _ in range(500)), return_exceptions=True)
            await asyncio.to_thread(engine.until_waiting, 500)
            await worker.cancel()
            return await waits

    assert [type(error) for error in asyncio.run(main())] == [brood.Claimed] * 500


def test_five_hundred_waiting_threads_do_not_hold_up_a_cancel(engine):
    with ThreadPoolExecutor(500) as threads, brood.session() as s:
        worker = s.spawn(FOREVER)
        waits = [threads.submit(worker.wait) for _ in range(500)]
        engine.until_waiting(500)
        worker.cancel()
        assert [type(wait.exception()) for wait in waits] == [brood.Claimed] * 500


def test_a_race_cancelled_again_and_again_still_ends_its_workers(engine):
    async def main():
        async with brood.aio.session() as s:
            workers = [await s.spawn(FOREVER) for _ in range(2)]
            race = asyncio.ensure_future(s.race(workers))
            await asyncio.to_thread(engine.until_waiting)
            while race.cancel():
                await asyncio.sleep(0)
            assert race.cancelled()
            await asyncio.to_thread(until, lambda: not engine.call("workers", session=s.name))

    asyncio.run(main())

    assert named("sleep") == []


@pytest.mark.parametrize("fault", ["restart", "kill"])
def test_blocked_calls_and_event_streams_ride_out_the_loss_of_the_engine(
    s, engine, fault, new_gate
):
    def lose_engine_then_open(gate):
        def action():
            if fault == "restart":
                engine.restart()
            else:
                engine.kill()
                engine.start()
            gate.open()

        return once_blocked(engine, action)

    polled, pushed = s.events(), s.events(lines=True)
    with lose_engine_then_open(gate := new_gate()):
        assert s.capture(f"echo before; {gate.wait}; echo after").stdout == b"before\nafter\n"
    worker = s.spawn((gate := new_gate()).wait)
    seen = [next(polled) for _ in range(3)]
    with lose_engine_then_open(gate):
        seen.append(next(polled))
    worker.wait()

    journaled = [event["seq"] for event in engine.events(session=s.name)]
    assert [event.seq for event in seen] == [next(pushed).seq for _ in range(4)] == journaled
    pushed.close()


def test_a_replay_rides_out_a_restart(s, engine, monkeypatch):
    class Restarting:
        text = ""

        def write(self, text):
            if not self.text:
                engine.restart()
            self.text += text

    monkeypatch.setattr(sys, "stdout", Restarting())
    s.run("seq 1000000")

    assert sys.stdout.text.split() == [str(n + 1) for n in range(1000000)]


def test_a_replay_that_lacks_bytes_says_so_and_fails(start_engine, api, capfdbinary):
    start_engine("--max-stream", "20M")
    flood = "head -c 64M /dev/zero; echo end"
    with api.session() as s:
        with pytest.raises(brood.OutputLost, match="no longer stored") as raised:
            s.run(flood)
        replayed = capfdbinary.readouterr().out
        with pytest.raises(brood.WorkerFailed) as failed:
            s.capture(f"{flood}; exit 1")

    assert replayed.endswith(b"end\n")
    assert len(replayed) + raised.value.missing == (64 << 20) + 4
    assert "no longer stored" in failed.value.__notes__[0]


def test_with_no_engine_one_is_started_unless_that_is_turned_off(api, monkeypatch):
    with pytest.raises(brood.Unreachable, match="brood serve"):
        api.session()

    monkeypatch.delenv("BROOD_AUTOSTART")
    with leaving_no_process():
        with api.session() as s:
            assert s.capture("echo hi").stdout == b"hi\n"
        with api.session("last") as s:
            s.call("engine.stop")


def test_an_engine_is_reached_by_url_and_token_or_in_a_long_home(start_engine, api, home):
    address = f"127.0.0.1:{free_port()}"
    start_engine("--listen", address)
    url, token = f"http://{address}", (home / "token").read_text()
    os.symlink(home, long := home.with_name("h" * 150))

    for where in ({"url": url, "token": token}, {"home": long}):
        with api.session(**where) as s, s.events(lines=True) as events:
            assert len(s.capture("head -c 1M /dev/zero").stdout) == 1 << 20
            assert next(events).session == s.name
    with pytest.raises(brood.Unreachable, match="BROOD_TOKEN is wrong"):
        api.session(url=url, token="wrong")
    with pytest.raises(brood.Unreachable, match="write it like"):
        api.session(url=address)


def test_current_is_refused_outside_a_worker(api):
    with pytest.raises(RuntimeError, match=r"brood\.session\(\)"):
        api.current()


def test_after_a_stop_the_next_call_starts_an_engine(unstarted, api, monkeypatch):
    monkeypatch.setenv("BROOD_AUTOSTART", "1")
    with api.session("default") as s:
        assert unstarted.cli("stop").returncode == 0

        assert s.capture("echo again").stdout == b"again\n"


def test_nothing_of_an_earlier_journal_reaches_the_workers_of_a_new_one(engine, api, home):
    with api.session("shared") as old:
        handle = old.spawn("true")
        engine.stop()
        shutil.rmtree(home)
        engine.start()
        with api.session("shared") as new:
            other = new.spawn(FOREVER)
            assert other.id == handle.id

            for call in (
                handle.cancel,
                lambda: old.spawn("true"),
                lambda: old.events(lines=True),
                lambda: new.cancel(handle),
                lambda: new.await_all([handle]),
                lambda: new.spawn("true", owner=handle),
            ):
                with pytest.raises(brood.Conflict, match=r"journal|state folder"):
                    call()
            assert [(row.id, row.state) for row in new.workers()] == [(other.id, data.Running())]


def test_a_suspended_engine_does_not_hang_a_wait_with_a_timeout(s, engine, monkeypatch):
    worker = s.spawn("echo done")
    engine.until_done(worker.id)
    engine.process.send_signal(signal.SIGSTOP)
    with monkeypatch.context() as patch, pytest.raises(brood.Unreachable, match="does not answer"):
        patch.setattr(client, "SLACK", 0.05)
        try:
            worker.capture(timeout=0)
        finally:
            engine.process.send_signal(signal.SIGCONT)

    assert worker.capture().stdout == b"done\n"


def test_a_process_with_no_descriptors_left_is_told_so_at_once(engine):
    code = """
        import os, brood
        s = brood.session("shared")
        s.disconnect()
        try:
            while True:
                os.dup(0)
        except OSError:
            s.workers()
    """
    limited = ["bash", "-c", 'ulimit -n 50; exec "$@"', "bash", *script(code)]
    done = subprocess.run(limited, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    assert "Unreachable: cannot connect" in done.stderr and "ulimit -n" in done.stderr
