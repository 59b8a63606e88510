"""Whether a worker listens on a TCP port, from /proc.

Connecting would disturb the server, and could not tell whose it is.
"""

import contextlib
import os

from brood_keeper.platform.tree import descendants

_LISTEN = b"0A"


def listens(keeper_pid: int, port: int) -> bool:
    """Whether a process under this keeper holds a socket that listens on `port`. Blocks."""
    sockets = {f"socket:[{inode}]" for inode in _listeners(keeper_pid, port)}
    return bool(sockets) and any(sockets & _open_files(p.pid) for p in descendants(keeper_pid))


def _listeners(pid: int, port: int) -> list[int]:
    inodes, suffix = [], b":%04X" % port
    for table in ("tcp", "tcp6"):
        # The keeper may have gone, and a kernel without IPv6 has no second table.
        with (
            contextlib.suppress(FileNotFoundError, ProcessLookupError),
            open(f"/proc/{pid}/net/{table}", "rb") as rows,
        ):
            for fields in (row.split() for row in rows if suffix in row):
                if fields[1].endswith(suffix) and fields[3] == _LISTEN:
                    inodes.append(int(fields[9]))
    return inodes


def _open_files(pid: int) -> set[str]:
    """Empty if the process has gone, or has become another user's."""
    targets = set()
    hidden = contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError)
    with hidden:
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with hidden:
                targets.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return targets
