"""`workers`, `worker`, `gathers` and `session list`: rows as people read them."""

from __future__ import annotations

import os
import time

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
_SESSIONS_NAMED = 3


def workers(client: Client, args: Arguments) -> None:
    session = "*" if args.all_sessions else client.session
    listed = client.call("workers", session=session, all=args.all or None)
    # A worker with retries stands for its attempts, unless all rows are asked for.
    shown = listed if args.all or args.json else [row for row in listed if "attempt" not in row]
    chosen = [row for row in shown if _matches(row, args)]
    if args.stats:
        _list_with_stats(client, args, session, chosen)
    else:
        list_rows(args, "workers", chosen, lambda row: _worker_line(row, args.all_sessions))
    if not (listed or args.all_sessions or args.json or args.quiet):
        _tell_of_other_sessions(client)


def _list_with_stats(
    client: Client, args: Arguments, session: str | None, rows: list[Json]
) -> None:
    from brood.cli import usage

    def line(row: Json) -> Json:
        return _worker_line(row, args.all_sessions, **usage.columns(row.get("stats")))

    usage.add_stats(rows, usage.Meter(client, session).sample())
    list_rows(args, "workers", rows, line)


def _matches(row: Json, args: Arguments) -> bool:
    meta = row["meta"] if isinstance(row.get("meta"), dict) else {}
    return (
        args.state in (None, row["state"]["kind"])
        and args.pool in (None, row.get("pool"))
        and (not args.failed or has_failed(row))
        and (args.meta or {}).items() <= meta.items()
        and (args.text or "").casefold() in f"{row['title']}\0{row['command']}".casefold()
    )


def _tell_of_other_sessions(client: Client) -> None:
    busy = [row for row in client.call("sessions") if row["live"] or row.get("queued")]
    if names := [row["session"] for row in busy if row["session"] != (client.session or "default")]:
        more = f" and {len(names) - _SESSIONS_NAMED} more" if names[_SESSIONS_NAMED:] else ""
        where = ", ".join(names[:_SESSIONS_NAMED]) + more
        console.tell(f"other sessions have work ({where}); see: brood workers -A")


def gathers(client: Client, args: Arguments) -> None:
    def line(row: Json) -> Json:
        session = row["session"] if args.all_sessions else None
        return {"id": row["id"], "session": session, "owner": _owner(row), "title": row["title"]}

    rows = client.call("gathers", session="*" if args.all_sessions else client.session)
    list_rows(args, "open gathers", rows, line)


def sessions(client: Client, args: Arguments) -> None:
    list_rows(args, "open sessions", client.call("sessions"), _session_line)


def worker(client: Client, args: Arguments) -> None:
    from brood._core.output import name_processes

    row = client.ask("worker", id=args.id)
    if args.json:
        console.print_json(row)
        return
    outcome, used = row["state"].get("outcome", {}), row.get("usage")
    retention = row.get("retention_left")
    print_record(
        {
            **_worker_line(row, with_session=True),
            "command": row["command"],
            "after": _ids(row.get("after", [])) or None,
            "waited": _waited(row),
            "started": local_time(row["started"]),
            "error": details_of(outcome).get("message"),
            "cpu": used and format_duration(used["cpu"]),
            "memory": used and format_size(used["max_rss"]),
            "kept for": None if retention is None else format_duration(retention),
            "left": name_processes(row.get("left")) or None,
            "meta": encode(row["meta"]).decode() if "meta" in row else None,
        }
    )


def attempts(client: Client, args: Arguments) -> None:
    rows = client.ask("attempts", id=args.id)
    list_rows(args, "stored attempts", rows, lambda row: _worker_line(row, with_session=False))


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
        "dependency": "dependency failed",
        "exception": f"raised {error.get('type')}",
    }.get(error["reason"], error["reason"].replace("_", " "))
    return Styled(words, "yellow" if error["reason"] == "cancelled" else "red")


def notes_on(row: Json) -> str:
    notes = [f"waits for {awaited}"] if (awaited := waits_for(row)) else []
    if row.get("service"):
        is_starting = row["state"]["kind"] == "running" and not row.get("ready")
        notes.append("ready" if row.get("ready") else "not ready" if is_starting else "service")
    if "attempt" in row:
        notes.append(f"attempt {row['attempt']}")
    if row.get("attempts", 0) > 1:
        notes.append(f"{row['attempts']} attempts")
    notes += [f"priority {row['priority']}"] if "priority" in row else []
    notes += [flag for flag in ("claimed", "discarded", "pty") if row.get(flag)]
    if progress := row.get("progress"):
        notes.append(f"{progress['done']}/{progress['total']}")
    if row.get("left"):
        notes.append(f"{len(row['left'])} left")
    return ", ".join(notes)


def waits_for(row: Json) -> str | None:
    """What a queued worker is waiting for."""
    if (reason := row["state"].get("waiting")) == "after":
        return f"worker{'s' * (len(row['after']) > 1)} {_ids(row['after'])}"
    words = {"pool": f"pool {row.get('pool')}", "retry": "a retry", "cap": "room under the cap"}
    return reason and words.get(reason, f"the {reason}")


def has_failed(row: Json) -> bool:
    return bool(row["state"]["kind"] == "done" and row["state"]["outcome"]["kind"] != "ok")


def ran_for(row: Json) -> float:
    return float(max(row["elapsed"] - row["waited"], 0))


def local_time(instant: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(instant))


def list_rows(args: Arguments, what: str, rows: list[Json], line: Callable[[Json], Json]) -> None:
    if args.json:
        console.print_json(rows)
    elif getattr(args, "quiet", False):
        console.write(console.STDOUT, "".join(f"{row['id']}\n" for row in rows).encode())
    elif rows:
        print_rows([line(row) for row in rows])
    elif os.isatty(console.STDOUT):
        console.tell(f"no {what}")


def history_line(row: Json) -> Json:
    return {
        "id": row["id"],
        "session": row["session"],
        "state": state_of(row["state"]),
        "ended": local_time(row["settled"]),
        "ran": format_duration(ran_for(row)),
        "waited": _waited(row),
        "pool": row.get("pool"),
        "notes": notes_on({**row, "claimed": False}) or None,
        "title": row["title"],
    }


def _worker_line(row: Json, with_session: bool, **used: object) -> Json:
    return {
        "id": row["id"],
        "session": row["session"] if with_session else None,
        "state": state_of(row["state"]),
        "elapsed": format_duration(row["elapsed"]),
        **used,
        "pid": row.get("pid"),
        "owner": _owner(row),
        "node": row.get("node"),
        "pool": row.get("pool"),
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
        "queued": row.get("queued"),
        "cap": policy["cap"],
        "grace": format_duration(policy["grace"]),
        "retention": format_duration(policy["retention"]),
        "titles": policy["titles"],
        "tether": row.get("tether"),
        "opened": local_time(row["opened"]),
    }


def _waited(row: Json) -> str | None:
    return format_duration(row["waited"]) if row["waited"] >= 0.001 else None


def _ids(ids: list[int]) -> str:
    return " ".join(map(str, ids))


def _owner(row: Json) -> str:
    return " ".join(map(str, row["owner"].values()))
