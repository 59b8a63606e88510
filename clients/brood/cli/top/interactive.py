"""`top` on a terminal: the keys, the selection and the refreshing."""

import re
import select
import signal
import termios
import time
import tty

from brood._core.refusal import Json
from brood.cli import console
from brood.cli.arguments import Arguments
from brood.cli.client import Client, Refused, explain, user_name
from brood.cli.table import Styled, format_line
from brood.cli.top.frame import Overview
from brood.cli.top.output import OutputView
from brood.cli.top.tree import Entry, LastLines, flatten, snapshot
from brood.cli.usage import Meter

_REFRESH = 0.5
_OTHER_LINES = 3  # the summary, the headings and the keys
_ORDERS = {"tree": "", "CPU": "cpu_percent", "memory": "memory"}
_KEY = re.compile(rb"\x1b[\[O][\d;]*.|.", re.DOTALL)
_LINES = {b"k": -1, b"[A": -1, b"j": 1, b"[B": 1}
_PAGES = {b"[5~": -1, b"[6~": 1, b" ": 1}
_ENDS = {b"g": -1, b"[H": -1, b"[1~": -1, b"G": 1, b"[F": 1, b"[4~": 1}
_FAR = 1 << 30
_TAKE_SCREEN = b"\x1b[?1049h\x1b[?25l\x1b[?7l"  # the alternate one, with no cursor or wrapping
_GIVE_SCREEN_BACK = b"\x1b[?7h\x1b[?25h\x1b[?1049l"


def watch(client: Client, args: Arguments, meter: Meter) -> None:
    screen, modes = _Screen(client, args, meter), termios.tcgetattr(console.STDIN)

    def take_terminal(*_: object) -> None:
        tty.setcbreak(console.STDIN, termios.TCSANOW)
        console.write(console.STDOUT, _TAKE_SCREEN)

    def give_terminal_back() -> None:
        console.write(console.STDOUT, _GIVE_SCREEN_BACK)
        termios.tcsetattr(console.STDIN, termios.TCSADRAIN, modes)

    def suspend(*_: object) -> None:
        give_terminal_back()
        signal.raise_signal(signal.SIGSTOP)
        take_terminal()

    signal.signal(signal.SIGTSTP, suspend)
    try:
        take_terminal()
        screen.run()
    finally:
        give_terminal_back()


class _Screen:
    def __init__(self, client: Client, args: Arguments, meter: Meter) -> None:
        self._client, self._session, self._meter = client, args.session, meter
        self._claimed: bool = args.all
        self._last_lines = LastLines(client)
        self._orders = list(_ORDERS)
        self._entries: list[Entry] = []
        self._selected = self._first = 0
        """Both are places in `_entries`."""
        self._output: OutputView | None = None
        self._to_cancel: Json | None = None
        """The worker about which the user is being asked."""
        self._message = ""
        self._due = 0.0
        """When to refresh next."""

    def run(self) -> None:
        while True:
            if time.monotonic() >= self._due:
                self._refresh()
            self._draw()
            wait = min(max(self._due - time.monotonic(), 0), _REFRESH)
            if select.select([console.STDIN], [], [], wait)[0]:
                if not (typed := console.read()):
                    return
                for key in _KEY.findall(typed):
                    if not self._press(key if len(key) == 1 else b"[" + key[2:]):
                        return

    def _refresh(self) -> None:
        began = time.monotonic()
        if self._output:
            self._output.refresh()
        else:
            self._list()
        self._due = time.monotonic() + max(_REFRESH, 2 * (time.monotonic() - began))

    def _list(self) -> None:
        selected = self._selected_row()
        entries = flatten(snapshot(self._client, self._session, self._claimed))
        stats = self._meter.sample()
        self._overview = Overview(entries, stats)
        if field := _ORDERS[self._orders[0]]:
            entries = [Entry("worker", row) for row in self._overview.workers]
            entries.sort(key=lambda entry: -(stats.get(entry.row["id"], {}).get(field) or 0))
        self._entries = entries
        if selected:
            places = (n for n, entry in enumerate(entries) if entry.row.get("id") == selected["id"])
            self._selected = next(places, self._selected)
        self._move(0)

    def _selected_row(self) -> Json | None:
        entries = self._entries[self._selected : self._selected + 1]
        return next((entry.row for entry in entries if entry.kind == "worker"), None)

    def _move(self, steps: int) -> None:
        """Only a worker can be selected, so go on to the nearest one."""
        count = len(self._entries)
        wanted = max(min(self._selected + steps, count - 1), 0)
        up, down = range(min(wanted, count - 1), -1, -1), range(wanted, count)
        for places in (up, down) if steps < 0 else (down, up):
            for place in places:
                if self._entries[place].kind == "worker":
                    self._selected = place
                    return
        self._selected = wanted

    def _press(self, key: bytes) -> bool:
        """False to leave."""
        asked, self._to_cancel, self._message = self._to_cancel, None, ""
        page = max(console.terminal_size(console.STDOUT)[0] - _OTHER_LINES, 1)
        steps = _LINES.get(key, 0) + _PAGES.get(key, 0) * page + _ENDS.get(key, 0) * _FAR
        if asked:
            if key == b"y":
                self._cancel(asked)
        elif steps:
            (self._output.scroll if self._output else self._move)(steps)
        elif key == b"x":
            self._to_cancel = self._output.row if self._output else self._selected_row()
        elif self._output:
            if key == b"\t":
                self._output.switch()
            elif key in (b"q", b"\x1b", b"\n"):
                self._output, self._due = None, 0
        elif key == b"\n" and (row := self._selected_row()):
            self._output = OutputView(self._client, row)
        elif key == b"a":
            self._claimed, self._due = not self._claimed, 0
        elif key == b"s":
            self._orders.append(self._orders.pop(0))
            self._entries, self._selected, self._due = [], 0, 0
        else:
            return key != b"q"
        return True

    def _cancel(self, row: Json) -> None:
        by = f"{user_name()} in brood top"
        try:
            self._client.change("cancel", id=row["id"], session=None, by=by, wait=False)
        except Refused as refusal:
            self._message = explain(refusal)
        self._due = 0

    def _draw(self) -> None:
        height, width = console.terminal_size(console.STDOUT)
        if self._output:
            lines = self._output.lines(height - 1, width)
            keys = "q back   ↑↓ PgUp PgDn scroll   Tab other stream   x cancel"
        else:
            lines, place = self._table(max(height - _OTHER_LINES, 1), width)
            keys = f"{place}q leave   ↑↓ select   Enter output   x cancel   "
            keys += f"s sort by {self._orders[1]}   a claimed"
        footer = Styled(self._message, "red") if self._message else Styled(keys, "dim")
        if row := self._to_cancel:
            footer = Styled(f"Press y to cancel worker {row['id']}: {row['title']}", "yellow")
        lines = [*(lines + [""] * height)[: height - 1], format_line([footer], width)]
        text = "".join(f"\x1b[{number}H\x1b[K{line}" for number, line in enumerate(lines, 1))
        console.write(console.STDOUT, text.encode(errors="backslashreplace"))

    def _table(self, room: int, width: int) -> tuple[list[str], str]:
        count, selected = len(self._entries), self._selected
        first = max(min(self._first, selected - room // 4, count - room), selected - room + 1, 0)
        self._first, shown = first, self._entries[first : first + room]
        last_lines = self._last_lines.of([entry.row for entry in shown if entry.kind == "worker"])
        lines = self._overview.lines(shown, last_lines, width)
        if self._selected_row():
            line = selected - first + _OTHER_LINES - 1
            lines[line] = "\x1b[7m" + lines[line].replace("\x1b[0m", "\x1b[0;7m") + "\x1b[0m"
        return lines, f"{first + 1}-{first + room} of {count}   " if count > room else ""
