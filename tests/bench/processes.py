"""Starting the benchmark's processes, weighing them, and making sure that none is left."""

import asyncio
import base64
import contextlib
import ctypes
import mmap
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from rig import kill_descendants

from timing import expect, medians, timed

ENV = {"PATH": "/usr/bin:/bin"} | {f"SETTING_{n}": f"/home/user/{n}" * 3 for n in range(49)}
"""Fifty variables, as a developer's shell has."""
CALLER = {
    "cwd": "/",
    "environ": base64.b64encode("\0".join(map("=".join, ENV.items())).encode()).decode(),
}
"""The `caller` of a raw call from such a shell."""
TRUE = ("/bin/true",)
SHELL_TRUE = (shutil.which("bash"), "-c", *TRUE)
SLEEP = ("sleep", "600")
PYTHON_PASS = (sys.executable, "-c", "pass")
MIB = 1 << 20
CPUS = len(os.sched_getaffinity(0))

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans():
    """From now on, whatever a daemon leaves behind stays a descendant of this process."""
    expect(ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), 0)


@contextlib.contextmanager
def scratch():
    """A temporary folder."""
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        yield Path(folder)


@contextlib.contextmanager
def leaving_nothing():
    """Kills and reaps every descendant at the end, so these blocks do not nest."""
    try:
        yield
    finally:
        kill_descendants()


async def exit_of(process):
    """Wait for a Popen. The event loop's own subprocesses would add a fork to each figure."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    descriptor = os.pidfd_open(process.pid)
    loop.add_reader(descriptor, ended.set)
    try:
        await ended.wait()
    finally:
        loop.remove_reader(descriptor)
        os.close(descriptor)
    return process.wait()


async def command(*argv, env=ENV, stdin=subprocess.DEVNULL, check=True):
    """Run a program; give its status and its output, stderr included."""
    with open(os.memfd_create("output"), "rb") as output:  # a daemon may hold a pipe open
        process = subprocess.Popen(argv, env=env, stdin=stdin, stdout=output, stderr=output)
        status = await exit_of(process)
        size = os.fstat(output.fileno()).st_size
        # Mapped if large, so that no contender pays for a second copy in the benchmark's memory.
        printed = (
            mmap.mmap(output.fileno(), size) if size >= MIB else os.pread(output.fileno(), size, 0)
        )
    if check and status:
        raise RuntimeError(f"{argv} ended with status {status}: {printed[-500:]!r}")
    return status, printed


async def spawn_cost(argv=TRUE):
    """The least that a process costs: the seconds of a `posix_spawn` and a `waitpid`."""

    async def bare():
        os.waitpid(os.posix_spawn(argv[0], argv, ENV), 0)

    return (await medians({"bare": timed(bare)}, 200))["bare"]


async def python_cost():
    return (await medians({"pass": timed(command, *PYTHON_PASS)}, 15))["pass"]


def warm_memory(size):
    """Use and free this much. A virtual machine's first touch of a page can be very slow."""
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE):
        pass


def resident(pid, field="VmRSS"):
    """In bytes. `VmHWM` is the peak."""
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


def proportional(processes):
    """Their memory in bytes, with shared pages counted once (PSS)."""
    return sum(process.memory_full_info().pss for process in processes)


def cpu_seconds(processes):
    """By each one's CPU clock, since /proc counts only whole ticks."""
    return sum(time.clock_gettime(~process.pid << 3 | 2) for process in processes)


async def cpu_share(processes, seconds):
    """The share of one core that they use over `seconds`."""
    before = cpu_seconds(processes)
    await asyncio.sleep(seconds)
    return (cpu_seconds(processes) - before) / seconds


def describe_machine():
    models = [line for line in Path("/proc/cpuinfo").read_text().split("\n") if "name" in line]
    model = models[0].partition(": ")[2] if models else os.uname().machine
    return (
        f"{CPUS} cores ({model}), {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"Linux {os.uname().release}, Python {sys.version.split()[0]}"
    )
