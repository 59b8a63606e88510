"""`retries`, `time_limit` and `service`."""

import sys

import pytest

from faults import gist, gist_of, keeper_of, result_of
from rig import FOREVER, free_port, on_sigterm, sleepers, until, until_sleeping

pytestmark = pytest.mark.slow

COUNT = 'echo >> tries; n=$(wc -l < tries); echo "try $n"'


def row(engine, worker):
    return engine.call("worker", id=worker)


@pytest.fixture
def engine(engine, tmp_path):
    engine.call("session.open", session="default", cwd=str(tmp_path))
    return engine


def test_a_retried_worker_has_one_id_one_done_and_its_last_attempts_result(engine):
    result = engine.call("run", body=f"{COUNT}; test $n = 3", retries=5)

    assert (result["stdout"]["data"], result["attempts"]) == ("try 3\n", 3)
    earlier = [engine.call("read", id=child["id"])["data"] for child in result["children"]]
    assert earlier == ["try 1\n", "try 2\n"]
    assert result["waited"] >= 0.1 + 0.2
    assert [event["id"] for event in engine.events("done")] == [result["id"]]
    assert engine.call("session.close")["unobserved"] == []


@pytest.mark.parametrize(
    ("body", "options", "ending"),
    [
        ("exit 3", {}, 3),
        ("kill -9 $$", {}, "signal"),
        (FOREVER, {"time_limit": 0.05}, "timed_out"),
        ({"kind": "python", "function": "builtins:int", "args": ["x"]}, {}, "exception"),
        ("tail /dev/zero", {"memory": 20 << 20}, "out_of_memory"),
    ],
)
def test_each_kind_of_failure_is_retried_until_the_retries_run_out(engine, body, options, ending):
    result = engine.failure("run", body=body, retries=1, **options)

    assert (gist(result["outcome"]), result["attempts"]) == (ending, 2)
    assert result["outcome"]["error"]["worker"] == result["id"]


def test_a_cancel_a_panic_and_a_deadline_are_not_retried(engine):
    cancelled, lost = (engine.spawn(FOREVER, retries=3) for _ in range(2))
    until_sleeping(2)

    assert engine.call("cancel", id=cancelled)["attempts"] == 1
    keeper_of(engine, lost).kill()
    result = result_of(engine, lost)
    assert (gist(result["outcome"]), result["attempts"]) == ("panic", 1)
    assert gist_of(engine, engine.spawn("exit 1", retries=1000, deadline=0.25)) == "timed_out"


def test_a_worker_that_is_stopped_before_a_retry_has_its_last_attempts_output(engine):
    engine.call("pool.set", pool="p", jobs=1)
    worker = engine.spawn("brood pool set p 0 >/dev/null; seq 9000; exit 1", pool="p", retries=9)
    until(lambda: row(engine, worker)["state"].get("waiting") == "pool")

    engine.call("cancel", id=worker, by="a person")

    done = engine.cli("await", worker)
    assert (done.returncode, done.stdout.split()) == (143, [b"%d" % n for n in range(1, 9001)])


def test_what_a_failed_attempt_left_is_gone_before_the_next(engine):
    hold = f"flock -n lock sh -c 'touch held; exec {FOREVER}' >/dev/null 2>&1 &"
    first = f"{hold} until test -e held; do sleep 0.01; done; exit 1"

    engine.call("run", body=f"test -e held || {{ {first}; }}; flock -n lock true", retries=1)

    assert not sleepers()


def test_time_spent_waiting_does_not_count_against_the_time_limit(engine):
    engine.call("pool.set", pool="p", jobs=0)
    worker = engine.spawn(FOREVER, pool="p", time_limit=0.2)
    until(lambda: row(engine, worker)["waited"] > 0.3)
    assert row(engine, worker)["state"]["kind"] == "queued"

    engine.call("pool.set", pool="p", jobs=1)

    result = engine.failure("await", id=worker)
    assert gist(result["outcome"]) == "timed_out" and result["elapsed"] >= result["waited"] + 0.2


def test_retries_and_time_limits_apply_to_each_body_of_a_par(engine):
    bodies = [f"test -e {n} || {{ touch {n}; {FOREVER}; }}; echo {n}" for n in "ab"]

    assert engine.stdout({"kind": "par", "bodies": bodies}, retries=9, time_limit=0.5) == "a\nb\n"


def test_a_crash_repeats_no_attempt_and_loses_none(engine, gate, tmp_path):
    worker = engine.spawn(f"{COUNT}; {gate.wait}; exit 1", retries=2)
    engine.until_output(worker, "try 1")

    engine.kill()
    gate.open()

    result = engine.start().failure("await", id=worker)
    assert (result["stdout"]["data"], result["attempts"]) == ("try 3\n", 3)


@pytest.mark.parametrize("check", ["pattern", "port", "http"])
def test_what_comes_after_a_service_starts_once_it_is_ready(engine, gate, check):
    port = free_port()
    ready = {"pattern": {"pattern": "^Serving"}, "port": {"port": port}, "http": {"http": "/"}}
    server = f"{gate.wait}; exec {sys.executable} -u -m http.server -b 127.0.0.1 {port}"
    service = engine.spawn(server, service=ready[check])
    client = engine.spawn(f"exec 3<>/dev/tcp/127.0.0.1/{port}", after=[service])
    assert "ready" not in row(engine, service)

    engine.restart()
    gate.open()

    assert gist_of(engine, client) == "ok" and row(engine, service)["ready"]
    assert [event["id"] for event in engine.events("ready")] == [service]
    assert engine.call("session.close", running="wait") == {
        "unobserved": [],
        "cancelled": [service],
    }


def test_a_service_that_ends_even_with_0_wakes_the_session_with_its_last_output(engine):
    service = engine.spawn("echo address in use", service={"pattern": "listening"})
    dependent = engine.spawn("true", after=[service])

    assert gist_of(engine, dependent) == "dependency"
    done = engine.events("done")[0]
    assert (done["id"], gist(done["outcome"]), done["wake"]) == (service, "service_ended", True)
    assert "address in use" in done["outcome"]["error"]["message"]


def test_a_service_that_ends_fails_its_owner_at_once(engine, gate):
    owner = engine.spawn(FOREVER)
    engine.spawn(gate.wait, owner=owner, service={})

    gate.open()

    assert gist_of(engine, owner) == "service_ended"


def test_a_service_with_retries_is_restarted_and_is_ready_again(engine):
    service = engine.spawn(f"{COUNT}; exec {FOREVER}", service={"pattern": "try"}, retries=1)
    until(lambda: row(engine, service).get("ready"))

    engine.call("signal", id=service, signal="SIGTERM")

    until(lambda: len(engine.events("ready")) == 2)
    assert row(engine, service)["attempts"] == 2 and not engine.events("done")
    engine.call("signal", id=service, signal="SIGTERM")
    assert gist_of(engine, service) == "service_ended"


@pytest.mark.parametrize("owner", ["gather", "session"])
def test_an_owner_stops_its_services_last(engine, tmp_path, owner):
    under = {"owner": engine.call("gather.open")["id"]} if owner == "gather" else {}
    engine.spawn(on_sigterm("echo service >> log"), service={}, **under)
    engine.spawn(on_sigterm("sleep 0.2; echo client >> log"), discard=True, **under)
    until_sleeping(2)

    engine.call("gather.close", id=under["owner"]) if under else engine.call("session.close")

    assert (tmp_path / "log").read_text().split() == ["client", "service"]
