"""The example harness in Python. tests/typescript runs the same tests on the one for Node."""

import contextlib
import json
import subprocess
import sys

import pytest

from rig import FOREVER, PATIENCE, ROOT, sleepers, until

EXAMPLES = ROOT / "examples"
PYTHON = [sys.executable, EXAMPLES / "harness.py"]


class Harness:
    def __init__(self, command, engine, folder):
        self._command, self._engine, self._folder = command, engine, folder
        self.path = folder / "state.json"

    @contextlib.contextmanager
    def running(self, *commands, patience):
        """Leaving the block is a `kill -9`."""
        env = {**self._engine.env, "HARNESS_PATIENCE": str(patience)}
        argv = [*self._command, self.path, *commands]
        with subprocess.Popen(argv, env=env, cwd=self._folder) as process:
            try:
                yield process
            finally:
                process.kill()

    def finish(self, *commands):
        with self.running(*commands, patience=PATIENCE) as process:
            assert process.wait(PATIENCE) == 0
        return self.transcript()

    def state(self):
        return json.loads(self.path.read_text())

    def transcript(self):
        return self.state()["transcript"] if self.path.exists() else []


@pytest.fixture
def harness(engine, tmp_path):
    return Harness(PYTHON, engine, tmp_path)


def assert_woken_once(transcript, ending, output):
    sent_away, woken = transcript
    assert sent_away == "worker 1 goes on in the background"
    assert woken.startswith("woken: worker 1 (")
    assert woken.endswith(f") {ending}\n{output}")


def test_quick_commands_are_answered_in_the_foreground(harness, engine):
    transcript = harness.finish("echo café", "echo no >&2; exit 3")

    assert transcript == [
        "worker 1 (echo café) finished\ncafé",
        "worker 2 (echo no >&2; exit 3) failed with status 3\nno",
    ]
    assert engine.call("sessions") == []


def test_a_slow_command_wakes_it_once_across_a_crash_of_the_engine(harness, engine, gate):
    with harness.running(f"{gate.wait}; echo late; exit 2", patience=0.05) as process:
        until(harness.transcript, "the command to go to the background")
        engine.until_waiting()
        engine.kill()
        engine.start()
        gate.open()
        assert process.wait(PATIENCE) == 0

    assert_woken_once(harness.transcript(), "failed with status 2", "late")


def test_it_hears_of_what_ended_while_it_was_dead(harness, engine, gate):
    with harness.running(f"{gate.wait}; echo late", patience=0.05):
        until(harness.transcript, "the command to go to the background")
    gate.open()
    engine.until_done(1)

    assert_woken_once(harness.finish(), "finished", "late")
    assert_woken_once(harness.finish(), "finished", "late")


def test_a_result_that_it_claimed_but_never_saved_is_not_lost(harness, engine, gate):
    with harness.running(f"{gate.wait}; echo late", patience=0.05):
        until(harness.transcript, "the command to go to the background")
    gate.open()
    engine.call("await", id=1, key="result-1", session=harness.state()["session"])

    assert_woken_once(harness.finish(), "finished", "late")


def test_a_command_is_not_run_again_if_it_is_killed_while_waiting(harness, engine, gate, tmp_path):
    with harness.running(f"echo ran >>runs; {gate.wait}", patience=PATIENCE):
        until((tmp_path / "runs").exists, "the command to start")
    gate.open()

    (told,) = harness.finish()

    assert told.startswith("worker 1 (")
    assert (tmp_path / "runs").read_text() == "ran\n"


@pytest.mark.parametrize("patience", [0.05, PATIENCE], ids=["background", "foreground"])
def test_it_goes_on_if_somebody_else_claims_a_result(harness, engine, patience):
    with harness.running(FOREVER, patience=patience) as process:
        until(lambda: sleepers() and (patience == PATIENCE or harness.transcript()))
        engine.call("cancel", id=1)
        assert process.wait(PATIENCE) == 0

    assert "there is no result" in harness.finish()[-1]
