import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "accident"),
    [
        ("crashes", "calls cut short and repeated"),
        ("accidents", "clients interrupted or killed"),
        ("reboots", "power cuts"),
        ("fresh_folders", "state folders"),
    ],
)
def test_every_result_is_whole_and_every_command_runs_once(part, accident):
    command = [sys.executable, Path(__file__).parent, "--only", part]

    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    figures = dict(line.split(": ")[1:] for line in done.stdout.splitlines())
    assert int(figures[accident]) > 0 and int(figures["commands run, each once"]) > 0
