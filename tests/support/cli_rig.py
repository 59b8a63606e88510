"""What the CLI's tests share: a `brood` that is still running."""

import contextlib
import subprocess

from rig import BROOD, PATIENCE, until


@contextlib.contextmanager
def running(env, *args, **options):
    options = {"stdin": subprocess.DEVNULL, **options}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([BROOD, *map(str, args)], env=env, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process):
    """The status, and what is left of stdout and stderr."""
    stdout, stderr = process.communicate(timeout=PATIENCE)
    return process.returncode, stdout, stderr


def effects(done):
    """The status, stdout and stderr of a command that has ended."""
    return done.returncode, done.stdout, done.stderr


def rows(engine, count, **params):
    """The listing, once it is this long."""
    until(lambda: len(engine.call("workers", **params)) == count, f"{count} workers")
    return engine.call("workers", **params)
