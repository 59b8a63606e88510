"""Programs that some tests need and a developer's machine may lack."""

import os
import shutil

import pytest


def needs(*programs):
    """A mark that skips the test if one is missing. In CI nothing is skipped, so it fails."""
    missing = [program for program in programs if not shutil.which(program)]
    in_ci = os.environ.get("CI") == "true"
    return pytest.mark.skipif(bool(missing) and not in_ci, reason=f"needs {', '.join(missing)}")


def fails_until(attempt):
    """A shell command that counts its runs in the current directory, and fails before this one."""
    return f'echo >> runs; n=$(wc -l < runs); echo "attempt $n"; [ $n -ge {attempt} ]'
