"""Starting an engine on a client's behalf. Every client imports this, so slow imports are late."""

import os
import sys

ENGINE_COMMAND = (sys.executable, "-P", "-m", "brood_engine")


class CannotStart(Exception):
    """The message is a whole sentence for the user."""


def start_engine(home: str) -> None:
    """Return once an engine serves `home`, or is about to. Raises CannotStart."""
    import subprocess

    kept = ("HOME", "USER", "PATH", "LANG", "TZ", "TMPDIR")
    env = {k: v for k, v in os.environ.items() if k in kept or k.startswith("BROOD_")}
    done = subprocess.run(
        [*ENGINE_COMMAND, "--background"],
        env={**env, "BROOD_HOME": home},
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().removeprefix("brood: ")
        raise CannotStart(f"the engine could not start: {reason}")
