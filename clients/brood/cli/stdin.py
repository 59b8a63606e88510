"""The input of `run --stdin`, for a worker that may be queued or retried."""

import contextlib
import select
import time
from collections.abc import Iterator
from tempfile import TemporaryFile

from brood.cli import console
from brood.cli.client import Client, Refused
from brood.cli.control import send
from brood.cli.failure import Failure

_POLL = 0.1


def wait_for_start(client: Client, worker: int) -> None:
    while (row := client.ask("worker", id=worker))["state"]["kind"] == "queued":
        if row.get("attempts"):
            return
        time.sleep(_POLL)


def feed(client: Client, worker: int, is_retried: bool) -> None:
    """Pass on our stdin once the worker has started. Each attempt gets it from its beginning."""
    with contextlib.suppress(Refused):  # it stopped reading, as `head` does, or it has ended
        wait_for_start(client, worker)
        if is_retried:
            _feed_attempts(client, worker)
            return
        while data := console.read():
            _send(client, worker, data)
        _send(client, worker, b"")


def _feed_attempts(client: Client, worker: int) -> None:
    fed, has_more = 0, True

    def latest() -> int:
        return max((row["id"] for row in client.ask("attempts", id=worker)), default=0)

    def pieces() -> Iterator[bytes]:
        """What earlier attempts were given, then the rest, unless another attempt starts first."""
        nonlocal has_more
        copy.seek(0)
        yield from iter(lambda: copy.read(1 << 16), b"")
        while has_more:
            if select.select([console.STDIN], [], [], _POLL)[0]:
                if has_more := bool(data := console.read()):
                    copy.write(data)
                    yield data
            elif latest() != fed:
                return
        yield b""

    with TemporaryFile() as copy:
        while True:
            if (attempt := latest()) == fed:
                time.sleep(_POLL)
                continue
            fed = attempt
            with contextlib.suppress(Refused):
                for data in pieces():
                    _send(client, attempt, data)


def _send(client: Client, worker: int, data: bytes) -> None:
    """No data ends the input. Raises Refused if the worker takes no more."""
    try:
        send(client, worker, data, close=not data)
    except Refused:
        send(client, worker, b"", close=not data)
        if data:  # it still reads, so a crash of the engine left that write in doubt
            raise Failure(
                f"run: the engine went down while worker {worker} was given input, so some may be "
                "missing, and the worker was cancelled; run it again, or have it read a file"
            ) from None
