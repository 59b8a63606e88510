"""Whether a worker listens on a TCP port, from /proc.

Connecting would disturb the server, and could not tell whose it is.
"""

import contextlib
import os

from brood_keeper.platform import tree

_LISTEN = b"0A"


def listens(keeper_pid: int, port: int) -> bool:
    """Whether a process under this keeper holds a socket that listens on `port`. Blocks."""
    owners = _listeners(keeper_pid, port)
    if not owners:
        return False
    held = [_open_files(process.pid) for process in tree.descendants(keeper_pid)]
    if any(files and not files.isdisjoint(owners) for files in held):
        return True
    if None not in held:
        return False
    # One of them does not show its descriptors. Take a socket of our user's for that one's, if no
    # process that does show them holds it.
    unclaimed = {socket for socket, user in owners.items() if user == os.geteuid()}
    for pid in tree.visible_pids():
        unclaimed -= _open_files(pid) or set()
    return bool(unclaimed)


def _listeners(pid: int, port: int) -> dict[str, int]:
    """The sockets, named as a descriptor's link names them, each with its user."""
    owners, suffix = {}, b":%04X" % port
    for table in ("tcp", "tcp6"):
        # The keeper may have gone, and a kernel without IPv6 has no second table.
        with (
            contextlib.suppress(FileNotFoundError, ProcessLookupError),
            open(f"/proc/{pid}/net/{table}", "rb") as rows,
        ):
            for fields in (row.split() for row in rows if suffix in row):
                if fields[1].endswith(suffix) and fields[3] == _LISTEN:
                    owners[f"socket:[{int(fields[9])}]"] = int(fields[7])
    return owners


def _open_files(pid: int) -> set[str] | None:
    """None if the process lives, and may not be looked into."""
    targets = set()
    try:
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                targets.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        process = tree.member(pid)
        return None if process and process.rss != 0 else set()  # one that is exiting has no memory
    return targets
