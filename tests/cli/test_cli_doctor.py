"""`brood doctor`."""

import json
import os

from rig import Engine, free_port, sleepers


def test_a_healthy_engine_passes_and_nothing_is_left(engine):
    done = engine.cli("doctor")

    assert (done.returncode, done.stderr) == (0, b"")
    for fact in (os.uname().release, str(engine.home), "bash", "smaps", "No problems found"):
        assert fact in done.stdout.decode()
    assert (engine.call("sessions"), engine.call("engine.info")["live"], sleepers()) == ([], 0, [])


def test_a_remote_engine_is_checked_from_a_machine_that_could_not_run_one(start_engine, tmp_path):
    engine = start_engine("--listen", "127.0.0.1:0")
    (tmp_path / "uvloop.py").write_text("raise ImportError")
    url, token = engine.call("engine.info")["url"], (engine.home / "token").read_text()
    env = {"BROOD_URL": url, "BROOD_TOKEN": token, "PYTHONPATH": str(tmp_path)}

    report = json.loads(engine.cli("doctor", "--json", env=env).stdout)

    assert report["problems"] == {}
    assert report["found"]["kernel"] == f"Linux {os.uname().release}"
    assert "state folder" not in report["found"]


def test_each_problem_comes_with_what_to_do(home, tmp_path):
    def problems(**env):
        done = engine.cli("doctor", "--json", env={"BROOD_AUTOSTART": "1", **env})
        assert done.returncode == 1
        return json.loads(done.stdout)["problems"]

    engine = Engine(home)
    (tmp_path / "uvloop.py").write_text("import gone")

    assert "set BROOD_HOME" in problems(BROOD_HOME=str(tmp_path))["engine"]
    assert "brood serve" in problems(BROOD_URL=f"http://127.0.0.1:{free_port()}")["engine"]
    assert "install it again" in problems(PYTHONPATH=str(tmp_path), BROOD_AUTOSTART="0")["machine"]
    engine.close()
