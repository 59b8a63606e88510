"""`ports`, and the columns in which `workers --stats` and `top` show what workers use."""

from __future__ import annotations

import os
import time

from brood._core.refusal import Json
from brood.cli import console
from brood.cli.arguments import Arguments
from brood.cli.client import Client
from brood.cli.table import print_rows
from brood_common.text import format_size

_SHORTEST_INTERVAL = 0.25  # the kernel counts CPU time in steps of 10 ms
_UNKNOWN = "?"


class Meter:
    """Takes `stats`, and adds `cpu_percent`: the share of one CPU used since the sample before."""

    def __init__(self, client: Client, session: str | None) -> None:
        self._client, self._session = client, session
        self._last, self._taken = self._take(), time.monotonic()

    def sample(self) -> dict[int, Json]:
        """By id. It first waits, if the sample before is too recent to give a rate."""
        if self._last:
            time.sleep(max(self._taken + _SHORTEST_INTERVAL - time.monotonic(), 0))
        found, now = self._take(), time.monotonic()
        for worker, stats in found.items():
            before, stats["cpu_percent"] = self._last.get(worker, {}).get("cpu"), None
            if before is not None and stats["cpu"] is not None:
                stats["cpu_percent"] = round(
                    100 * max(stats["cpu"] - before, 0) / (now - self._taken)
                )
        self._last, self._taken = found, now
        return found

    def _take(self) -> dict[int, Json]:
        return {stats["id"]: stats for stats in self._client.call("stats", session=self._session)}


def add_stats(rows: list[Json], sample: dict[int, Json]) -> None:
    for row in rows:
        row["stats"] = sample.get(row["id"])


def columns(stats: Json | None) -> Json:
    """Of a sample, or with None of a worker that does not run."""
    if stats is None:
        return dict.fromkeys(("cpu", "memory", "procs", "ports"))
    cpu, memory, count, ports = (stats[n] for n in ("cpu_percent", "memory", "processes", "ports"))
    return {
        "cpu": _UNKNOWN if cpu is None else f"{cpu}%",
        "memory": _UNKNOWN if memory is None else format_size(memory),
        "procs": _UNKNOWN if count is None else count,
        "ports": _UNKNOWN if ports is None else ",".join(map(str, ports)) or None,
    }


def ports(client: Client, args: Arguments) -> int:
    """The status is 1 if a port was named, and no worker is known to listen on it."""
    session = args.session or "*"
    measured = client.call("stats", session=session)
    if unknown := [str(stats["id"]) for stats in measured if stats["ports"] is None]:
        console.tell(f"ports: those of worker {', '.join(unknown)} could not be measured")
    held = {(port, stats["id"]) for stats in measured for port in stats["ports"] or ()}
    held = {(port, worker) for port, worker in held if args.port in (None, port)}
    found = _innermost(client, session, held) if held else []
    if args.json:
        console.print_json([{"port": port, "worker": row} for port, row in found])
    elif found:
        print_rows([_port_line(port, row) for port, row in found])
    elif args.port is not None:
        console.tell(f"no worker listens on port {args.port}")
    elif os.isatty(console.STDOUT):
        console.tell("no worker listens on a port")
    return int(args.port is not None and not found)


def _innermost(client: Client, session: str, held: set[tuple[int, int]]) -> list[tuple[int, Json]]:
    """An owner's ports include its children's, so keep only the lowest holder of each."""
    listed = client.call("workers", session=session) + client.call("gathers", session=session)
    rows, inherited = {row["id"]: row for row in listed}, set()
    held = {(port, worker) for port, worker in held if not rows.get(worker, {}).get("attempt")}
    for port, worker in held:
        while worker := worker in rows and rows[worker]["owner"].get("id"):
            inherited.add((port, worker))
    return [(port, rows[worker]) for port, worker in sorted(held - inherited) if worker in rows]


def _port_line(port: int, row: Json) -> Json:
    return {
        "port": port,
        "id": row["id"],
        "session": row["session"],
        "node": row.get("node"),
        "notes": "left running" if row.get("left") else None,
        "title": row["title"],
    }
