import subprocess
import sys

from rig import ROOT


def test_the_books_balance_after_repeated_kills():
    command = [sys.executable, ROOT / "tests/support/chaos.py", "--kills=10", "--workers=300"]

    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    figures = dict(line.split(": ") for line in done.stdout.splitlines())
    assert int(figures["workers"]) >= 300
    assert int(figures["calls cut short and repeated"]) > 0
