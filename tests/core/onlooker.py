"""What can be known of the core from its commits alone, and what each commit must satisfy."""

import json
from collections import Counter
from dataclasses import dataclass, field

from brood_engine.core.model import Schedule, is_failure
from brood_engine.core.worker import Waiting
from brood_protocol.data import Err, Ok, Outcome, Stopped
from brood_protocol.events import ClosedEvent, DoneEvent, ReapedEvent

RETENTION = 10.0


@dataclass(eq=False)
class Seen:
    """A worker or a gather."""

    id: int
    kind: str
    serial: int
    owner: "Seen | None" = field(repr=False)
    index: int | None
    schedule: Schedule
    is_service: bool
    children: "list[Seen]" = field(default_factory=list, repr=False)
    announces: bool = False
    started: bool = False
    ready: bool = False
    processes: str | None = None  # "body", "left" or "stuck"
    signalled: bool = False
    in_trap: bool = False
    ending: Outcome | None = None
    stopped_early: bool = False
    outcome: Outcome | None = None
    value: object = None
    settled: float = 0.0
    joined: bool = False
    taken: bool = False
    observed: bool = False
    discarded: bool = False
    asked_to_stop: bool = False
    named: bool = False
    reported: bool = False
    reported_as_child: bool = False
    retried: bool = False

    def tree(self):
        yield self
        for child in self.children:
            yield from child.tree()

    def ancestors(self):
        return [self.owner, *self.owner.ancestors()] if self.owner else []

    @property
    def announced(self):
        return self.kind != "gather" and (self.owner is None or self.owner.announces)

    @property
    def succeeded(self):
        return isinstance(self.outcome, Ok) and not self.outcome.partial

    @property
    def heard(self):
        """Someone was told of its ending: directly, or in the result of an owner."""
        if self.observed or self.reported or self.reported_as_child:
            return True
        if self.named and self.owner.asked_to_stop:  # the canceller asked to keep that result
            return True
        lost_a_race = self.named and self.owner.kind == "first_of" and not self.joined
        was_beaten = lost_a_race and any(isinstance(s.outcome, Ok) for s in self.owner.children)
        return self.named and (was_beaten or self.retried or self.owner.heard)

    @property
    def is_news(self):
        """It failed, and not merely because whoever owned it ended."""
        outcome = self.outcome
        if self.kind == "gather" or not is_failure(outcome):
            return False
        if isinstance(outcome, Stopped):
            return outcome.cause != "session_closed"
        return not (isinstance(outcome, Err) and outcome.error.reason == "cancelled")

    def take(self, joined=False):
        assert not self.taken, f"the result of {self.id} was claimed twice"
        self.taken, self.joined, self.observed = True, joined, self.observed or not joined


class Onlooker:
    def __init__(self):
        self.seen = {}
        self.serials = {}
        self.events = Counter()
        self.last_seq = 0

    def note(self, changes, now):
        for worker in changes.born:
            self._note_birth(worker)
        for worker in changes.workers.values():
            seen = self.seen[worker.id]
            seen.ready = worker.ready
            if seen.kind == "retry":
                is_paused = isinstance(worker.state, Waiting)
                for attempt in seen.children if is_paused else seen.children[:-1]:
                    attempt.retried = True
            if worker.claim == "joined" and not seen.joined:
                seen.take(joined=True)
        for worker in changes.starts:
            if worker.has_body_processes:
                assert self.seen[worker.id].processes is self.seen[worker.id].ending is None
                self.seen[worker.id].processes = "body"
        for child in changes.named:
            self.seen[child.id].named = True
        for worker in changes.settled:
            self._hand_over_processes(self.seen[worker.id], worker)
        for worker in changes.stops:
            seen = self.seen[worker.id]
            if worker.processes:
                assert not seen.signalled
                seen.signalled, seen.stopped_early = (
                    True,
                    seen.processes == "body" and not seen.ending,
                )
        for worker in changes.settled:
            self._note_settlement(self.seen[worker.id], worker, now)
        for worker in changes.workers.values():
            seen = self.seen[worker.id]
            if worker.has_started and not seen.started and not worker.body_is_over:
                assert self.has_its_dependencies(seen), f"it started too early: {seen}"
            seen.started = worker.has_started and (seen.started or not worker.body_is_over)
        for event in changes.events:
            self._note_event(event, now)

    def has_its_dependencies(self, seen):
        after = [self.seen[number] for number in seen.schedule.after]
        return all(other.succeeded or other.ready for other in after)

    def _note_birth(self, worker):
        assert worker.id > max(self.seen, default=0)
        owner = self.seen.get(worker.owner)
        about = worker.id, worker.kind, worker.session_serial, owner, worker.index
        seen = self.seen[worker.id] = Seen(*about, worker.schedule, worker.is_service)
        if owner:
            assert owner.outcome is None
            owner.children.append(seen)
            seen.in_trap = owner.signalled or owner.in_trap

    def _hand_over_processes(self, seen, worker):
        """What the last attempt left is from then on its owner's."""
        if seen.owner and seen.owner.kind == "retry" and worker.processes is None:
            if seen.processes:
                seen.owner.processes, seen.owner.signalled = seen.processes, seen.signalled
            seen.processes = None

    def _note_settlement(self, seen, worker, now):
        assert seen.outcome is None, "it settled twice"
        seen.outcome, seen.settled = worker.outcome, now
        assert seen.processes != "body"
        for below in list(seen.tree())[1:]:
            assert below.outcome, "an owner settled before its child"
            assert below.processes in (None, "stuck"), "an owner outlived by a process"
        if is_failure(seen.ending) and not seen.stopped_early:
            assert seen.outcome == seen.ending
        if seen.stopped_early and isinstance(seen.outcome, Ok):
            assert seen.outcome.partial and any(s.asked_to_stop for s in [seen, *seen.ancestors()])
        if isinstance(seen.outcome, Err) and seen.outcome.error.reason == "dependency":
            assert not self.seen[seen.outcome.error.worker].succeeded
        if seen.kind == "retry":
            assert len(seen.children) <= seen.schedule.retries + 1
            assert not any(attempt.succeeded for attempt in seen.children[:-1])
        if seen.succeeded:
            seen.value = json.loads(worker.value.in_memory() or b"null")
            self._check_success(seen)

    def _check_success(self, seen):
        children = seen.children
        assert not any(is_failure(child.outcome) for child in children if child.joined)
        is_whole = all(child.succeeded or not isinstance(child.outcome, Ok) for child in children)
        if seen.kind == "first_of":
            assert any(isinstance(child.outcome, Ok) for child in children)
            assert not is_whole or seen.value in [child.value for child in children]
        elif seen.kind == "par":
            assert [child.index for child in children] == list(range(len(children)))
            assert all(isinstance(child.outcome, Ok) for child in children)
            assert not is_whole or seen.value == [child.value for child in children]
        elif seen.kind == "retry":
            assert children[-1].succeeded and seen.value == children[-1].value
        else:
            for child in children:
                assert child.taken or child.discarded or child.is_service or child.kind == "gather"

    def _note_event(self, event, now):
        assert event.seq > self.last_seq
        self.last_seq = event.seq
        if isinstance(event, ClosedEvent):
            self._check_report(self.serials.pop(event.session), event.unobserved)
            return
        seen = self.seen[event.id]
        self.events[type(event), event.id] += 1
        assert seen.announced
        if isinstance(event, DoneEvent):
            assert event.outcome == seen.outcome
        if isinstance(event, ReapedEvent):
            assert not seen.taken and now >= seen.settled + RETENTION

    def _check_report(self, serial, unobserved):
        for row in unobserved:
            seen = self.seen[row.id]
            assert is_failure(seen.outcome) and not seen.reported, f"reported twice: {seen}"
            assert seen.joined or seen.is_service or not seen.observed, (
                f"reported though observed: {seen}"
            )
            seen.reported = True
            if seen.joined:  # it stands for the gather whose close nobody heard
                seen.owner.reported = True
            elif seen.is_service and seen.owner:  # or for the owner that its end has stopped
                seen.owner.reported_as_child = True
        for seen in self.seen.values():
            if seen.serial == serial:
                assert seen.outcome and seen.processes in (None, "stuck")
                seen.processes = None
                assert seen.heard or not seen.is_news, f"a silent failure: {seen}"
