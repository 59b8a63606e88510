"""The workers that wait for nothing but room, in the order in which they get it."""

import heapq
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from brood_engine.core.worker import Worker


class Lane(NamedTuple):
    """Workers in one lane compete for the same room, so only the first of them need be tried."""

    session: int
    pool: str | None
    lender: int | None
    is_par: bool


_Entry = tuple[int, int, Worker]
"""Negated priority, id and worker. The first two order a lane's heap."""


class Queue:
    def __init__(self) -> None:
        self._lanes: dict[Lane, list[_Entry]] = {}
        self._members: dict[int, _Entry] = {}
        self._last_turn: dict[int, int] = {}
        self._turns = itertools.count()

    def __bool__(self) -> bool:
        return bool(self._lanes)

    def add(self, worker: Worker, lane: Lane) -> None:
        if worker.id not in self._members:
            entry = self._members[worker.id] = -worker.schedule.priority, worker.id, worker
            heapq.heappush(self._lanes.setdefault(lane, []), entry)

    def remove(self, worker: Worker) -> None:
        """The worker's entry stays in the heap, and is dropped when it reaches the top."""
        self._members.pop(worker.id, None)

    def take_turn(self, session: int) -> None:
        self._last_turn[session] = next(self._turns)

    def forget_session(self, session: int) -> None:
        self._last_turn.pop(session, None)

    def heads(self) -> Iterator[tuple[Worker, Lane]]:
        """The first of each lane: by priority, then the session whose turn it is, then age."""
        heads = []
        for lane, heap in list(self._lanes.items()):
            while heap and self._members.get(heap[0][1]) is not heap[0]:
                heapq.heappop(heap)
            if heap:
                rank, number, worker = heap[0]
                heads.append((rank, self._last_turn.get(lane.session, -1), number, worker, lane))
            else:
                del self._lanes[lane]
        return (head[3:] for head in sorted(heads))
