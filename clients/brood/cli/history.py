"""`history`: settled workers as rows, or as a summary."""

import heapq
from collections import Counter
from collections.abc import Iterator

from brood._core.history import HistoryReader
from brood._core.refusal import Json
from brood._core.transport import run_sync
from brood.cli import console
from brood.cli.arguments import Arguments
from brood.cli.client import Client
from brood.cli.listings import has_failed, history_line, list_rows, ran_for
from brood.cli.table import print_record, print_rows
from brood.status import reason_of
from brood_common.text import format_duration

_ROWS = 100
_SLOWEST = 5


def history(client: Client, args: Arguments) -> None:
    filters = {name: getattr(args, name) for name in ("since", "until", "text", "meta", "before")}
    filters["failed"] = args.failed or None
    filters["session"] = None if args.all_sessions else client.session
    limit = _ROWS if args.limit is None else args.limit or None
    if args.summary:
        _show_summary(args, _summarize(_rows(client, filters, None), limit))
        return
    rows = list(_rows(client, filters, limit and limit + 1))
    list_rows(args, "settled workers", rows[:limit], history_line)
    if args.limit is None and len(rows) > _ROWS:
        console.tell(f"these are the newest {_ROWS}; for all, add: --limit 0")
    if not rows and filters["session"] and any(_rows(client, {**filters, "session": None}, 1)):
        console.tell(f"none in session {client.session}, but there are in others; add -A")


def _rows(client: Client, filters: Json, limit: int | None) -> Iterator[Json]:
    reader = HistoryReader(client.core, filters, limit)
    while page := run_sync(reader.page()):
        yield from page


def _summarize(rows: Iterator[Json], most_listed: int | None) -> Json:
    """A par is counted as its bodies, and a service only if it failed by itself."""
    outcomes: Counter[str] = Counter()
    totals: Json = dict.fromkeys(("retries", "retried", "ran", "waited"), 0)
    slowest: list[tuple[float, int, Json]] = []
    listed: dict[str, list[Json]] = {"flaky": [], "failed": []}
    for row in rows:
        reason, retries = reason_of(row["state"]["outcome"]), max(row.get("attempts", 0) - 1, 0)
        was_stopped = reason in ("cancelled", "stopped")
        if "progress" in row or (row.get("service") and was_stopped):
            continue
        outcomes["failed" if reason in ("status", "signal", "exception", "exited") else reason] += 1
        totals["retries"] += retries
        totals["retried"] += bool(retries)
        totals["ran"] += ran_for(row)
        totals["waited"] += row["waited"]
        if not row.get("service"):
            add = heapq.heappush if len(slowest) < _SLOWEST else heapq.heappushpop
            add(slowest, (ran_for(row), row["id"], row))
        if not was_stopped and (has_failed(row) or retries):
            some = listed["failed" if has_failed(row) else "flaky"]
            some += [row] if most_listed is None or len(some) < most_listed else []
    return {
        "workers": outcomes.total(),
        "outcomes": dict(outcomes.most_common()),
        **totals,
        "slowest": [row for _, _, row in sorted(slowest, reverse=True)],
        **listed,
    }


def _show_summary(args: Arguments, summary: Json) -> None:
    if args.json:
        console.print_json(summary)
        return
    outcomes = (f"{count} {name.replace('_', ' ')}" for name, count in summary["outcomes"].items())
    retries, retried = summary["retries"], summary["retried"]
    print_record(
        {
            "workers": summary["workers"],
            "outcomes": ", ".join(outcomes) or None,
            "retries": f"{retries}, by {retried} of the workers" if retries else 0,
            "ran": format_duration(summary["ran"]),
            "waited": format_duration(summary["waited"]),
        }
    )
    headings = {"slowest": "Slowest", "flaky": "Succeeded after a retry", "failed": "Failed"}
    for name, heading in headings.items():
        if rows := summary[name]:
            is_cut = name != "slowest" and len(rows) == (
                _ROWS if args.limit is None else args.limit
            )
            console.print_line(f"\n{heading}{f' (the newest {len(rows)})' if is_cut else ''}:")
            print_rows([history_line(row) for row in rows])
