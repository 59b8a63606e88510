"""How workers are put to a model: the status first, and the next call only if it is not obvious."""

from collections.abc import Sequence

from brood_common.text import format_duration, printable
from brood_protocol.data import Done, Ok, Outcome, Process, Queued, Stopping, WorkerRow
from brood_protocol.endings import describe


def clip(text: str, room: int) -> str:
    """At most `room` bytes of `text`, with a mark if it was cut."""
    data = text.encode(errors="replace")
    return data.decode() if len(data) <= room else data[: room - 3].decode(errors="ignore") + "…"


def fitting(lines: list[str], room: int) -> list[str]:
    """The first lines that fit in `room` bytes, and at least one."""
    for count, line in enumerate(lines):
        room -= len(line.encode()) + 1
        if room < 0 and count:
            return lines[:count]
    return lines


def failed(row: WorkerRow) -> bool:
    return isinstance(row.state, Done) and not isinstance(row.state.outcome, Ok)


def status(row: WorkerRow, titled: bool = True, ports: Sequence[int] = ()) -> str:
    """Such as `worker 7 (building) failed with status 2 after 3m 12s.`"""
    where = f" on {name_ports(ports)}" if ports else ""
    if isinstance(row.state, Done):
        text = ending(row.id, row.title, row.state.outcome, row.elapsed) + "."
        text += f" It left running{where}: {name_processes(row.left)}." if row.left else ""
    else:
        state = "stopping" if isinstance(row.state, Stopping) else f"running{where}"
        if isinstance(row.state, Queued):
            state = f"queued in pool {row.pool}" if row.state.waiting == "pool" else "queued"
        text = f"worker {row.id} ({_title(row.title)}) is {state}{_time(', {} in', row.elapsed)}."
    return text if titled else text.replace(f" ({_title(row.title)})", "", 1)


def ending(worker: int, title: str, outcome: Outcome, elapsed: float) -> str:
    ended = clip(describe(worker, _title(title), outcome), 400)
    return (
        ended + (" with status 0" if isinstance(outcome, Ok) else "") + _time(" after {}", elapsed)
    )


def notice(worker: int, title: str, outcome: Outcome, elapsed: float) -> str:
    ended = ending(worker, title, outcome, elapsed)
    return f"Notice: {ended}; await(ids=[{worker}]) shows its output."


def interrupted(row: WorkerRow) -> str:
    return f"Notice: an interrupted `run` started worker {row.id} ({_title(row.title)})."


def name_ports(ports: Sequence[int]) -> str:
    return ("ports " if ports[1:] else "port ") + clip(", ".join(map(str, ports)), 80)


def name_processes(processes: list[Process]) -> str:
    named = [f"{quoted(p.command, 60)} (pid {p.pid})" for p in processes[:3]]
    return ", ".join(named) + (f" and {len(processes) - 3} more" if processes[3:] else "")


def quoted(text: str, room: int = 80) -> str:
    return f"`{clip(printable(text), room)}`"


def _title(title: str) -> str:
    return clip(printable(title), 100)


def _time(form: str, seconds: float) -> str:
    return form.format(format_duration(seconds)) if seconds >= 1 else ""
