"""`doctor`: what Brood finds here, a real job with a cancel, and what to do about each problem."""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator

from brood._core.client import new_key
from brood.autostart import ENGINE_COMMAND, reason_from
from brood.cli import console
from brood.cli.arguments import Arguments
from brood.cli.client import Client, Refused
from brood.cli.failure import Failure
from brood.cli.table import print_record
from brood_common.text import format_size
from brood_protocol import __version__

Findings = Iterator[tuple[str, str]]

_TIMEOUT = 15
_LEAST_FREE = 64 << 20
# The first sleep leaves the job's process group and loses its parent, as a daemon does.
_JOB = """uname -sr; echo "$0 $BASH_VERSION"
($(command -v setsid) sleep 60 & echo "child $! started"); sleep 60"""


def doctor(client: Client, args: Arguments) -> int:
    found = {"client": f"Brood {__version__}, Python {platform.python_version()}, {sys.executable}"}
    problems = {}
    local = {} if client.endpoint.url else {"machine": _machine, "state folder": _state_folder}
    for name, check in {**local, "engine": _engine, "test job": _job}.items():
        try:
            for fact, value in check(client):
                found[fact] = value
        except (Failure, Refused, OSError, subprocess.TimeoutExpired) as error:
            problems[name] = str(error)
            if name == "engine" and name not in found:
                break
    if args.json:
        console.print_json({"found": found, "problems": problems})
    else:
        print_record(found)
        lines = [f"Problem with the {name}: {text}" for name, text in problems.items()]
        console.print_line("\n".join(["", *(lines or ["No problems found."])]))
    return int(bool(problems))


def _machine(client: Client) -> Findings:
    done = subprocess.run([*ENGINE_COMMAND, "--check"], capture_output=True, timeout=_TIMEOUT)
    for line in done.stdout.decode(errors="replace").splitlines():
        name, _, value = line.partition(": ")
        yield name, value
    if done.returncode:
        raise Failure(reason_from(done.stderr))


def _state_folder(client: Client) -> Findings:
    folder = home = client.endpoint.home
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    disk = shutil.disk_usage(folder)
    yield "state folder", f"{home}, {format_size(disk.free)} free"
    if disk.free < min(_LEAST_FREE, disk.total // 20):
        raise Failure("its disk is too full for output to be stored; free some space")


def _engine(client: Client) -> Findings:
    info = client.call("engine.info")
    where = f"pid {info['pid']}, at {client.endpoint.address}"
    yield "engine", f"Brood {info['version']}, {where}, {info['live']} live workers"
    if info["version"] != __version__:
        raise Failure(f"it is not version {__version__}; install that, then run: brood restart")


def _job(client: Client) -> Findings:
    scope = {"session": client.call("session.open", key=new_key(), cwd="/")["session"]}
    try:
        worker = client.call("spawn", key=new_key(), body=_JOB, deadline=60, **scope)["id"]
        client.call("wait_for", id=worker, pattern="started", timeout=_TIMEOUT, **scope)
        kernel, shell, child = client.call("read", id=worker, **scope)["data"].splitlines()[:3]
        yield "kernel", kernel
        yield "shell", shell.strip()
        client.call("cancel", key=new_key(), id=worker, wait=True, **scope)
        pid = int(child.split()[1])
        alive = f"! kill -0 {pid} 2>/dev/null || echo alive"
        left = client.call("run", key=new_key(), body=alive, timeout=_TIMEOUT, **scope)
        if left["stdout"]["data"]:
            raise Failure(
                f"process {pid} outlived a cancel, so work can be left running here; "
                "run the engine on another kernel or sandbox"
            )
        yield "test job", "it ran, and a cancel ended all its processes"
    except Refused as refusal:
        raise Failure(f"{refusal}; engine.log in the state folder may say more") from None
    finally:
        client.call("session.close", key=new_key(), **scope)
