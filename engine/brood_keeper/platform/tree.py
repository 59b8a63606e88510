"""Finding, naming, weighing and signalling the processes under a subreaper."""

from __future__ import annotations

import os

_PAGE = os.sysconf("SC_PAGE_SIZE")
_LONGEST_COMMAND = 512


class Member:
    """A process, as /proc showed it a moment ago."""

    __slots__ = ("group", "parent", "pid", "rss", "session", "started", "zombie")

    def __init__(self, pid: int, stat: bytes) -> None:
        fields = stat.rpartition(b")")[2].split()
        self.pid = pid
        self.parent, self.group, self.session = int(fields[1]), int(fields[2]), int(fields[3])
        # The first thread can be a zombie while others run.
        self.zombie = fields[0] == b"Z" and fields[17] == b"1"
        self.started = int(fields[19])
        self.rss = int(fields[21]) * _PAGE


def read_proc(pid: int, name: str) -> bytes:
    """A file under /proc/pid; empty if the process is gone or is not ours to look at."""
    try:
        descriptor = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
        try:
            data = b""
            while more := os.read(descriptor, 8192):
                data += more
            return data
        finally:
            os.close(descriptor)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def member(pid: int) -> Member | None:
    stat = read_proc(pid, "stat")
    return Member(pid, stat) if stat else None


def children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return []
    return [int(c) for t in threads for c in read_proc(pid, f"task/{t}/children").split()]


def descendants(root: int, tops: list[int] | None = None) -> list[Member]:
    """The live processes under `root`, or under those of its children in `tops`; parents first."""
    found = []
    ours = {root}
    queue = children(root) if tops is None else [*tops]
    for pid in queue:
        process = member(pid)
        # A pid may have gone to a stranger since its parent listed it.
        if process and process.parent in ours and pid not in ours:
            ours.add(pid)
            queue += children(pid)
            if not process.zombie:
                found.append(process)
    return found


def signal_groups(groups: set[int], *numbers: int) -> None:
    """Signal process groups, which unlike pids cannot be outrun by a fork.

    A command starts in a session of its own, so each group under it holds only its processes.
    """
    for group in groups:
        try:
            for number in numbers:
                os.killpg(group, number)
        except (ProcessLookupError, PermissionError):
            pass


def describe(members: list[Member]) -> list[tuple[int, str]]:
    described = []
    for process in members:
        line = read_proc(process.pid, "cmdline") or read_proc(process.pid, "comm")
        words = line[:_LONGEST_COMMAND].replace(b"\0", b" ").strip()
        described.append((process.pid, words.decode(errors="replace")))
    return described


def proportional_memory(members: list[Member]) -> int:
    """Resident bytes, with each shared page divided among its users."""
    total = 0
    for process in members:
        _, found, rest = read_proc(process.pid, "smaps_rollup").partition(b"\nPss:")
        total += int(rest.split(None, 1)[0]) * 1024 if found else 0
    return total
