"""This process's own streams. Nothing is buffered, so bytes and messages keep their order."""

import os

from brood.cli.arguments import Arguments
from brood.cli.codec import encode
from brood_common.text import printable

STDIN, STDOUT, STDERR = 0, 1, 2
STREAMS = {"stdout": STDOUT, "stderr": STDERR}

# Undoes what a full-screen program may have set: colours, a hidden cursor, application keys, mouse
# reports, bracketed paste and the alternate screen. Saving the cursor first keeps it where it is.
_RESET = (
    b"\x1b[0m\x1b[?25h\x1b[?1l\x1b>\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l"
    b"\x1b7\x1b[?1047l\x1b[r\x1b8"
)
_SETS_MODE = b"\x1b[?"

_terminals = dict.fromkeys(filter(os.isatty, (STDOUT, STDERR)), b"")
"""The last two bytes of a worker's that went to each, since a code can span two writes."""
_modes_changed: set[int] = set()


def write_output(descriptor: int, data: bytes) -> None:
    """Write a worker's bytes, and note whether they change the modes of our terminal."""
    if descriptor in _terminals:
        seen = _terminals[descriptor] + data
        _terminals[descriptor] = seen[-2:]
        if _SETS_MODE in seen:
            _modes_changed.add(descriptor)
    write(descriptor, data)


def reset_terminal() -> None:
    while _modes_changed:
        try:
            write(_modes_changed.pop(), _RESET)
        except OSError:  # it has hung up
            return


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


def show(args: Arguments, answer: object, plain: object = None) -> None:
    """The engine's answer with --json, and otherwise `plain`, if there is anything to say."""
    if args.json:
        print_json(answer)
    elif plain is not None:
        print_line(plain)


def tell(message: str) -> None:
    """One line from Brood itself. If stderr is gone, the exit status must still be the true one."""
    reset_terminal()  # or it would go to the alternate screen, and vanish with that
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
