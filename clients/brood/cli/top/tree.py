"""What `top` shows: sessions, gathers and workers in the order of their tree."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from brood.cli.client import Client, Refused

_LAST_BYTES = 1024


class Entry(NamedTuple):
    kind: Literal["session", "gather", "worker"]
    row: dict[str, Any]
    branches: str = ""


def snapshot(client: Client, only: str | None, claimed: bool) -> list[dict[str, Any]]:
    """Each session's row, with its `gathers` and `workers`."""
    sessions = {
        row["session"]: {**row, "gathers": [], "workers": []}
        for row in client.call("sessions")
        if only in (None, row["session"])
    }
    for method, params in (("gathers", {}), ("workers", {"all": claimed})):
        for row in client.call(method, session=only or "*", **params):
            if session := sessions.get(row["session"]):  # or else it opened just now
                session[method].append(row)
    return list(sessions.values())


def flatten(sessions: list[dict[str, Any]]) -> list[Entry]:
    entries = []
    for session in sessions:
        members = [Entry("gather", row) for row in session["gathers"]]
        members += [Entry("worker", row) for row in session["workers"]]
        listed = {member.row["id"] for member in members}
        children = defaultdict(list)
        for member in sorted(members, key=lambda member: member.row["id"]):
            owner = member.row["owner"].get("id")
            children[owner if owner in listed else None].append(member)
        entries += [Entry("session", session), *_under(children, None, "")]
    return entries


def _under(
    children: dict[int | None, list[Entry]], owner: int | None, stem: str
) -> Iterator[Entry]:
    for entry in (siblings := children.get(owner, [])):
        last = entry is siblings[-1]
        yield Entry(entry.kind, entry.row, stem + ("└─ " if last else "├─ "))
        if entry.row["id"] in children:
            yield from _under(children, entry.row["id"], stem + ("   " if last else "│  "))


class LastLines:
    """Each worker's last line of output, from whichever stream grew last."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._known: dict[int, tuple[dict[str, int], str, bool]] = {}

    def of(self, rows: list[dict[str, Any]]) -> dict[int, str]:
        self._known = {row["id"]: self._update(row) for row in rows}
        return {worker: line for worker, (_, line, _) in self._known.items()}

    def _update(self, row: dict[str, Any]) -> tuple[dict[str, int], str, bool]:
        sizes, line, final = self._known.get(row["id"], ({}, "", False))
        for stream in () if final else ("stdout", "stderr"):
            try:
                chunk = self._client.call(
                    "read", id=row["id"], stream=stream, offset=-_LAST_BYTES, encoding="clean"
                )
            except Refused:
                break  # its output has expired
            if chunk["size"] != sizes.get(stream):
                sizes[stream] = chunk["size"]
                line = chunk["data"].rstrip().rpartition("\n")[2].strip() or line
        return sizes, line, row["state"]["kind"] == "done"
