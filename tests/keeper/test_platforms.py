"""The guarantees on machines that lack something, and where a keeper or its zygote is held up."""

import os
import re
import shutil
import signal
import subprocess
import sys
import threading

import psutil
import pytest

import brood_keeper
import sandboxes
from brood.autostart import ENGINE_COMMAND
from brood_keeper.platform import tree
from brood_keeper.platform.process import Process
from rig import (
    CANCELLED,
    FOREVER,
    PATIENCE,
    ending,
    free_port,
    named,
    sleepers,
    until,
    until_sleeping,
)
from sandboxes import usable

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sandboxes.ON_GVISOR, reason="it takes things away from Linux itself"),
]


def hiding(then="time.sleep(900)"):
    """A process that leaves its session and closes its folder in /proc, as ssh-agent does."""
    code = (
        "import ctypes, os, socket, time; os.setsid(); ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); "
        f"print(os.getpid(), flush=True); {then}"
    )
    return f"{sys.executable} -c '{code}'"


def printed_pid(engine, worker):
    engine.until_output(worker, "\n")
    return int(engine.call("read", id=worker)["data"])


@pytest.fixture
def no_children_file(tmp_path):
    """The environment of an engine whose keepers find that the kernel has no such file."""
    copy = shutil.copytree(brood_keeper.__path__[0], tmp_path / "lacking/brood_keeper")
    source = (copy / "platform/tree.py").read_text()
    assert source.count("/children") == 2
    (copy / "platform/tree.py").write_text(source.replace("/children", "/missing"))
    return {"PYTHONPATH": str(copy.parent)}


@pytest.fixture(params=["no pidfds", "no children file", "hidepid"])
def lacking(request, start_engine):
    if request.param == "no children file":
        return start_engine(env=request.getfixturevalue("no_children_file"))
    prepare = sandboxes.with_hidepid if request.param == "hidepid" else sandboxes.without_pidfds
    return start_engine(preexec_fn=usable(prepare))


def test_stats_finds_what_hides_and_calls_unknown_what_it_cannot_measure(lacking, request):
    port = free_port()
    listen = f's = socket.create_server(("127.0.0.1", {port})); time.sleep(900)'
    worker = lacking.spawn(f"{hiding(listen)} & wait")
    lacking.call("wait_for", id=worker, port=port)

    [stats] = lacking.call("stats")

    assert stats["processes"] == 2
    if "hidepid" in request.node.name:
        assert stats["cpu"] is stats["memory"] is stats["ports"] is None
    else:
        assert stats["cpu"] >= 0 and stats["memory"] > 1 << 20
        assert stats["ports"] in ([port], None)  # only root sees its descriptors


def test_what_hides_is_named_and_cancelled_and_a_tether_holds(lacking, bystander):
    running = lacking.spawn(f"{hiding()} & wait")
    leaver = lacking.spawn(f"{hiding('os.close(1); os.close(2); time.sleep(900)')} &")
    pids = [printed_pid(lacking, worker) for worker in (running, leaver)]
    lacking.call("session.open", session="tied", tether=bystander.pid)
    lacking.spawn(FOREVER, session="tied")

    assert [process["pid"] for process in lacking.until_done(leaver)["left"]] == pids[1:]
    for worker in (running, leaver):
        lacking.call("cancel", id=worker)
    assert not any(map(psutil.pid_exists, pids))

    until_sleeping()
    bystander.kill()
    until(lambda: [row["session"] for row in lacking.call("sessions")] == ["default"])
    assert not sleepers()


def test_memory_is_limited(lacking):
    hog = hiding('x = b"x" * (200 << 20); time.sleep(1)')

    result = lacking.failure("run", body=f"{hog}; exit", memory=50 << 20)

    assert ending(result["outcome"]) == ("out_of_memory", 137)


@pytest.mark.parametrize("prepare", [sandboxes.without_ptrace, sandboxes.with_hidepid])
def test_an_undumpable_server_is_seen_to_listen_and_a_strangers_port_is_not(start_engine, prepare):
    engine, port, strangers = start_engine(preexec_fn=usable(prepare)), free_port(), free_port()
    serve = 's = socket.create_server(("127.0.0.1", {})); time.sleep(900)'.format
    stranger = engine.spawn([sys.executable, "-c", f"import socket, time; {serve(strangers)}"])
    engine.call("wait_for", id=stranger, port=strangers)
    worker = engine.spawn(f"{hiding(serve(port))}; exit")

    engine.call("wait_for", id=worker, port=port, timeout=PATIENCE / 2)

    assert engine.refusal("wait_for", id=worker, port=strangers, timeout=0.2).kind == "timeout"


def test_an_engine_that_could_not_keep_a_guarantee_refuses_in_a_sentence(home, no_children_file):
    for prepare, env, cause in (
        (sandboxes.ignoring_subreapers, {}, "subreaper"),
        (sandboxes.without_proc, {}, "mount one"),
        (sandboxes.without_a_boot_id, {}, "no /proc/sys/kernel/random/boot_id; run it on"),
        (sandboxes.with_hidepid, no_children_file, "hidepid"),
    ):
        done = subprocess.run(
            ENGINE_COMMAND,
            preexec_fn=usable(prepare),
            env=os.environ | env,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

        assert done.returncode == 125 and not home.exists()
        assert cause in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize("autostart", ["0", "1"])
def test_a_client_that_may_not_connect_is_told_of_the_sandbox_and_starts_nothing(engine, autostart):
    forbidden = {"preexec_fn": usable(sandboxes.forbidding_connect)}

    done = engine.cli("run", "true", env={"BROOD_AUTOSTART": autostart}, **forbidden)

    assert done.returncode == 125 and b"sandbox" in done.stderr and b"serve" not in done.stderr
    assert engine.log().count("\n") == 1


def test_without_bash_a_command_runs_in_sh(start_engine):
    engine = start_engine(preexec_fn=usable(sandboxes.without_bash))

    assert engine.stdout("echo $0") == "sh\n"
    assert re.search(rb"shell +sh\n", engine.cli("doctor").stdout)
    assert "needs bash" in engine.refusal("run", body="true", shell="main").message
    assert engine.stdout(f"echo long # {'x' * 200_000}") == "long\n"


@pytest.mark.parametrize("where", ["cwd", "PATH", "PWD"])
def test_a_hung_mount_harms_only_the_worker_that_uses_it(start_engine, tmp_path, where):
    if not os.access("/dev/fuse", os.W_OK):
        pytest.skip("this needs FUSE")
    with open("/dev/fuse", "r+b", buffering=0) as trial:
        usable(sandboxes.with_hung_mount(tmp_path, trial))
    with open("/dev/fuse", "r+b", buffering=0) as fuse:
        engine = start_engine(preexec_fn=sandboxes.with_hung_mount(tmp_path, fuse))
        inside = str(tmp_path / "inside")
        place = {"cwd": inside} if where == "cwd" else {"env": {where: inside}}
        running = engine.begin("run", body="true", **place)
        (worker,) = until(engine.listed)

        assert engine.stdout("echo unharmed") == "unharmed\n"
        engine.call("cancel", id=worker, by="a person")

        assert ending(running.exception().data["result"]["outcome"]) == CANCELLED


def test_a_stopped_zygote_or_keeper_holds_nothing_up(engine):
    (zygote,) = until(lambda: named("brood-zygote"))
    for _ in range(4):  # more than there are idle keepers
        zygote.send_signal(signal.SIGSTOP)
        row = engine.call("spawn", body=FOREVER)
    keeper = psutil.Process(row["pid"]).parent()
    zygote.kill()
    until(lambda: keeper.ppid() != zygote.pid)

    keeper.send_signal(signal.SIGSTOP)
    engine.call("cancel", id=row["id"])

    until_sleeping(3)


def test_both_ways_of_walking_find_each_process_once_and_no_thread(monkeypatch):
    threads = "import threading as t; t.Thread(target=input).start(); print(flush=True)"
    command = ["sh", "-c", f"exec 3<&0; setsid cat <&3 & {sys.executable} -c '{threads}'; wait"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        listed = sorted(process.pid for process in tree.descendants(shell.pid))
        monkeypatch.setattr(tree, "LISTS_CHILDREN", False)

        assert sorted(process.pid for process in tree.descendants(shell.pid)) == listed
        assert len(listed) == 2


def test_a_process_handle_tells_a_process_from_a_later_one_and_from_a_thread(bystander):
    with Process(bystander.pid) as process:
        with pytest.raises(ProcessLookupError):
            Process(bystander.pid, process.started - 1)
        assert process.is_alive() and not process.wait(0.01)

        process.signal(signal.SIGKILL)

        assert process.wait(PATIENCE) and not process.is_alive()
    done = threading.Event()
    (thread := threading.Thread(target=done.wait)).start()
    with pytest.raises(ProcessLookupError):
        try:
            Process(thread.native_id)
        finally:
            done.set()
