"""The source of the released version, from this clone's history."""

import subprocess

import pytest

from rig import ROOT

COMMIT = "65c10e5e9315969177a98ab7af75ce720d156d09"


def unpack(folder):
    """A shallow clone fetches the commit first. If it cannot be had, the test fails."""
    if _git("cat-file", "-e", COMMIT).returncode:
        _git("fetch", "--quiet", "origin", COMMIT)
    archive = _git("archive", COMMIT)
    if archive.returncode:
        pytest.fail(f"this clone lacks the released commit {COMMIT}; run: git fetch --unshallow")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


def _git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True)
