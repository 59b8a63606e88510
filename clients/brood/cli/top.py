"""`top`: the live tree."""

import os
import re
import select
import termios
import tty
from collections import Counter
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from brood.cli import console
from brood.cli.arguments import Arguments
from brood.cli.client import Client
from brood.cli.listings import notes_on, state_of
from brood.cli.tree import Entry, LastLines, flatten, snapshot
from brood_common.text import format_duration, printable

_REFRESH = 0.5
_OTHER_LINES = 3  # the summary, the headings and the keys
_KEYS = "q leave   ↑↓ PgUp PgDn scroll   a claimed workers"
_LINE_KEYS = {b"k": -1, b"A": -1, b"j": 1, b"B": 1}
_PAGE_KEYS = {b"5~": -1, b"6~": 1, b" ": 1}


def top(client: Client, args: Arguments) -> None:
    if args.json:
        console.print_json(snapshot(client, args.session, args.all))
        return
    screen, last_lines = Console(highlight=False), LastLines(client)
    if args.once or not (os.isatty(console.STDIN) and os.isatty(console.STDOUT)):
        if not screen.is_terminal:
            screen.width = 160
        entries = flatten(snapshot(client, args.session, args.all))
        with screen.capture() as capture:
            screen.print(_frame(entries, entries, last_lines, screen.width))
        console.print_line("\n".join(line.rstrip() for line in capture.get().splitlines()))
        return
    client.call("engine.info")  # an error is easier to read before the screen is taken
    modes = termios.tcgetattr(console.STDIN)
    try:
        tty.setcbreak(console.STDIN)
        with Live(console=screen, screen=True, auto_refresh=False) as live:
            _watch(client, args, live, last_lines)
    finally:
        termios.tcsetattr(console.STDIN, termios.TCSADRAIN, modes)


def _watch(client: Client, args: Arguments, live: Live, last_lines: LastLines) -> None:
    claimed, first = args.all, 0
    while True:
        entries = flatten(snapshot(client, args.session, claimed))
        width, height = live.console.size
        room = max(height - _OTHER_LINES, 1)
        first = max(min(first, len(entries) - room), 0)
        shown = entries[first : first + room]
        place = f"   {first + 1}-{first + room} of {len(entries)}" if len(entries) > room else ""
        keys = Text("\n" * (room - len(shown)) + _KEYS + place, "dim", no_wrap=True)
        live.update(Group(_frame(entries, shown, last_lines, width), keys), refresh=True)
        if select.select([console.STDIN], [], [], _REFRESH)[0]:
            for coded, plain in re.findall(rb"\x1b[\[O]([\d;]*.)|(.)", console.read() or b"q"):
                if (key := coded or plain) == b"q":
                    return
                claimed ^= key == b"a"
                first += _LINE_KEYS.get(key, 0) + _PAGE_KEYS.get(key, 0) * room


def _frame(entries: list[Entry], shown: list[Entry], last: LastLines, width: int) -> RenderableType:
    workers = [entry.row for entry in entries if entry.kind == "worker"]
    began = min((row["started"] for row in workers), default=0)
    span = max((row["started"] + row["elapsed"] for row in workers), default=0) - began
    lines = last.of([entry.row for entry in shown if entry.kind == "worker"])
    labels = [_label(entry) for entry in shown]
    length = max(width // 6, 8)
    table = Table(box=None, pad_edge=False, padding=(0, 1), expand=True, header_style="bold")
    longest = max((label.cell_len for label in labels), default=0)
    table.add_column("WORK", no_wrap=True, width=max(min(longest, width * 3 // 8), 4))
    table.add_column("STATE", no_wrap=True, max_width=16)
    table.add_column("AGE", no_wrap=True, justify="right")
    table.add_column("TIMELINE", no_wrap=True, width=length)
    table.add_column("OUTPUT", no_wrap=True, ratio=1)
    for entry, label in zip(shown, labels, strict=True):
        if entry.kind != "worker":
            table.add_row(label)
            continue
        row, state = entry.row, state_of(entry.row["state"])
        table.add_row(
            label,
            Text(printable(state), state.style),
            format_duration(row["elapsed"]),
            Text(_bar(row["started"] - began, row["elapsed"], span, length), state.style),
            Text(printable(lines[row["id"]].expandtabs(1)), "dim"),
        )
    return Group(_summary(workers, span), table)


def _summary(workers: list[dict[str, Any]], span: float) -> Text:
    def word(row: dict[str, Any]) -> tuple[str, str]:
        state = state_of(row["state"])
        return "failed" if state.style == "red" else printable(state), state.style

    counts = Counter(map(word, workers))
    parts = [Text(f"{count} {name}", style) for (name, style), count in sorted(counts.items())]
    parts.append(Text(f"over {format_duration(span)}" if workers else "no workers", "dim"))
    return Text("  ", no_wrap=True).join([Text("brood", "bold"), *parts])


def _label(entry: Entry) -> Text:
    row = entry.row
    if entry.kind == "session":
        used = f" {row['live']}/{row['policy']['cap']}" + (" closing" if row["closing"] else "")
        return Text.assemble((printable(row["session"]), "bold"), (used, "dim"))
    notes = "gather" if entry.kind == "gather" else notes_on(row)
    return Text.assemble(
        (entry.branches, "dim"),
        (f"{row['id']} ", "bold"),
        (notes and f"[{notes}] ", "magenta"),
        printable(row["title"]),
    )


def _bar(start: float, elapsed: float, span: float, length: int) -> str:
    """A worker's life, on an axis from the earliest start to the latest moment."""
    scale = length / span if span else 0
    before = min(int(start * scale), length - 1)
    return " " * before + "━" * max(min(round((start + elapsed) * scale), length) - before, 1)
