"""Finding, naming, measuring and signalling the processes under a subreaper."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_PAGE = os.sysconf("SC_PAGE_SIZE")
_TICKS = os.sysconf("SC_CLK_TCK")
_LONGEST_COMMAND = 512
_HIDDEN = b"(hidden by /proc)"

LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")
"""If the kernel does not, finding a process's children takes a look at every process."""


class Member:
    """A process, as it was a moment ago.

    With `hidepid`, /proc hides one that is setuid or undumpable. Its `stat` is then empty, and
    only its group and session are known.
    """

    __slots__ = ("_stat", "group", "hidden", "pid", "session")

    def __init__(self, pid: int, stat: bytes) -> None:
        self.pid, self.hidden = pid, not stat
        self._stat = stat.rpartition(b")")[2].split()
        self.group = int(self._stat[2]) if stat else os.getpgid(pid)
        self.session = int(self._stat[3]) if stat else os.getsid(pid)

    @property
    def parent(self) -> int | None:
        return self._number(1)

    @property
    def started(self) -> int | None:
        """In ticks since boot. With the pid, it tells this process from any other."""
        return self._number(19)

    @property
    def rss(self) -> int | None:
        pages = self._number(21)
        return pages and pages * _PAGE

    @property
    def cpu(self) -> list[bytes] | None:
        """A value that changes as it, or a child that it has reaped, uses the CPU."""
        return None if self.hidden else self._stat[11:15]

    def cpu_seconds(self) -> tuple[float, float]:
        """Its own, and those of the children that it has reaped. It must not be `hidden`."""
        user, system, reaped_user, reaped_system = map(int, self._stat[11:15])
        return (user + system) / _TICKS, (reaped_user + reaped_system) / _TICKS

    @property
    def runnable(self) -> bool:
        """It wants a CPU, or waits for a disk."""
        return not self.hidden and self._stat[0] in (b"R", b"D")

    @property
    def zombie(self) -> bool:
        # The first thread can be a zombie while others run.
        return self._number(17) in (0, 1) and self._stat[0] in (b"Z", b"X")

    @property
    def is_thread(self) -> bool:
        """/proc answers for a thread's id too, and gVisor lists threads among children."""
        if (self._number(17) or 1) == 1:
            return False
        return b"\nTgid:\t%d\n" % self.pid not in read_proc(self.pid, "status")

    def _number(self, field: int) -> int | None:
        return None if self.hidden else int(self._stat[field])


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


def list_proc(pid: int, name: str) -> list[str]:
    """As `read_proc`, for a folder."""
    try:
        return os.listdir(f"/proc/{pid}/{name}")
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return []


def visible_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def member(pid: int) -> Member | None:
    """None if there is no such process."""
    try:
        return Member(pid, read_proc(pid, "stat"))
    except (ProcessLookupError, PermissionError):
        return None


def children(pid: int) -> list[int]:
    return child_finder()(pid)


def descendants(
    root: int,
    tops: list[int] | None = None,
    children_of: Callable[[int], list[int]] | None = None,
    zombies: bool = False,
) -> list[Member]:
    """The live processes under `root`, or under those of its children in `tops`; parents first.

    What is under a hidden process is found only once that has died.
    """
    found, ours, children_of = [], {root}, children_of or child_finder()
    queue = [(root, pid) for pid in (children_of(root) if tops is None else tops)]
    for parent, pid in queue:
        process = member(pid)
        if process is None or pid in ours or process.is_thread:
            continue
        # A pid may have gone to a stranger since its parent listed it.
        if pid in children_of(parent) if process.hidden else process.parent in ours:
            ours.add(pid)
            queue += [(pid, child) for child in children_of(pid)]
            if zombies or not process.zombie:
                found.append(process)
    return found


def child_finder() -> Callable[[int], list[int]]:
    """It may look at every process first, so walks that are made together should share one."""
    if LISTS_CHILDREN:
        return _listed_children
    by_parent: dict[int | None, list[int]] = {}
    for pid in visible_pids():
        if process := member(pid):
            by_parent.setdefault(process.parent, []).append(pid)
    return lambda pid: by_parent.get(pid, [])


def _listed_children(pid: int) -> list[int]:
    threads = list_proc(pid, "task")
    return [int(c) for t in threads for c in read_proc(pid, f"task/{t}/children").split()]


def signal_groups(groups: set[int], *numbers: int) -> None:
    """Signal process groups, which unlike pids cannot be outrun by a fork.

    A command starts in a session of its own, so each group under it holds only its processes.
    """
    for group in groups:
        try:
            for number in numbers if group > 0 else ():  # 0 would mean our own group
                os.killpg(group, number)
        except (ProcessLookupError, PermissionError):
            pass


def describe(members: list[Member]) -> list[tuple[int, str]]:
    """Each one's pid and command line, less those that have gone meanwhile."""
    described = []
    for process in members:
        line = read_proc(process.pid, "cmdline") or read_proc(process.pid, "comm")
        if line := line or (_HIDDEN if process.hidden else b""):
            words = line[:_LONGEST_COMMAND].replace(b"\0", b" ").strip()
            described.append((process.pid, words.decode(errors="replace")))
    return described


def proportional_memory(process: Member) -> int:
    """Resident bytes, with each shared page divided among its users where the kernel tells that.

    Linux before 4.14 and gVisor have no `smaps_rollup`, and an undumpable process shows neither.
    """
    maps = read_proc(process.pid, "smaps_rollup") or read_proc(process.pid, "smaps")
    if shares := maps.split(b"\nPss:")[1:]:
        return sum(int(share.split(None, 1)[0]) for share in shares) * 1024
    now = member(process.pid)  # afresh, since one that is exiting has no maps and no memory
    return (now and now.rss) or 0
