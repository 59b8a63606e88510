"""The lines of `top`: a summary, and a table of any part of the tree."""

from collections import Counter

from brood._core.refusal import Json
from brood.cli import usage
from brood.cli.listings import notes_on, state_of
from brood.cli.table import Styled, format_line, format_rows
from brood.cli.top.tree import Entry
from brood_common.text import format_duration

_COLUMNS = "work session state age cpu memory ports notes timeline output".split()
_CUT_FIRST = ("session", "state", "notes", "output")
_BLANK = dict.fromkeys(_COLUMNS)
_WIDE = 100  # a narrower table has no timeline and no output


class Overview:
    """What all parts of one listing share: its counts and its time axis."""

    def __init__(self, entries: list[Entry], stats: dict[int, Json]) -> None:
        self.workers = [entry.row for entry in entries if entry.kind == "worker"]
        self._stats = stats
        self._began = min((row["started"] for row in self.workers), default=0)
        ended = max((row["started"] + row["elapsed"] for row in self.workers), default=0)
        self._span = ended - self._began
        self._states = {row["id"]: state_of(row["state"]) for row in self.workers}
        counts = Counter(
            ("failed" if state.style == "red" else state.partition(" ")[0], state.style)
            for state in self._states.values()
        )
        self._summary = [
            Styled("brood", "bold"),
            *(Styled(f"{count} {word}", style) for (word, style), count in sorted(counts.items())),
            Styled(f"over {format_duration(self._span)}" if self.workers else "no workers", "dim"),
        ]

    def lines(self, shown: list[Entry], last_lines: dict[int, str], width: int) -> list[str]:
        """The summary, the headings, and one for each entry."""
        length = max(width // 10, 12) if width >= _WIDE else 0
        records = [self._record(entry, last_lines, length) for entry in shown]
        table = format_rows(records, width, "", _CUT_FIRST) if records else []
        return [format_line(self._summary, width), *table]

    def _record(self, entry: Entry, last_lines: dict[int, str], length: int) -> Json:
        row, record = entry.row, _BLANK.copy()
        if entry.kind == "session":
            record["work"] = Styled(
                f"{row['session']} {row['live']}/{row['policy']['cap']}", "bold"
            )
            record["state"] = Styled("closing", "yellow") if row["closing"] else None
            return record
        worker = row["id"]
        record["work"] = f"{entry.branches}{worker} {row['title']}"
        if entry.kind == "gather":
            record["state"] = Styled("gather", "dim")
            return record
        record["session"] = None if entry.branches else row["session"]  # unless the tree shows it
        state = record["state"] = self._states[worker]
        record["age"], record["notes"] = format_duration(row["elapsed"]), notes_on(row) or None
        if worker in self._stats:
            record.update(usage.columns(self._stats[worker]))
            del record["procs"]
        if length:
            record["timeline"] = Styled(self._bar(row, length), state.style)
        if length and (line := last_lines.get(worker)):
            record["output"] = Styled(line.expandtabs(1), "dim")
        return record

    def _bar(self, row: Json, length: int) -> str:
        """A worker's life, from the earliest start to the latest moment. Waiting is dotted."""
        scale, start = length / (self._span or 1), row["started"] - self._began
        before = min(int(start * scale), length - 1)
        whole = max(min(round((start + row["elapsed"]) * scale), length) - before, 1)
        waited = (
            whole if row["waited"] >= row["elapsed"] else min(int(row["waited"] * scale), whole)
        )
        return " " * before + "┄" * waited + "━" * (whole - waited)
