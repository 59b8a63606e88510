"""What the processes under a keeper use, measured from outside it."""

from typing import NamedTuple

from brood_keeper.platform import ports, tree


class Measurement(NamedTuple):
    """A field is None if it depends on something that /proc hides."""

    cpu: float | None
    """Seconds, with those of every process that the keeper has reaped, for earlier workers too."""
    memory: int | None
    processes: int
    ports: list[int] | None


def measure(keeper_pids: list[int]) -> list[Measurement | None]:
    """None for a keeper that has gone. What all the keepers have in common is read once.

    Blocks.
    """
    children_of, sockets = tree.child_finder(), ports.ListeningSockets()
    found: list[Measurement | None] = []
    for pid in keeper_pids:
        # Parents are read first, so a child that is reaped meanwhile is never counted twice.
        keeper = tree.member(pid)
        members = tree.descendants(pid, children_of=children_of, zombies=True)
        if keeper is None or keeper.zombie:
            found.append(None)
            continue
        live = [process for process in members if not process.zombie]
        cpu = memory = None
        if not any(process.hidden for process in (keeper, *members)):
            cpu = keeper.cpu_seconds()[1] + sum(sum(process.cpu_seconds()) for process in members)
            memory = sum(process.rss or 0 for process in live)
        seen, possible = sockets.held_by(live)
        listening = None if possible else sorted({port for _, port in seen})
        found.append(Measurement(cpu, memory, len(live), listening))
    return found
