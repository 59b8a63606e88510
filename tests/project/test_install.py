"""Brood installed outside the checkout, and the README's first command in a fresh clone."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from programs import needs
from rig import ROOT, leaving_no_process

pytestmark = [pytest.mark.slow, needs("git"), pytest.mark.timeout(300)]

SHIPPED = ["pyproject.toml", "README.md", "protocol", "common", "engine", "clients", "scripts"]
OPENING_LINES = """
id=$(brood spawn -t tests 'python -m unittest test.test_json')
brood workers >rows
brood await $id
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def uv(*arguments):
    run(find_uv_bin(), "--quiet", *arguments)


def untimed_effects(done):
    return done.returncode, done.stdout, re.sub(rb"in [\d.]+s", b"", done.stderr)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree as it is now, committed elsewhere."""
    folder = tmp_path_factory.mktemp("repository")
    listed = run("git", "ls-files", "-zco", "--exclude-standard", *SHIPPED, cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "-m", "Snapshot")
    return folder


def wheel(repository, folder):
    uv("build", "--python", sys.executable, "--out-dir", folder, repository)  # by way of the sdist
    (built,) = folder.glob("*.whl")
    return built


def git_url(repository, folder):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_install_runs_a_command_as_the_shell_would(source, repository, tmp_path, monkeypatch):
    venv = tmp_path / "venv"
    uv("venv", "--python", sys.executable, venv)
    uv("pip", "install", "--python", venv, source(repository, tmp_path / "dist"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BROOD_AUTOSTART")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("PATH", str(venv / "bin"), prepend=os.pathsep)
    here = subprocess.run(["python", "-m", "unittest", "test.test_json"], capture_output=True)

    with leaving_no_process():
        there = subprocess.run(["bash", "-ec", OPENING_LINES], capture_output=True)
        run("brood", "stop")

    assert untimed_effects(there) == untimed_effects(here)
    heading, row = (tmp_path / "rows").read_text().splitlines()
    assert heading.index("TITLE") == row.index("tests")
    assert run("python", "-c", "import brood_engine as e; print(e.__file__)").startswith(str(venv))


def test_the_demo_sets_itself_up_in_a_fresh_clone(repository, tmp_path, monkeypatch):
    clone = tmp_path / "a fresh clone"
    run("git", "clone", repository, clone)
    monkeypatch.setenv("PYTHON", sys.executable)

    with leaving_no_process():
        shown = run(clone / "scripts/demo", "echo one; echo two", cwd=tmp_path)

    assert "kill -9" in shown
    assert "$ brood await 1\none\ntwo\n" in shown
