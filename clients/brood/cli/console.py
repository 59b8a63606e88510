"""This process's own streams. Nothing is buffered, so bytes and messages keep their order."""

import os

from brood.cli.codec import encode
from brood_common.text import printable

STDIN, STDOUT, STDERR = 0, 1, 2
STREAMS = {"stdout": STDOUT, "stderr": STDERR}


def write(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # Node, for one, leaves the pipes that it shares non-blocking
            import select

            select.select([], [descriptor], [])


def read() -> bytes:
    """What stdin has next; nothing at its end."""
    while True:
        try:
            return os.read(STDIN, 1 << 16)
        except BlockingIOError:
            import select

            select.select([STDIN], [], [])


def print_line(text: object) -> None:
    write(STDOUT, f"{text}\n".encode(errors="backslashreplace"))


def print_json(value: object) -> None:
    write(STDOUT, encode(value) + b"\n")


def tell(message: str) -> None:
    """One line from Brood itself. If stderr is gone, the exit status must still be the true one."""
    try:
        write(STDERR, f"brood: {printable(message)}\n".encode())
    except OSError:
        return


def in_colour(descriptor: int) -> bool:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return not plain and os.isatty(descriptor)


def terminal_size(*descriptors: int) -> tuple[int, int]:
    """Rows and columns of the first of these that is a terminal of a known size."""
    for descriptor in filter(os.isatty, descriptors):
        columns, rows = os.get_terminal_size(descriptor)
        if rows and columns:
            return rows, columns
    return 24, 80
