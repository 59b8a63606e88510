"""The TCP ports on which a worker listens, from /proc.

Connecting would disturb the server, and could not tell whose it is.
"""

import contextlib
import functools
import ipaddress
import os
import sys

from brood_keeper.platform import tree

Listener = tuple[str, int]

_LISTEN = b" 0A "


def listeners(keeper_pid: int) -> list[Listener]:
    """For each listening socket under this keeper, an address that reaches it and its port.

    Blocks.
    """
    seen, possible = ListeningSockets(keeper_pid).held_by(tree.descendants(keeper_pid))
    return seen + possible


class ListeningSockets:
    """Those in the network namespace of a process, by default this one."""

    def __init__(self, pid: int | None = None) -> None:
        self._pid = pid or os.getpid()

    @functools.cached_property
    def _sockets(self) -> dict[str, tuple[bytes, int, int]]:
        """Read only if needed: the kernel walks its whole table, even where that is empty."""
        return _listening_sockets(self._pid)

    def held_by(self, processes: list[tree.Member]) -> tuple[list[Listener], list[Listener]]:
        """Those that they are seen to hold, and those that one which hides its files may hold."""
        held = [_open_files(process.pid) for process in processes]
        sockets = {name for files in held for name in files or () if name.startswith("socket:")}
        own = {name for name in sockets if name in self._sockets}
        return self._describe(own), self._describe(self._unclaimed if None in held else set())

    def _describe(self, names: set[str]) -> list[Listener]:
        return [(_reachable(self._sockets[name][0]), self._sockets[name][1]) for name in names]

    @functools.cached_property
    def _unclaimed(self) -> set[str]:
        """Our user's sockets that no process is seen to hold."""
        unclaimed = {name for name, (_, _, user) in self._sockets.items() if user == os.geteuid()}
        for pid in tree.visible_pids() if unclaimed else ():
            unclaimed -= _open_files(pid) or set()
        return unclaimed


def _listening_sockets(pid: int) -> dict[str, tuple[bytes, int, int]]:
    """Named as a descriptor's link names them, each with its address, port and user."""
    sockets = {}
    for table in ("tcp", "tcp6"):
        # The keeper may have gone, and a kernel without IPv6 has no second table.
        with (
            contextlib.suppress(FileNotFoundError, ProcessLookupError),
            open(f"/proc/{pid}/net/{table}", "rb") as rows,
        ):
            for fields in (row.split() for row in rows if _LISTEN in row):
                address, _, port = fields[1].partition(b":")
                if fields[3] == _LISTEN.strip():
                    sockets[f"socket:[{int(fields[9])}]"] = address, int(port, 16), int(fields[7])
    return sockets


def _reachable(text: bytes) -> str:
    """/proc gives an address as 32-bit words in hex, each in the machine's byte order."""
    words = (int(text[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(text), 8))
    address = ipaddress.ip_address(b"".join(words))
    if address.is_unspecified:
        return "127.0.0.1" if address.version == 4 else "::1"
    return str(address)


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
