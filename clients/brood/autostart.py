"""Starting an engine for a client. Slow imports are late, since several verbs import this."""

import os
import sys

ENGINE_COMMAND = (sys.executable, "-P", "-m", "brood_engine")

# The engine serves every client, so it gets little of the first one's environment.
_KEPT = ("HOME", "USER", "PATH", "LANG", "TZ", "TMPDIR")
_FOR_PYTHON = ("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONUSERBASE")


class CannotStart(Exception):
    """The message is a whole sentence for the user."""


def start_engine(home: str, replace: bool = False) -> None:
    """Return once an engine serves `home`, or is about to. Raises CannotStart.

    With `replace`, an engine that `is_too_limited` makes way, and its workers go on.
    """
    try:
        import subprocess

        done = subprocess.run(
            [*ENGINE_COMMAND, "--background", *["--replace"] * replace],
            env={**_environment(), "BROOD_HOME": home},
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise CannotStart(
            f"the engine could not start: this process cannot run {sys.executable} "
            f"({error.strerror}); check its limits with: ulimit -a"
        ) from None
    if done.returncode:
        raise CannotStart(f"the engine could not start: {reason_from(done.stderr)}")


def reason_from(stderr: bytes) -> str:
    """What an engine that could not start gave as the reason."""
    last_line = stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return last_line.removeprefix("brood: ") or "it was killed; check ulimit -a"


def _environment() -> dict[str, str]:
    env = {k: v for k, v in os.environ.items() if k in _KEPT or k.startswith("BROOD_")}
    # A project's own PYTHONPATH could hide the engine's libraries, so only a needed one is kept.
    folders = os.environ.get("PYTHONPATH", "").split(":")
    needed = any(f and os.path.isdir(f"{f}/{p}") for f in folders for p in ("brood", "uvloop"))
    for name in (*_FOR_PYTHON, *["PYTHONPATH"] * needed):
        if value := os.environ.get(name):
            # The engine has another directory. The loader expands `$ORIGIN` itself.
            paths = value.split(":")
            env[name] = ":".join(p if p[:1] == "$" else os.path.abspath(p) for p in paths)
    return env
