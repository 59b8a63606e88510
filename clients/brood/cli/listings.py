"""`workers`, `worker`, `gathers` and `session list`: rows as people read them."""

from __future__ import annotations

import os
import time

from brood._core.output import name_processes
from brood._core.refusal import Json
from brood.cli import console
from brood.cli.arguments import Arguments
from brood.cli.client import Client
from brood.cli.codec import encode
from brood.cli.table import Styled, print_record, print_rows
from brood.status import details_of
from brood_common.text import format_duration, format_size

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


_UNSETTLED = {"queued": "dim", "running": "cyan", "stopping": "yellow"}


def workers(client: Client, args: Arguments) -> None:
    _list(args, "workers", client.ask("workers", all=args.all or None), _worker_line)


def gathers(client: Client, args: Arguments) -> None:
    def line(row: Json) -> Json:
        return {"id": row["id"], "owner": _owner(row), "title": row["title"]}

    _list(args, "open gathers", client.ask("gathers"), line)


def sessions(client: Client, args: Arguments) -> None:
    _list(args, "open sessions", client.call("sessions"), _session_line)


def worker(client: Client, args: Arguments) -> None:
    row = client.ask("worker", id=args.id)
    if args.json:
        console.print_json(row)
        return
    outcome, usage = row["state"].get("outcome", {}), row.get("usage")
    retention = row.get("retention_left")
    print_record(
        {
            **_worker_line(row),
            "command": row["command"],
            "session": row["session"],
            "started": local_time(row["started"]),
            "error": details_of(outcome).get("message"),
            "cpu": usage and format_duration(usage["cpu"]),
            "memory": usage and format_size(usage["max_rss"]),
            "kept for": None if retention is None else format_duration(retention),
            "left": name_processes(row.get("left")) or None,
            "meta": encode(row["meta"]).decode() if "meta" in row else None,
        }
    )


def state_of(state: Json) -> Styled:
    """A row's state, or an outcome, in a word or two."""
    outcome = state.get("outcome", state)
    kind = outcome["kind"]
    if kind in _UNSETTLED:
        return Styled(kind, _UNSETTLED[kind])
    if kind == "ok":
        return Styled("partial" if outcome.get("partial") else "ok", "green")
    if kind != "err":
        return Styled(f"exited {outcome['status']}" if kind == "exited" else kind, "red")
    error = outcome["error"]
    words = {
        "status": f"failed {error['status']}",
        "signal": f"killed {error.get('signal')}",
        "spawn": "not started",
        "exception": f"raised {error.get('type')}",
    }.get(error["reason"], error["reason"].replace("_", " "))
    return Styled(words, "yellow" if error["reason"] == "cancelled" else "red")


def notes_on(row: Json) -> str:
    notes = [flag for flag in ("claimed", "discarded", "pty") if row.get(flag)]
    if progress := row.get("progress"):
        notes.append(f"{progress['done']}/{progress['total']}")
    if row.get("left"):
        notes.append(f"{len(row['left'])} left")
    return ", ".join(notes)


def local_time(instant: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(instant))


def _list(args: Arguments, what: str, rows: list[Json], line: Callable[[Json], Json]) -> None:
    if args.json:
        console.print_json(rows)
    elif rows:
        print_rows([line(row) for row in rows])
    elif os.isatty(console.STDOUT):
        console.tell(f"no {what}")


def _worker_line(row: Json) -> Json:
    return {
        "id": row["id"],
        "state": state_of(row["state"]),
        "elapsed": format_duration(row["elapsed"]),
        "pid": row.get("pid"),
        "owner": _owner(row),
        "node": row.get("node"),
        "notes": notes_on(row) or None,
        "title": row["title"],
        "command": None if row["command"] == row["title"] else Styled(row["command"], "dim"),
    }


def _session_line(row: Json) -> Json:
    policy = row["policy"]
    return {
        "session": row["session"],
        "state": Styled("closing", "yellow") if row["closing"] else Styled("open", "green"),
        "live": row["live"],
        "cap": policy["cap"],
        "grace": format_duration(policy["grace"]),
        "retention": format_duration(policy["retention"]),
        "titles": policy["titles"],
        "tether": row.get("tether"),
        "opened": local_time(row["opened"]),
    }


def _owner(row: Json) -> str:
    return " ".join(map(str, row["owner"].values()))
