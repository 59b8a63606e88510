"""How one engine leads to the next: by exec at a restart, and by a watchdog after a crash."""

import asyncio
import os
import resource
import subprocess
import sys
import time
from typing import NoReturn

from brood_common.home import AUTOSTARTED
from brood_engine import inherited
from brood_engine.log import log
from brood_engine.state_dir import HANDOVER, StateDir
from brood_keeper.platform.linux import given_environment

_ENGINE = (sys.executable, "-P", "-m", "brood_engine")
_CHECK_TIMEOUT = 20
# The pause lets the dead engine's lock go, and slows a loop of crashes.
_WATCHDOG = (
    f'read _ && exit; sleep 0.5; ulimit -Sn "$1"; shift; [ -e "$BROOD_HOME/{AUTOSTARTED}" ] && '
    'exec "$@" --background --after-crash'
)


def _places() -> list[tuple[int, int] | None]:
    """The interpreter and the folders that it imports from, wherever their links now lead."""
    found: list[tuple[int, int] | None] = []
    for path in (sys.executable, *sys.path):
        try:
            found.append(((status := os.stat(path)).st_ino, status.st_ctime_ns))
        except OSError:
            found.append(None)
    return found


_PLACES = _places()
_LOADED = time.time_ns() - 10**10  # with room for the modules that were loaded before this one


async def check_install(state_dir: StateDir) -> str | None:
    """Why the installed code could not take over, if it could not. That is logged too."""
    if not await asyncio.to_thread(_install_has_changed):
        return None
    try:
        done = await asyncio.to_thread(
            subprocess.run,
            [*_ENGINE, *sys.argv[1:], "--check"],
            env=_environment(state_dir),
            cwd=f"/proc/self/fd/{inherited.original().cwd_descriptor}",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_CHECK_TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        reason = str(error)
    else:
        if not done.returncode:
            return None
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        reason = last_line.removeprefix("brood: ") or f"it ended with status {done.returncode}"
    log.error("%s", problem := f"the engine was not restarted, and keeps running: {reason}")
    return problem


def _install_has_changed() -> bool:
    """Whether a new engine could load anything but the code that this one is running."""
    files = (getattr(module, "__file__", None) for module in list(sys.modules.values()))
    try:
        has_new_file = any(os.stat(file).st_ctime_ns >= _LOADED for file in filter(None, files))
    except OSError:
        return True
    return has_new_file or _places() != _PLACES


def exec_engine(state_dir: StateDir) -> NoReturn:
    env = {**_environment(state_dir), HANDOVER.encode(): state_dir.hand_over().encode()}
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(state_dir.descriptor_limit, hard), hard))
    os.fchdir(inherited.original().cwd_descriptor)
    os.execve(sys.executable, [*_ENGINE, *sys.argv[1:]], env)


def start_watchdog(state_dir: StateDir) -> subprocess.Popen[bytes]:
    """It starts an engine if this one ends without sending it a line.

    A worker cannot do that for its own calls: the engine would be in its tree, and die with it.
    """
    return subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG, "brood-watchdog", str(state_dir.descriptor_limit), *_ENGINE],
        env=_environment(state_dir),
        cwd="/",
        stdin=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _environment(state_dir: StateDir) -> dict[bytes, bytes]:
    env = {**given_environment(), b"BROOD_HOME": os.fsencode(state_dir.home)}
    env.pop(HANDOVER.encode(), None)
    return env
