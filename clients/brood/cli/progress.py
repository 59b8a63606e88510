"""A progress bar under a par's output.

The output must pass byte for byte, which rich's live display does not allow.
"""

import os
import time
from _thread import allocate_lock

from brood.cli import console
from brood.cli.client import Client, Refused
from brood_common.text import format_duration

_REFRESH = 0.1
_ERASE = b"\r\x1b[K"
_LONGEST_BAR = 40


class ProgressBar:
    def __init__(self) -> None:
        self._lock = allocate_lock()
        self._terminals = set(filter(os.isatty, console.STREAMS.values()))
        self._shown = self._mid_line = self._closed = False

    def follow(self, client: Client, worker: int) -> None:
        while not self._closed:
            try:
                row = client.ask("worker", id=worker)
            except Refused:
                return  # the wait for its result will say why
            with self._lock:
                if "progress" in row and not (self._mid_line or self._closed):
                    line = _line(**row["progress"], elapsed=row["elapsed"])
                    console.write(console.STDERR, f"\r{line}\x1b[K".encode())
                    self._shown = True
            time.sleep(_REFRESH)

    def write(self, descriptor: int, data: bytes) -> None:
        if descriptor not in self._terminals:
            console.write_output(descriptor, data)
            return
        with self._lock:
            self._erase()
            console.write_output(descriptor, data)
            self._mid_line = not data.endswith(b"\n")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._erase()

    def _erase(self) -> None:
        if self._shown:
            self._shown = False
            console.write(console.STDERR, _ERASE)


def _line(done: int, failed: int, total: int, elapsed: float) -> str:
    figures = f" {done}/{total}" + (f", {failed} failed" if failed else "")
    if done and elapsed:
        rate = done / elapsed
        pace = f"{rate:.1f}/s" if rate >= 1 else f"{rate * 60:.1f}/min"
        figures += f"  {pace}  {format_duration((total - done) / rate)} left"
    room = console.terminal_size(console.STDERR)[1] - 1  # a full line would wrap
    length = min(_LONGEST_BAR, room // 3)
    filled = length * done // max(total, 1)
    ahead, behind = "━" * filled, "─" * (length - filled)
    if console.in_colour(console.STDERR):
        ahead, behind = f"\x1b[{31 if failed else 32}m{ahead}", f"\x1b[0;2m{behind}\x1b[0m"
    return ahead + behind + figures[: room - length]
