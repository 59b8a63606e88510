"""The engine's own life: starting, its state folder, restarting, crashing and stopping."""

import contextlib
import fcntl
import json
import os
import resource
import signal
import subprocess
import sys
import sysconfig

import psutil
import pytest

from brood.autostart import ENGINE_COMMAND
from cli_rig import effects
from rig import (
    FOREVER,
    PATIENCE,
    ROOT,
    Engine,
    leaving_no_process,
    sleepers,
    until,
    until_sleeping,
)

pytestmark = pytest.mark.slow

SOURCES = [str(ROOT / folder) for folder in ("engine", "clients", "common", "protocol")]


def info(engine):
    return json.loads(engine.cli("status", "--json").stdout)


def refusal(home, *flags, env=None, **options):
    """The one line of an engine that cannot start."""
    env = {**os.environ, "BROOD_HOME": str(home), **(env or {})}
    done = subprocess.run(
        [*ENGINE_COMMAND, *flags], env=env, capture_output=True, timeout=PATIENCE, **options
    )
    assert (done.returncode, done.stderr.count(b"\n")) == (125, 1), done.stderr
    return done.stderr.decode()


def empty(folder):
    """Again and again, since a keeper may add a file meanwhile."""
    command = ["find", folder, "-mindepth", "1", "-delete"]
    until(lambda: subprocess.run(command).returncode == 0 and not any(folder.iterdir()))


def delete(folder):
    empty(folder)
    folder.rmdir()


LOSSES = {
    "deleted": delete,
    "emptied": empty,
    "moved": lambda home: home.rename(home.with_name("elsewhere")),
    "parent moved": lambda home: home.parent.rename(home.parent.with_name("elsewhere")),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_an_engine_that_loses_its_folder_stops_and_leaves_the_next_alone(start_engine, home, loss):
    home = home / "inner"
    old = start_engine(home=home)
    old.call("session.open", session="default", policy={"grace": 0.5})
    old.spawn(f"trap '' TERM; {FOREVER} & while :; do seq 3000; sleep 0.02; done")
    until_sleeping()

    LOSSES[loss](home)
    new = Engine(home, env={"BROOD_AUTOSTART": "1"})
    with contextlib.closing(new):
        assert effects(new.cli("spawn", "seq 5001 50000")) == (0, b"1\n", b"")
        assert (old.process.wait(PATIENCE), sleepers()) == (0, [])

        assert new.cli("await", 1).stdout == subprocess.check_output(["seq", "5001", "50000"])
        assert effects(new.cli("stop")) == (0, b"", b"")


def test_a_deleted_socket_is_made_again_and_no_rival_starts(engine, home, gate):
    worker = engine.spawn(f"{gate.wait}; echo whole")

    (home / "engine.sock").unlink()
    (home / "engine.lock").unlink()
    gate.open()

    assert effects(engine.cli("await", worker, env={"BROOD_AUTOSTART": "1"}))[:2] == (0, b"whole\n")
    assert info(engine)["pid"] == engine.process.pid


def test_an_idle_engine_does_not_wake(engine, home):
    def switches():
        return psutil.Process(engine.process.pid).num_ctx_switches().voluntary

    def is_quiet():
        before = switches()
        for _ in range(5):
            subprocess.run("touch x; sleep 0.5; rm x", shell=True, cwd=home.parent, check=True)
        return switches() == before

    until(is_quiet, "the engine to be idle")


@pytest.mark.parametrize("file", ["output/2024/report", "journal.db", "token", ".profile"])
def test_a_folder_with_other_files_is_refused_untouched(home, file):
    (home / file).parent.mkdir(parents=True)
    (home / file).write_text("mine")
    home.chmod(0o755)
    before = sorted(home.rglob("*"))

    assert "not Brood's" in refusal(home)

    assert (sorted(home.rglob("*")), home.stat().st_mode & 0o777) == (before, 0o755)
    assert (home / file).read_text() == "mine"


def test_the_longest_state_folder_works_and_a_longer_one_is_refused(unstarted, home):
    longest = str(home / ("x" * 200) / ("y" * 200) / "z").ljust(480, "z")

    assert "set BROOD_HOME to a shorter one" in refusal(longest + "z")
    assert not home.exists()
    unstarted.env["BROOD_HOME"] = longest
    assert effects(unstarted.cli("run", "echo ok")) == (0, b"ok\n", b"")


def test_a_lock_of_another_machine_is_named(unstarted, home):
    home.mkdir()
    (home / "engine.info").write_text("77\nanother-boot:4026531836\nbuild-7\n\n[{},null,null]")
    with open(home / "engine.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)

        done = unstarted.cli("workers")

    assert done.returncode == 125 and b"another machine (build-7)" in done.stderr


@pytest.mark.parametrize("flags", [[], ["--background"]])
@pytest.mark.parametrize(
    ("kind", "most", "advice"),
    [(resource.RLIMIT_NOFILE, 9, "ulimit -n"), (resource.RLIMIT_FSIZE, 1000, "ulimit -f")],
)
def test_an_engine_that_a_limit_keeps_from_starting_names_it(home, flags, kind, most, advice):
    def limit():
        resource.setrlimit(kind, (most, most))

    with leaving_no_process():
        assert advice in refusal(home, *flags, preexec_fn=limit)


def test_an_engine_needs_linux(home, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.platform = 'darwin'")

    assert "needs Linux" in refusal(home, env={"PYTHONPATH": str(tmp_path)})
    assert not home.exists()


@pytest.mark.parametrize("how", ["brood restart", "SIGHUP"])
@pytest.mark.parametrize(
    ("module", "code"), [("msgspec", "import gone"), ("uvloop", "import gone"), ("uvloop", "gone")]
)
def test_a_broken_install_is_not_restarted_into(start_engine, tmp_path, how, module, code):
    engine = start_engine(env={"PYTHONPATH": str(tmp_path)})
    started = engine.call("engine.info")["started"]
    (tmp_path / f"{module}.py").write_text(code)

    if how == "SIGHUP":
        engine.process.send_signal(signal.SIGHUP)
    else:
        done = engine.cli("restart", env={"PYTHONPATH": ""})
        assert done.returncode == 125 and b"'gone'" in done.stderr
    until(lambda: "'gone'" in engine.log(), "the reason in the log")

    assert engine.call("engine.info")["started"] == started
    assert engine.stdout("echo ok") == "ok\n"


def test_a_restart_keeps_the_default_directory(start_engine, tmp_path):
    engine = start_engine(cwd=tmp_path)

    engine.restart()

    assert engine.stdout(["pwd"]) == f"{tmp_path}\n"


def test_after_a_crash_a_workers_own_call_gets_an_engine_with_the_same_settings(
    unstarted, gate, tmp_path
):
    settings = {"BROOD_MAX_DEPTH": "7", "BROOD_LISTEN": "127.0.0.1:0"}
    script = f"{gate.wait}; brood run 'echo inner' >{tmp_path}/new; mv {tmp_path}/{{new,done}}"
    unstarted.cli("spawn", script, env=settings)
    assert unstarted.cli("restart").returncode == 0
    before = info(unstarted)

    os.kill(before["pid"], signal.SIGKILL)
    gate.open()

    until((tmp_path / "done").exists, "the worker's own call")
    assert (tmp_path / "done").read_text() == "inner\n"
    assert (info(unstarted)["url"], info(unstarted)["limits"]["max_depth"]) == (before["url"], 7)


def test_a_late_watchdog_does_not_undo_a_stop(unstarted):
    unstarted.cli("workers")
    unstarted.cli("stop")

    subprocess.run([*ENGINE_COMMAND, "--background", "--after-crash"], check=True)

    assert unstarted.cli("status").returncode == 125


def test_settings_outlast_a_crash_but_not_a_stop(unstarted, home):
    unstarted.flags = ("--max-depth", "7")
    unstarted.start().kill()
    token, own = (home / "token").read_text(), {"BROOD_MAX_DEPTH": "9", "BROOD_TOKEN": "other"}

    unstarted.cli("workers", env=own)
    assert effects(unstarted.cli("restart")) == (0, b"", b"")
    assert (info(unstarted)["limits"]["max_depth"], (home / "token").read_text()) == (7, token)

    unstarted.cli("stop")
    unstarted.cli("workers", env=own)
    assert info(unstarted)["limits"]["max_depth"] == 9


def test_a_client_starts_an_engine_that_is_found_through_pythonpath(unstarted):
    libraries = sysconfig.get_path("purelib")
    path = ":".join(os.path.relpath(folder, ROOT) for folder in [*SOURCES, libraries])
    command = [os.path.realpath(sys.executable), "-m", "brood", "run", "brood run echo ok"]
    env = {**unstarted.env, "PYTHONPATH": path, "PATH": "/usr/bin:/bin"}

    done = subprocess.run(command, env=env, cwd=ROOT, capture_output=True, timeout=PATIENCE)

    assert effects(done) == (0, b"ok\n", b"")


def test_an_engine_gets_the_loaders_path_but_no_projects_modules(unstarted, tmp_path):
    (tmp_path / "uvicorn.py").write_text("raise SystemExit('the project has its own')")

    unstarted.cli("workers", env={"PYTHONPATH": str(tmp_path), "LD_LIBRARY_PATH": str(tmp_path)})

    assert psutil.Process(info(unstarted)["pid"]).environ()["LD_LIBRARY_PATH"] == str(tmp_path)


def test_keep_serving_waits_longer_after_each_early_crash(tmp_path):
    brood = tmp_path / "brood"
    brood.write_text('#!/bin/sh\necho >>runs; [ "$(wc -l <runs)" = 6 ] || kill -SEGV $$')
    (tmp_path / "sleep").write_text('#!/bin/sh\necho "$1"')
    for program in tmp_path.iterdir():
        program.chmod(0o755)
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin"}

    pauses = subprocess.check_output([ROOT / "deploy/keep-serving"], env=env, cwd=tmp_path)

    assert pauses.split() == [b"0.2", b"1.2", b"3.2", b"7.2", b"7.2"]
