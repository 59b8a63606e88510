"""How workers are put to a model: the status first, and then the call to make next."""

from brood_common.text import format_duration, printable
from brood_protocol.data import Done, Err, Ok, Outcome, Process, Queued, Stopping, WorkerRow
from brood_protocol.endings import describe
from brood_protocol.events import DoneEvent


def clip(text: str, room: int) -> str:
    """At most `room` bytes of `text`, with a mark if it was cut."""
    data = text.encode()
    return text if len(data) <= room else data[: room - 3].decode(errors="ignore") + "…"


def failed(row: WorkerRow) -> bool:
    return isinstance(row.state, Done) and not isinstance(row.state.outcome, Ok)


def status(row: WorkerRow) -> str:
    """Such as `worker 7 (building) failed with status 2 after 3m 12s.`"""
    if isinstance(row.state, Done):
        ended = _ending(row.id, row.title, row.state.outcome, row.elapsed)
        if not row.left:
            return f"{ended}."
        return (
            f"{ended}. It left running: {_processes(row.left)}; cancel(ids=[{row.id}]) stops that."
        )
    state = {Stopping: "stopping", Queued: "queued"}.get(type(row.state), "running")
    return f"worker {row.id} ({_title(row.title)}) is {state}, {format_duration(row.elapsed)} in."


def goes_on(row: WorkerRow) -> str:
    typing = f", and send(id={row.id}, …) types into it" if row.pty else ""
    return f"It goes on in the background; await(ids=[{row.id}]) waits for its end{typing}."


def lingering(worker: int, processes: list[Process]) -> str:
    return (
        "The command itself has exited; only a background process holds its output open: "
        f"{_processes(processes)}. Leave it running, or stop it with cancel(ids=[{worker}])."
    )


def notice(event: DoneEvent) -> str:
    ended = _ending(event.id, event.title, event.outcome, event.elapsed)
    return f"Notice: {ended}; await(ids=[{event.id}]) shows its output."


def interrupted(row: WorkerRow) -> str:
    return (
        f"Notice: an interrupted `run` started worker {row.id} ({_title(row.title)}), which goes "
        f"on; await(ids=[{row.id}]) or cancel it."
    )


def _ending(worker: int, title: str, outcome: Outcome, elapsed: float) -> str:
    ended = clip(describe(worker, _title(title), outcome), 400)
    if isinstance(outcome, Err) and outcome.error.reason == "spawn":
        return ended
    how = " with status 0" if isinstance(outcome, Ok) else ""
    return f"{ended}{how} after {format_duration(elapsed)}"


def _title(title: str) -> str:
    return clip(printable(title), 100)


def _processes(processes: list[Process]) -> str:
    named = [f"`{clip(printable(p.command), 60)}` (pid {p.pid})" for p in processes[:3]]
    return ", ".join(named) + (f" and {len(processes) - 3} more" if processes[3:] else "")
