"""`stats` gives what a worker's whole tree uses at that moment, and changes nothing."""

import os
import signal
import sys

import psutil

from rig import FOREVER, free_port, until, until_sleeping

BURN = [sys.executable, "-c", "import time\nwhile time.process_time() < 0.3: pass"]
BURN_IN_SHELL = f"{BURN[0]} -c '{BURN[2]}'"
ROUNDING = 0.05


def server(port, megabytes=0):
    code = (
        f"import socket, time; held = b'x' * ({megabytes} << 20); "
        f"s = socket.create_server(('127.0.0.1', {port})); print('up', flush=True); time.sleep(900)"
    )
    return [sys.executable, "-c", code]


def stats_of(engine, worker):
    [found] = engine.call("stats", ids=[worker])
    return found


def final_cpu(engine, worker):
    """What the kernel has counted once all its processes are dead."""
    return engine.call("cancel", id=worker)["usage"]["cpu"]


def test_an_owner_is_given_the_memory_processes_and_ports_of_all_under_it(engine):
    ports = sorted({free_port(), free_port()})
    par = engine.spawn({"kind": "par", "bodies": [server(n, 40) for n in ports], "jobs": 2})
    other = engine.spawn(FOREVER)
    until(lambda: stats_of(engine, par)["ports"] == ports, "both servers to listen")

    found = {one["id"]: one for one in engine.call("stats")}

    whole, alone = found.pop(par), found.pop(other)
    assert whole["processes"] == len(found) == len(ports)
    assert whole["memory"] == sum(one["memory"] for one in found.values())
    assert all(40 << 20 < one["memory"] < 100 << 20 for one in found.values())
    assert [one["ports"] for one in found.values()] == [[port] for port in ports]
    assert alone["ports"] == []


def test_cpu_counts_processes_that_have_ended_but_not_earlier_workers(engine):
    for _ in range(2):
        engine.call("run", body=BURN)  # its keeper is used again
    idle = engine.spawn(FOREVER)
    reaped = engine.spawn(f"{BURN_IN_SHELL}; {FOREVER}; true")
    orphaned = engine.spawn(f"({BURN_IN_SHELL} &) | cat; {FOREVER}; true")
    zombie = engine.spawn(f"{BURN_IN_SHELL} & exec {FOREVER}")
    par = engine.spawn({"kind": "par", "bodies": [BURN, FOREVER], "jobs": 1})
    until_sleeping(5)
    until(lambda: stats_of(engine, zombie)["processes"] == 1, "the child to exit")

    cpu = {one["id"]: one["cpu"] for one in engine.call("stats")}

    assert all(cpu[worker] > 0.25 for worker in (reaped, orphaned, zombie, par)), cpu
    cpu[par] -= cpu[max(cpu)]  # its second body, which a cancel leaves out of its usage
    for worker in (idle, reaped, orphaned, zombie, par):
        assert cpu[worker] <= final_cpu(engine, worker) + ROUNDING


def test_what_a_settled_worker_left_running_is_still_measured(engine):
    worker = engine.settled(f"{BURN_IN_SHELL}; {FOREVER} >/dev/null 2>&1 &")

    found = stats_of(engine, worker)

    assert found["processes"] == 1 and found["memory"] > 0
    row = engine.call("worker", id=worker)
    left = sum(psutil.Process(row["left"][0]["pid"]).cpu_times()[:4])
    assert 0.25 < found["cpu"] <= row["usage"]["cpu"] + left + ROUNDING
    assert not row["claimed"] and not row["observed"]


def test_only_live_workers_of_the_session_are_given(engine):
    engine.call("session.open", session="other")
    engine.call("pool.set", pool="paused", jobs=0)
    ours, theirs = engine.spawn(FOREVER), engine.spawn(FOREVER, session="other")
    done, queued = engine.settled("true"), engine.spawn("true", pool="paused")

    def ids(**params):
        return [one["id"] for one in engine.call("stats", **params)]

    assert ids() == [ours]
    assert ids(session="*") == ids(ids=[theirs, done, ours, ours]) == [ours, theirs]
    assert ids(ids=[]) == []
    nothing = {"id": queued, "cpu": 0, "memory": 0, "processes": 0, "ports": []}
    assert stats_of(engine, queued) == nothing
    assert engine.refusal("stats", ids=[10**9]).kind == "unknown_worker"
    assert engine.refusal("stats", ids=[ours], session="other").kind == "unknown_worker"


def test_a_worker_is_measured_across_a_restart_and_while_its_keeper_is_stopped(engine):
    worker = engine.spawn(f"{BURN_IN_SHELL}; exec {FOREVER}")
    until_sleeping()
    before = stats_of(engine, worker)
    keeper = psutil.Process(engine.call("worker", id=worker)["pid"]).ppid()

    engine.restart()
    os.kill(keeper, signal.SIGSTOP)
    after = stats_of(engine, worker)
    os.kill(keeper, signal.SIGCONT)

    assert after["processes"] == 1
    assert 0.25 < before["cpu"] <= after["cpu"] <= final_cpu(engine, worker) + ROUNDING


def test_both_python_apis_give_stats(s):
    port = free_port()
    worker = s.spawn(server(port))
    worker.wait_for("up")

    [found] = s.stats()

    assert (found.id, found.processes, found.ports) == (worker.id, 1, [port])
    assert [one.id for one in s.stats([worker])] == [worker.id]
