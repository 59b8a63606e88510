"""Workers on a Ray cluster of two nodes behave as local ones do, and survive what those survive.

Joining takes seconds, so these tests share one engine, whose sessions are closed after each.
"""

import inspect
import os
import random
import signal
import sys
from pathlib import Path

import psutil
import pytest

import test_claims
import test_linger
import test_pools
import test_processes
import test_retries
import test_stats
import test_terminal
import test_wait_for
from cluster_rig import Cluster, RemoteEngine, mentioning, outside_ray
from faults import journal, output_on_disk
from rig import FOREVER, ending, named, sleepers, until, until_sleeping

pytestmark = pytest.mark.slow

FAR = {"far": 0.01}
NEAR = {"near": 0.01}
SLOT = {"slot": 1}
QUEUED = {"kind": "queued", "waiting": "cluster"}
MAX_STREAM = 48 << 20
MAX_OUTPUT = 100 << 20

ABOUT_THE_ENGINE = {
    "test_queued_work_outlasts_the_engine_and_the_machine",
    "test_a_detached_process_has_no_row_and_outlives_everything",
    "test_broods_own_processes_are_not_called_python_and_are_the_last_to_be_killed",
}


def borrowed_from(*modules):
    """Those that can use the shared engine."""
    return {
        name: staticmethod(test)
        for module in modules
        for name, test in vars(module).items()
        if name.startswith("test_") and name not in ABOUT_THE_ENGINE
        if {"engine", "start_engine", "s"} & {*inspect.signature(test).parameters} == {"engine"}
    }


class TestAsOnOneMachine:
    locals().update(borrowed_from(test_claims, test_processes))


class TestOptionsAsOnOneMachine:
    locals().update(borrowed_from(test_pools, test_wait_for))
    locals().update(borrowed_from(test_linger, test_stats, test_terminal))


class TestRetriesAsOnOneMachine:
    locals().update(borrowed_from(test_retries))

    @pytest.fixture(autouse=True)
    def in_a_folder_of_its_own(self, engine, tmp_path):
        engine.call("session.open", session="default", cwd=str(tmp_path))


@pytest.fixture(scope="module")
def cluster():
    cluster = Cluster()
    try:
        cluster.near = cluster.add_node(num_cpus=1, num_gpus=0, resources={"near": 1})
        cluster.far = cluster.add_node(num_cpus=1, num_gpus=2, resources={"far": 1, "slot": 1})
        yield cluster
    finally:
        cluster.close()


@pytest.fixture(scope="module")
def shared_engine(cluster):
    home = Path(cluster.folder, "home")
    limits = "--max-stream", str(MAX_STREAM), "--max-output", str(MAX_OUTPUT)
    engine = RemoteEngine(home, cluster, FAR, *limits).start()
    for resources in (FAR, NEAR):  # a spawn does not wait as long as a relay can take to start
        engine.call("run", body="true", resources=resources)
    engine.call("session.close", session="default")
    yield engine
    engine.kill()
    engine.close()


@pytest.fixture
def engine(shared_engine, monkeypatch):
    engine = shared_engine
    monkeypatch.setattr(test_processes, "descendants", outside_ray)
    if engine.process.poll() is not None:
        engine.start()
    engine.call("session.open", session="default")
    yield engine
    engine.hang_up()
    if engine.process.poll() is None:
        engine.close_sessions()
    until(lambda: not test_processes.strangers(), "leaked processes to end")
    until(lambda: not os.listdir(engine.home / "cluster/workers"), "records to be deleted")
    assert "Traceback" not in engine.log() + (engine.home / "cluster/ray.log").read_text()


def state(engine, worker):
    return engine.call("worker", id=worker)["state"]["kind"]


def relay_of(row):
    """Above a worker are its keeper, the zygote and the relay."""
    return psutil.Process(row["pid"]).parents()[2]


def test_a_worker_runs_on_the_node_that_has_its_resources_and_without_any_stays_here(
    engine, cluster
):
    far, near, here = (engine.call("spawn", body=FOREVER, resources=r) for r in (FAR, NEAR, None))

    assert (far["node"], near["node"], here.get("node")) == (cluster.far, cluster.near, None)
    assert relay_of(far) != relay_of(near)
    assert relay_of(here).pid == engine.process.pid
    for anywhere in ({}, {"cpus": 0}, {"cpus": 0.5, "memory": 1 << 20}):
        worker = engine.call("run", body="true", resources=anywhere)["id"]
        assert engine.call("worker", id=worker)["node"] in (cluster.far, cluster.near)


def test_a_request_that_no_node_can_meet_is_refused_with_what_the_nodes_have(engine):
    for resources in ({"cpus": 2}, {"tpus": 1}, {"near": 1, "far": 1}):
        refusal = engine.refusal("spawn", body="true", resources=resources)
        assert (refusal.kind, "no node can meet" in refusal.message) == ("conflict", True)
    assert "far=1 near=1" in refusal.message and "cpus=1 gpus=2 far=1" in refusal.message
    for resources in ({"cpus": 1e-9}, {"gpus": 1.5}):
        assert engine.refusal("spawn", body="true", resources=resources).kind == "invalid_params"
    assert "`shell` cannot go with" in engine.refusal("run", body="true", shell="main").message
    assert engine.listed(all=True) == []


def test_a_worker_is_queued_until_there_is_room_and_its_input_waits_for_it(engine, cluster, gate):
    engine.spawn(gate.wait, resources=SLOT)
    worker = engine.spawn("cat", resources=SLOT, stdin=True)

    row = engine.call("worker", id=worker)
    assert (row["state"], row.get("node"), row.get("pid")) == (QUEUED, None, None)
    assert engine.call("poll", id=worker)["kind"] == "pending"
    assert "queued" in engine.refusal("signal", id=worker, signal="SIGINT").message
    writing = engine.begin("write", id=worker, data="early\n", close=True)
    engine.until_waiting()
    gate.open()
    assert engine.call("await", id=worker)["stdout"]["data"] == "early\n"
    writing.result()
    assert engine.call("worker", id=worker)["node"] == cluster.far


def test_a_cancel_or_a_deadline_ends_a_queued_worker_without_running_it(engine, tmp_path):
    holder = engine.spawn(FOREVER, resources=SLOT)
    touching = {"body": ["touch", str(tmp_path / "ran")], "resources": SLOT}

    cancelled = engine.call("cancel", id=engine.spawn(**touching))["state"]
    late = engine.failure("run", **touching, deadline=0.2)

    assert ending(cancelled["outcome"]) == ("cancelled", 143)
    assert ending(late["outcome"]) == ("timed_out", 124)
    engine.call("cancel", id=holder)
    assert engine.stdout(["ls", str(tmp_path)], resources=SLOT) == ""


def test_a_par_gives_each_body_its_resources(engine, tmp_path):
    alone = f"mkdir {tmp_path}/lock && echo $BROOD_HOME && rmdir {tmp_path}/lock"

    homes = engine.stdout({"kind": "par", "bodies": [alone] * 6}, resources=SLOT).split()

    assert homes == engine.stdout("echo $BROOD_HOME").split() * 6 != [str(engine.home)] * 6


def test_each_worker_sees_only_the_gpus_that_it_holds(engine):
    body = f"echo gpu$CUDA_VISIBLE_DEVICES; {FOREVER}"
    workers = [engine.spawn(body, resources={"gpus": 1}) for _ in range(2)]
    until_sleeping(2)

    assert {engine.call("read", id=w)["data"] for w in workers} == {"gpu0\n", "gpu1\n"}
    assert engine.stdout("echo ${CUDA_VISIBLE_DEVICES-all}") == "\n"


def test_nested_spawns_are_joined_and_cancelled_across_machines(engine, tmp_path):
    (tmp_path / "big").write_bytes(random.Random(2).randbytes(12 << 20))
    script = f"""
        brood spawn --resource near=0.01 'echo near' >/dev/null
        brood spawn 'echo $BROOD_HOME' >/dev/null
        brood run 'cat {tmp_path}/big' | cmp - {tmp_path}/big && echo parent
    """
    assert engine.stdout(script) == f"parent\nnear\n{engine.home}\n"

    parent = engine.spawn(f"brood spawn '{FOREVER}'; brood run --resource near=0.01 '{FOREVER}'")
    until_sleeping(2)
    engine.call("cancel", id=parent)
    assert sleepers() == []


def test_a_terminal_a_port_and_a_python_body_work_on_a_node(engine):
    worker = engine.spawn("read word; stty size; echo got $word", pty={"rows": 5, "cols": 50})
    engine.call("resize", id=worker, rows=7, cols=70)
    engine.call("write", id=worker, data="it\n")
    assert engine.call("await", id=worker)["stdout"]["data"].endswith("7 70\r\ngot it\r\n")

    listen = "s = socket.create_server(('127.0.0.1', 0)); print(s.getsockname()[1]); input()"
    server = engine.spawn([sys.executable, "-uc", f"import socket; {listen}"], stdin=True)
    engine.call("wait_for", id=server, pattern=r"\d\n")
    engine.call("wait_for", id=server, port=int(engine.call("read", id=server)["data"]))
    [measured] = engine.call("stats", ids=[server])
    assert measured["ports"] == [int(engine.call("read", id=server)["data"])]
    assert measured["processes"] == 1 and measured["memory"] > 0 and measured["cpu"] >= 0

    call = {"kind": "python", "function": "math:gcd", "args": [12, 18]}
    assert engine.call("run", body=call)["outcome"] == {"kind": "ok", "value": 6}
    loaded = ["'colorsys' in __import__('sys').modules", {}]
    call = {"kind": "python", "function": "builtins:eval", "args": loaded, "preload": ["colorsys"]}
    assert engine.call("run", body=call)["outcome"]["value"] is True
    call = {"kind": "python", "function": "signal:pause", "preload": ["signal", "this"]}
    engine.until_output(worker := engine.spawn(call), "Beautiful")
    above = psutil.Process(engine.call("worker", id=worker)["pid"]).parents()
    assert [each.name() for each in above[1:3]] == ["brood-zygote"] * 2  # the first is warm


def test_a_flood_keeps_its_head_and_its_end_and_counts_the_gap(engine, cluster):
    size = 4 * MAX_STREAM
    worker = engine.settled(f"printf first; head -c {size - 9} /dev/zero; printf last")

    shown = engine.call("poll", id=worker, limit=10)["stdout"]

    assert (shown["data"], shown["tail"], shown["size"]) == ("first", "\0last", size)
    stored = sum(file.stat().st_size for file in (engine.home / f"output/{worker}").iterdir())
    assert stored == size - shown["dropped"] <= MAX_STREAM
    until(lambda: not list(Path(cluster.folder).glob("brood-node-*/output/*")), "the node's copy")


def test_the_copies_of_running_streams_drop_their_middles_at_the_limit_on_disk(engine, gate):
    body = f"printf first; head -c {MAX_STREAM - 9} /dev/zero; printf last; {gate.wait}"
    workers = [engine.spawn(body) for _ in range(3)]
    for worker in workers:
        until(lambda w=worker: engine.call("poll", id=w)["stdout"]["size"] == MAX_STREAM)

    until(lambda: output_on_disk(engine.home) <= MAX_OUTPUT + (16 << 20))

    gate.open()
    shown = [result["stdout"] for result in engine.call("await_all", ids=workers, limit=10)]
    assert {(one["data"], one["tail"]) for one in shown} == {("first", "\0last")}
    assert output_on_disk(engine.home) >= sum(MAX_STREAM - one["dropped"] for one in shown) > 0


def test_a_time_limit_counts_from_the_placement_of_each_attempt(engine, gate):
    engine.until_output(engine.spawn(f"echo placed; {gate.wait}", resources=SLOT), "placed")
    limited = {"body": FOREVER, "resources": SLOT, "time_limit": 0.2, "retries": 1, "pool": "p"}
    running = engine.begin("run", **limited)

    def has_waited():
        rows = engine.call("workers")
        return any(row["state"] == QUEUED and row["elapsed"] > 0.4 for row in rows)

    until(has_waited)
    gate.open()

    result = running.exception().data["result"]
    assert (ending(result["outcome"]), result["attempts"]) == (("timed_out", 124), 2)
    assert result["waited"] > 0.3 and sleepers() == []


def test_a_long_queue_lets_a_request_for_other_amounts_have_its_turn(engine):
    stream = engine.spawn(
        {"kind": "par", "bodies": ["sleep 0.05"] * 9000, "jobs": 4}, resources=SLOT
    )
    until(lambda: engine.call("worker", id=stream)["progress"]["done"])

    assert engine.stdout("echo my turn", resources={"slot": 0.5}) == "my turn\n"


def test_a_run_that_was_queued_is_shown_to_run_once_it_has_a_node(engine, cluster):
    holder = engine.spawn(FOREVER, resources=SLOT)
    engine.spawn({"kind": "par", "bodies": ["sleep 800"]}, resources=SLOT)
    until(lambda: state(engine, holder + 2) == "queued")

    engine.call("cancel", id=holder)

    until(lambda: state(engine, holder + 2) == "running")
    assert engine.call("worker", id=holder + 2)["node"] == cluster.far


def test_what_comes_after_a_remote_service_starts_once_that_answers(engine, gate):
    serve = f"{gate.wait}; exec {sys.executable} -m http.server -b 127.0.0.1 0"
    service = engine.spawn(serve, service={"http": "/"}, cwd="/")
    dependent = engine.spawn("echo served", after=[service], resources=NEAR)
    assert engine.call("worker", id=dependent)["state"]["waiting"] == "after"

    gate.open()

    assert engine.call("await", id=dependent)["stdout"]["data"] == "served\n"
    port = engine.call("wait_for", id=service, port=0, http="/", fail_on="Error")["port"]
    assert engine.call("stats", ids=[service])[0]["ports"] == [port]


def test_a_killed_keeper_or_relay_is_a_panic_that_leaves_no_process(engine):
    result = engine.failure("run", body=f"echo last words; setsid {FOREVER} & kill -9 $PPID; wait")
    assert (ending(result["outcome"]), sleepers()) == ("panic", [])

    spared = engine.spawn("cat", stdin=True, resources=NEAR)
    row = engine.call("spawn", body=f"echo $BROOD_HOME; env -i setsid {FOREVER} & {FOREVER}")
    engine.until_output(row["id"], "\n")
    until_sleeping(2)
    relay_of(row).kill()

    result = engine.failure("await", id=row["id"])
    assert ending(result["outcome"]) == "panic"
    until_sleeping(0)
    until(lambda: not os.path.exists(result["stdout"]["data"].strip()), "its home to go")
    assert (state(engine, spared), engine.stdout("echo next")) == ("running", "next\n")


def crash(engine, meanwhile):
    engine.kill()
    meanwhile()
    engine.start()


def restart(engine, meanwhile):
    engine.restart()
    meanwhile()


def kill_driver(engine, meanwhile):
    [driver] = mentioning("brood-ray-driver")
    driver.send_signal(signal.SIGSTOP)
    meanwhile()
    driver.kill()


@pytest.mark.parametrize("fault", [crash, restart, kill_driver])
def test_remote_workers_are_taken_back_and_none_starts_twice(engine, new_gate, tmp_path, fault):
    during, after = new_gate(), new_gate()

    def spawn(name, script, **params):
        return engine.spawn(f"echo {name} >>starts; {script}", cwd=str(tmp_path), **params)

    ends = spawn("ends", f"seq 100000; {during.wait}; seq 100001 900000; touch ended; exit 3")
    holds = spawn("holds", f"echo before; {after.wait}; echo after", resources=SLOT)
    engine.until_output(holds, "before")
    queued = spawn("queued", "echo at last", resources=SLOT)
    nests = spawn("nests", f'brood run "echo child >>starts; {after.wait}; echo child"')
    endless = spawn("endless", FOREVER, resources=NEAR)
    until(lambda: "child" in (tmp_path / "starts").read_text())

    def meanwhile():
        during.open()
        until((tmp_path / "ended").exists)

    fault(engine, meanwhile)

    assert ending(engine.failure("await", id=ends)["outcome"]) == ("status", 3)
    numbers = engine.http.get(f"/workers/{ends}/stdout").text
    assert numbers.split() == [str(n) for n in range(1, 900_001)]
    until(lambda: state(engine, queued) == "queued")
    engine.call("cancel", id=endless)
    assert sleepers() == []
    after.open()
    results = engine.call("await_all", ids=[holds, queued, nests])
    assert [r["stdout"]["data"] for r in results] == ["before\nafter\n", "at last\n", "child\n"]
    starts = sorted((tmp_path / "starts").read_text().split())
    assert starts == ["child", "endless", "ends", "holds", "nests", "queued"]
    assert sorted(e["id"] for e in engine.events("done")) == sorted(
        [ends, holds, queued, nests, endless]
    )


def test_a_queued_worker_keeps_waiting_however_often_the_driver_dies(engine, gate):
    engine.until_output(engine.spawn(f"echo placed; {gate.wait}", resources=SLOT), "placed")
    worker = engine.spawn("echo at last", resources=SLOT)

    for _ in range(3):
        [driver] = mentioning("brood-ray-driver")
        driver.kill()
        until(lambda dead=driver: set(mentioning("brood-ray-driver")) - {dead})
        assert engine.cli("run", "--resource", "near=0.01", "true").returncode == 0

    gate.open()
    assert engine.call("await", id=worker)["stdout"]["data"] == "at last\n"


def test_a_deadline_holds_and_a_lost_relay_is_a_panic_while_no_engine_runs(engine, tmp_path):
    lost = engine.call("spawn", body=f"echo once >>{tmp_path}/starts; {FOREVER}", resources=NEAR)
    until_sleeping()
    late = [engine.spawn(FOREVER, **{limit: 1}) for limit in ("deadline", "time_limit")]

    def meanwhile():
        relay_of(lost).kill()
        until_sleeping(0)

    crash(engine, meanwhile)

    for worker in late:
        assert ending(engine.failure("await", id=worker)["outcome"]) == ("timed_out", 124)
    assert ending(engine.failure("await", id=lost["id"])["outcome"]) == "panic"
    assert (tmp_path / "starts").read_text() == "once\n"


def test_after_a_reboot_what_ran_is_a_panic_and_is_killed_and_what_was_queued_runs(engine):
    worker = engine.spawn(FOREVER, resources=SLOT)
    until_sleeping()
    queued = [engine.spawn("echo at last", resources=SLOT, retries=n) for n in (0, 1)]
    until(lambda: {state(engine, worker) for worker in queued} == {"queued"})

    def reboot():
        with journal(engine.home) as database:
            database.execute("UPDATE meta SET value = 'an earlier boot' WHERE name = 'boot'")

    crash(engine, reboot)

    assert ending(engine.failure("await", id=worker)["outcome"]) == "panic"
    until_sleeping(0)
    assert {r["stdout"]["data"] for r in engine.call("await_all", ids=queued)} == {"at last\n"}


def test_a_silent_node_holds_up_neither_a_poll_nor_other_workers(engine):
    row = engine.call("spawn", body=f"echo so far; {FOREVER}")
    engine.until_output(row["id"], "so far")
    (relay := relay_of(row)).suspend()
    try:
        assert engine.call("poll", id=row["id"])["stdout"]["data"] == "so far\n"
        assert engine.stdout("echo near", resources=NEAR) == "near\n"
        assert engine.call("cancel", id=row["id"], wait=False)["state"] == {"kind": "stopping"}
    finally:
        relay.resume()

    assert ending(engine.until_done(row["id"])["state"]["outcome"]) == ("cancelled", 143)


def test_the_cluster_refuses_an_engine_that_lacks_its_token(cluster, home):
    engine = RemoteEngine(home, cluster, FAR, env={"RAY_AUTH_TOKEN": "wrong"})
    try:
        done = engine.cli("serve", *engine.flags)
    finally:
        engine.close()

    assert (done.returncode, b"token" in done.stderr) == (125, True)


def test_a_lost_node_is_a_panic_and_nothing_runs_again(engine, cluster, tmp_path):
    node = cluster.add_node(num_cpus=0, num_gpus=0, resources={"doomed": 1, "slot": 1})
    holder = engine.spawn(FOREVER, resources=SLOT | FAR)
    until_sleeping()
    until(lambda: "doomed" in engine.refusal("spawn", body="true", resources={"x": 1}).message)
    lost = engine.spawn(f"echo once | tee -a {tmp_path}/starts; {FOREVER}", resources=SLOT)
    engine.until_output(lost, "once")
    stranded = engine.spawn("true", resources=SLOT | {"doomed": 1})
    assert engine.call("worker", id=lost)["node"] == node
    engine.call("cancel", id=holder)

    cluster.remove_node(node)

    result = engine.failure("await", id=lost)
    assert (ending(result["outcome"]), result["stdout"]["data"]) == ("panic", "once\n")
    assert f"node {node[:12]} was lost" in result["outcome"]["message"]
    assert ending(engine.failure("await", id=stranded)["outcome"]) == ("spawn", 126)
    until_sleeping(0)
    assert engine.stdout(f"cat {tmp_path}/starts", resources=SLOT) == "once\n"


def test_a_stopped_engine_leaves_nothing_on_the_cluster_and_keeps_its_queue(engine, cluster):
    for resources in (SLOT, NEAR):
        engine.spawn(FOREVER, resources=resources)
    until_sleeping(2)
    queued = engine.spawn("echo at last", resources=SLOT)

    engine.stop()

    assert (sleepers(), list(Path(cluster.folder).glob("brood-node-*"))) == ([], [])
    assert cluster.holdings() == []
    until(lambda: not named("brood-keeper") + named("brood-zygote") + mentioning("ray::Relay"))
    assert engine.start().call("await", id=queued)["stdout"]["data"] == "at last\n"
