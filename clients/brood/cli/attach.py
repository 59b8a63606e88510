"""`attach`: connects this terminal to a worker's."""

import contextlib
import os
import signal
import termios
import tty
from binascii import a2b_base64
from queue import SimpleQueue
from threading import Event
from typing import Self

from brood._core.output import OutputReader
from brood.cli import console
from brood.cli.arguments import Arguments
from brood.cli.client import Client, Refused
from brood.cli.control import send
from brood.cli.failure import Failure
from brood.cli.results import copy, describe_end
from brood.cli.threads import in_threads

_LEAVE = b"\x1d"  # Ctrl-]
_INTERRUPT = b"\x03"  # Ctrl-C
_SCROLLBACK = 16 << 10
_FLUSH_TIMEOUT = 1
"""Seconds for which leaving waits for a worker to take what was typed before."""


class _Detached(Exception):
    pass


def attach(client: Client, args: Arguments) -> None:
    worker = args.id
    row = client.ask("worker", id=worker)
    if not row.get("pty"):
        raise Failure(
            f"attach: worker {worker} has no terminal; spawn it with --pty, "
            f"or follow it with: brood logs -f {worker}"
        )
    if not os.isatty(console.STDIN):
        raise Failure(f"attach: stdin is not a terminal; send input with: brood write {worker}")
    reader = OutputReader(client.transport, worker, "stdout", _recent(client, worker))
    console.tell(f"attached to worker {worker}; Ctrl-] leaves it running")
    try:
        with Keyboard(client, worker, _LEAVE) as keyboard:
            background = (keyboard.listen, keyboard.send)
            in_threads(lambda: copy(reader, "stdout"), background=background)
    except _Detached:
        ending = f"worker {worker} runs on; come back with: brood attach {worker}"
    else:
        ending = describe_end(client.ask("worker", id=worker))
    finally:
        console.reset_terminal()
        if size := row.get("terminal"):
            with contextlib.suppress(Refused, OSError):  # it has ended, or the engine is away
                client.call_once("resize", id=worker, **size)
        console.write(console.STDOUT, b"\r\n")
    console.tell(ending)


def _recent(client: Client, worker: int) -> int:
    """Where to begin, so that the prompt is on screen: at a line's start, not inside a code."""
    chunk = client.ask("read", id=worker, offset=-_SCROLLBACK, encoding="base64")
    data = a2b_base64(chunk["data"])
    start: int = chunk["next"] - len(data)
    return start and start + data.find(b"\n") + 1


class Keyboard:
    """While entered the terminal is raw, and its keys and size go to the worker.

    `listen` and `send` each need a thread, so that the key that leaves is heard even while the
    worker takes no input or the engine is away.
    """

    def __init__(self, client: Client, worker: int, leave: bytes | None = None) -> None:
        self._client, self._worker, self._leave = client, worker, leave
        self._pending: SimpleQueue[bytes | Event | None] = SimpleQueue()
        """Keys; None for a change of size; an event to set once all before it is sent."""

    def __enter__(self) -> Self:
        self._modes = termios.tcgetattr(console.STDIN)
        tty.setraw(console.STDIN, termios.TCSANOW)
        signal.signal(signal.SIGWINCH, lambda *_: self._pending.put(None))
        self._pending.put(None)
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(termios.error):  # it has hung up
            termios.tcsetattr(console.STDIN, termios.TCSADRAIN, self._modes)

    def listen(self) -> None:
        while keys := console.read():
            if self._leave and self._leave in keys:
                self._pending.put(keys.partition(self._leave)[0])
                self._pending.put(sent := Event())
                sent.wait(_FLUSH_TIMEOUT)
                raise _Detached
            self._pending.put(keys)

    def send(self) -> None:
        while True:
            item = self._pending.get()
            with contextlib.suppress(Refused):  # it has ended, or a crash left a write in doubt
                if item is None:
                    rows, cols = console.terminal_size(console.STDIN)
                    self._client.change("resize", id=self._worker, rows=rows, cols=cols)
                elif isinstance(item, Event):
                    item.set()
                elif item:
                    self._type(item)

    def _type(self, keys: bytes) -> None:
        try:
            send(self._client, self._worker, keys)
        except Refused:
            # Between two attempts there is no terminal to take Ctrl-C, so it interrupts us.
            row = self._client.ask("worker", id=self._worker)
            if _INTERRUPT in keys and row["state"]["kind"] == "queued":
                os.kill(os.getpid(), signal.SIGINT)
