"""`linger`: a command that leaves a process holding its streams settles, and loses no output."""

import psutil
import pytest

from rig import FOREVER, until


def read(engine, worker, **params):
    return engine.call("read", id=worker, **params)


@pytest.mark.parametrize("status", [0, 3])
def test_it_settles_with_the_commands_status_and_names_the_holder(engine, status):
    worker = engine.spawn(f"sleep 600 & echo hi; exit {status}", linger=600)

    row = engine.until_done(worker)

    assert row["state"]["outcome"].get("error", {"status": 0})["status"] == status
    [left] = row["left"]
    assert (left["command"], read(engine, worker)["data"]) == ("sleep 600", "hi\n")
    engine.call("cancel", id=worker)
    assert not psutil.pid_exists(left["pid"]) and read(engine, worker)["eof"]


def test_a_holder_that_is_still_working_is_waited_for(engine):
    slow = 'exec > >(while read l; do for ((i=0; i<300; i++)); do :; done; echo "$l"; done)'

    result = engine.call("run", body=f"{slow}; seq 500", linger=600)

    assert result["stdout"]["data"].split() == [str(n) for n in range(1, 501)]
    assert "left" not in result


def test_a_holder_that_never_rests_is_waited_for_only_so_long(engine):
    result = engine.call("run", body="while sleep 0.01; do echo more; done &", linger=0.1)

    assert result["left"]


def test_later_output_is_read_until_the_streams_end(engine, gate):
    worker = engine.call("run", body=f"echo early; ({gate.wait}; echo late) &", linger=0)["id"]
    later = engine.begin("read", id=worker, offset=6, timeout=600)
    engine.until_waiting()

    gate.open()

    assert later.result()["data"] == "late\n"
    assert read(engine, worker, offset=11, timeout=600)["eof"]


@pytest.mark.parametrize("options", [{}, {"retries": 1}], ids=["plain", "retried"])
@pytest.mark.slow
def test_later_output_can_be_waited_for_and_survives_a_crash(engine, new_gate, options):
    first, second = new_gate(), new_gate()
    body = f"echo early; ({first.wait}; seq 5000; echo late >&2; {second.wait}; echo last) &"
    worker = engine.call("run", body=body, linger=0, **options)["id"]
    assert not read(engine, worker)["eof"]

    engine.kill()
    first.open()
    engine.start()
    assert engine.call("wait_for", id=worker, pattern="late")["match"] == "late"
    second.open()

    until(lambda: read(engine, worker)["eof"], "the streams to end")
    engine.restart()
    assert read(engine, worker)["data"].split() == ["early", *map(str, range(1, 5001)), "last"]
    assert read(engine, worker, stream="stderr")["data"] == "late\n"


def test_later_output_is_counted_and_deleted_like_any_other(start_engine, gate):
    engine = start_engine("--claimed-retention", "0")
    worker = engine.call("run", body=f"({gate.wait}; seq 50000; {FOREVER}) &", linger=0)["id"]
    gate.open()
    engine.call("wait_for", id=worker, pattern="50000")
    assert engine.call("engine.info")["output_bytes"] >= read(engine, worker)["size"]

    engine.call("cancel", id=worker)

    until(lambda: not engine.call("engine.info")["output_bytes"], "the output to be deleted")
    until(lambda: not any((engine.home / "output").iterdir()), "its files to be deleted")


def test_an_owner_stops_what_its_child_left(engine):
    gather = engine.call("gather.open")["id"]
    [left] = engine.call("run", body="sleep 600 &", linger=0, owner=gather, keep=True)["left"]

    engine.call("gather.close", id=gather)

    assert not psutil.pid_exists(left["pid"])


def test_a_worker_that_needed_sigkill_says_so(engine):
    engine.call("session.open", session="default", policy={"grace": 0.05})
    stubborn = engine.spawn(f"trap '' TERM; echo ready; {FOREVER}")
    engine.until_output(stubborn, "ready")
    assert engine.call("cancel", id=stubborn)["killed"]

    engine.call("session.open", session="default", policy={"grace": 600})
    assert "killed" not in engine.call("cancel", id=engine.spawn(["sleep", "600"]))
