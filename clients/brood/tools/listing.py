"""The replies that list commands, one line each."""

import time

from brood.tools import wording
from brood.tools.session import EngineSession, own
from brood_protocol.data import Done, WorkerRow

_LATELY = 600  # seconds
_MOST_LATE = 3


async def listing(engine: EngineSession, rows: list[WorkerRow], room: int) -> list[str]:
    """A line for each of `rows`, and one for what else has ended lately."""
    live = [row.id for row in rows if row.left or not isinstance(row.state, Done)]
    ports = {s.id: s.ports for s in await engine.call("stats", ids=live)} if live else {}
    every = [wording.status(row, ports=ports.get(row.id) or ()) + _command(row) for row in rows]
    lines = wording.fitting(every, room - 1000)
    if len(lines) < len(every):
        lines.append(f"and {len(every) - len(lines)} more")
    return lines + await _lately(engine, {row.id for row in rows})


def _command(row: WorkerRow) -> str:
    if isinstance(row.state, Done):
        return "" if row.claimed else " Not collected."
    return f" {wording.quoted(row.command, 100)}"


async def _lately(engine: EngineSession, listed: set[int]) -> list[str]:
    """A client can drop a reply without saying so, and then this is how the model learns of it."""
    rows = own(await engine.call("history", since=time.time() - _LATELY))
    endings = [
        wording.ending(row.id, row.title, row.state.outcome, row.elapsed)
        for row in sorted(rows, key=lambda row: row.settled or 0)
        if row.id not in listed and not row.discarded and isinstance(row.state, Done)
    ]
    return [f"Ended lately: {'; '.join(endings[-_MOST_LATE:])}."] if endings else []
