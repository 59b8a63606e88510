"""Shells, `--linger`, the screen and keys from the command line."""

import json
import subprocess

from rig import BROOD, PATIENCE, until


def test_a_shell_keeps_its_state_until_it_is_reset(engine, tmp_path):
    (tmp_path / "a b").mkdir()
    engine.cli("run", "--shell", "main", "cd", "a b", cwd=tmp_path)
    large = engine.cli("run", "--shell", "main", "x=1; y=$(seq 300000)")

    assert b"not kept: variable y" in large.stderr
    assert engine.cli("run", "--shell", "main", "echo $x ${PWD##*/}").stdout == b"1 a b\n"
    assert f"{tmp_path}/a b".encode() in engine.cli("shell", "list").stdout
    assert engine.cli("shell", "reset", "main", "--cwd", "/usr").returncode == 0
    assert engine.cli("run", "--shell", "main", "echo $x $PWD").stdout == b"/usr\n"


def test_run_returns_from_a_background_job_whose_output_logs_then_follows(engine, gate):
    ran = engine.cli("run", "--linger", "0", f"echo early; ({gate.wait}; echo late) &")
    assert (ran.returncode, ran.stdout) == (0, b"early\n")

    with subprocess.Popen(
        [BROOD, "logs", "-f", "1"], env=engine.env, stdout=subprocess.PIPE
    ) as logs:
        engine.until_waiting(2)
        gate.open()
        assert logs.communicate(timeout=PATIENCE)[0] == b"early\nlate\n"


def test_keys_are_pressed_and_the_screen_is_shown(engine):
    worker = engine.spawn("cat", pty={})

    engine.cli("write", worker, "abc", "-p", "Backspace", "-p", "Enter")

    until(lambda: engine.cli("screen", worker).stdout == b"ab\nab\n", "the line")
    assert json.loads(engine.cli("screen", "--json", worker).stdout)["cursor"]["row"] == 2
