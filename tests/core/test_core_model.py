"""Random histories of the core, checked against what an onlooker can know.

The machine plays the engine's part: it commits each transition to a real journal, and stands in
for the keepers and the callers. For a long run, set MODEL_EXAMPLES.
"""

import os
import tempfile
from collections import Counter
from dataclasses import dataclass, field

import msgspec
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from msgspec import structs

from brood_engine.core import births, ownership, sessions, transitions, waits
from brood_engine.core.model import Limits, Now, is_failure
from brood_engine.core.registry import Changes, Registry
from brood_engine.journal.journal import Journal
from brood_protocol.bodies import FirstOfBody, ParBody
from brood_protocol.data import Err, Exited, Ok, Outcome, Panic, Process, Stopped
from brood_protocol.errors import CapReached, Claimed, Expired, OwnerClosed, Refusal
from brood_protocol.events import BornEvent, ClosedEvent, DoneEvent, ReapedEvent
from brood_protocol.params import GatherOpen, Spawn

LIMITS = Limits(max_workers=12, max_depth=5)
RETENTION = 10.0
LEFT = [Process(1, "daemon")]

picks = st.integers(0, 11)
several = st.lists(picks, min_size=1, max_size=3)
names = st.sampled_from("aaab")
seldom = st.sampled_from([False, False, False, True])
deadlines = st.sampled_from([None, None, None, 0.0, 3.0, 8.0])
endings = st.sampled_from(["ok", "ok", "ok", "status", "status", "exited", "panic"])


def fans(inner):
    jobs = st.integers(0, 2)
    return st.builds(ParBody, st.lists(inner, max_size=4), jobs, st.booleans()) | st.builds(
        FirstOfBody, st.lists(inner, min_size=1, max_size=3)
    )


command = st.just("command")
bodies = st.booleans().flatmap(lambda fan: fans(command | fans(command)) if fan else command)


@dataclass(eq=False)
class Seen:
    """What is known of a worker or a gather without looking inside the core."""

    id: int
    kind: str
    serial: int
    owner: "Seen | None"
    index: int | None
    children: "list[Seen]" = field(default_factory=list, repr=False)
    announces: bool = False
    processes: str | None = None  # "body", "left" or "stuck"
    signalled: bool = False
    in_trap: bool = False
    ending: Outcome | None = None
    stopped_early: bool = False
    outcome: Outcome | None = None
    settled: float = 0.0
    joined: bool = False
    taken: bool = False
    observed: bool = False
    discarded: bool = False
    asked_to_stop: bool = False
    named: bool = False
    reported: bool = False

    def tree(self):
        yield self
        for child in self.children:
            yield from child.tree()

    @property
    def announced(self):
        return self.kind != "gather" and (self.owner is None or self.owner.announces)

    @property
    def seated(self):
        return self.kind != "gather" and (self.outcome is None or self.processes is not None)

    @property
    def heard(self):
        """Someone was told of its ending: directly, or in the result of an owner."""
        if self.observed or self.reported:
            return True
        lost_a_race = self.named and self.owner.kind == "first_of" and not self.joined
        return self.named and (
            (lost_a_race and isinstance(self.owner.outcome, Ok)) or self.owner.heard
        )


class Core(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.journal = Journal(self.folder.name)
        self.registry = Registry(self, LIMITS, cpus=2)
        self.seen = {}
        self.serials = {}
        self.pending = []
        self.joins = []
        self.events = Counter()
        self.last_seq = 0
        self.is_sound = True

    # The core's host.

    def load(self, node):
        return self.journal.past_node(node)

    def check_room(self):
        pass

    def join(self, owner, child):
        assert child.outcome and not owner.outcome
        self.joins.append(child.id)

    def tail(self, node):
        return ""

    # The engine's part.

    def commit(self):
        self.is_sound = False
        registry = self.registry
        ownership.advance_all(registry)
        changes, registry.changes = registry.changes, Changes()
        for node in changes.starts:
            node.keeper = "keeper" if node.busy else None
        self.journal.commit(changes, registry)
        self.note_processes(changes)
        for _, child in changes.children:
            self.seen[child.id].named = True
        for number in self.joins:
            self.take(self.seen[number], joined=True)
        self.joins.clear()
        for node in changes.settled:
            self.note_settlement(self.seen[node.id], node)
        for event in changes.events:
            self.note_event(event)
        self.is_sound = True

    def note_processes(self, changes):
        for node in changes.born:
            assert node.id > max(self.seen, default=0)
            owner = self.seen.get(node.owner)
            seen = self.seen[node.id] = Seen(node.id, node.kind, node.serial, owner, node.index)
            if owner:
                assert owner.outcome is None
                owner.children.append(seen)
                seen.in_trap = owner.signalled or owner.in_trap
        for node in changes.starts:
            if node.busy:
                assert self.seen[node.id].processes is self.seen[node.id].ending is None
                self.seen[node.id].processes = "body"
        for node in changes.stops:
            seen = self.seen[node.id]
            assert not seen.signalled
            seen.signalled, seen.stopped_early = True, seen.ending is None

    def note_settlement(self, seen, node):
        assert seen.outcome is None, "it settled twice"
        seen.outcome, seen.settled = node.outcome, self.registry.now.steady
        assert seen.processes != "body"
        for below in list(seen.tree())[1:]:
            assert below.outcome, "an owner settled before its child"
            assert below.processes in (None, "stuck"), "an owner outlived by a process"
        if is_failure(seen.ending) and not seen.stopped_early:
            assert seen.outcome == seen.ending
        if seen.stopped_early and isinstance(seen.outcome, Ok):
            assert seen.outcome.partial and seen.asked_to_stop
        if isinstance(seen.outcome, Ok) and not seen.outcome.partial:
            self.check_success(seen)

    def check_success(self, seen):
        joined = [child for child in seen.children if child.joined]
        assert not any(is_failure(child.outcome) for child in joined)
        if seen.kind == "first_of":
            assert any(isinstance(child.outcome, Ok) for child in seen.children)
        elif seen.kind == "par":
            assert [child.index for child in seen.children] == list(range(len(seen.children)))
            assert all(isinstance(child.outcome, Ok) for child in seen.children)
            assert seen.outcome.value in (None, [child.outcome.value for child in seen.children])
        else:
            for child in seen.children:
                assert child.taken or child.discarded or child.kind == "gather"

    def note_event(self, event):
        assert event.seq > self.last_seq
        self.last_seq = event.seq
        if isinstance(event, ClosedEvent):
            self.check_report(self.serials.pop(event.session), event.unobserved)
            return
        seen = self.seen[event.id]
        self.events[type(event), event.id] += 1
        assert seen.announced and self.events[type(event), event.id] == 1
        if isinstance(event, DoneEvent):
            assert is_failure(event.outcome) == is_failure(seen.outcome)
            assert event.outcome == seen.outcome or isinstance(seen.outcome, Ok)
        if isinstance(event, ReapedEvent):
            assert not seen.taken and self.registry.now.steady >= seen.settled + RETENTION

    def check_report(self, serial, unobserved):
        for row in unobserved:
            seen = self.seen[row.id]
            assert is_failure(seen.outcome) and not seen.reported, f"reported twice: {seen}"
            assert not seen.observed, f"reported though observed: {seen}"
            seen.reported = True
            if seen.joined:  # it stands for the gather whose close nobody heard
                seen.owner.reported = True
        for seen in self.seen.values():
            if seen.serial == serial:
                assert seen.outcome and seen.processes in (None, "stuck")
                seen.processes = None
                if self.is_news(seen):
                    assert seen.heard, f"a silent failure: {seen}"

    def is_news(self, seen):
        """It failed, and not merely because whoever owned it ended."""
        outcome = seen.outcome
        if seen.kind == "gather" or not is_failure(outcome):
            return False
        if isinstance(outcome, Stopped):
            return outcome.cause != "session_closed"
        return not (isinstance(outcome, Err) and outcome.error.reason == "cancelled")

    def take(self, seen, joined=False):
        assert not seen.taken, f"the result of {seen.id} was claimed twice"
        seen.taken, seen.joined, seen.observed = True, joined, seen.observed or not joined

    def give_up(self, seen):
        seen.taken = seen.observed = True

    def choose(self, pick, wanted=lambda seen: True):
        """One of the nodes that fit, the newest being the likeliest."""
        fitting = [seen for seen in self.seen.values() if wanted(seen)]
        return fitting[-1 - pick % len(fitting)] if fitting else None

    def workers(self, picks):
        def is_worker(seen):
            return seen.kind != "gather" and not (seen.taken and any(picks))

        chosen = dict.fromkeys(self.choose(pick, is_worker) for pick in picks)
        return [self.registry.find_worker(seen.id) for seen in chosen if seen]

    def begin(self, wait, answered):
        def answer(value):
            self.pending.remove(wait)
            if isinstance(value, Refusal):
                assert isinstance(value, Claimed | Expired)
                current = [self.registry.find(node.id) for node in wait.nodes]
                assert any(node.claimed or node.expired for node in current)
            else:
                answered(value)

        self.pending.append(wait)
        wait.prepare()
        wait.begin(answer)
        self.commit()

    def open_roll(self, name, cap=8):
        is_new = name not in self.registry.rolls
        roll = sessions.open_session(self.registry, name)
        if is_new:
            session = roll.session
            session.policy = structs.replace(session.policy, cap=cap, retention=RETENTION)
            self.serials[name] = session.serial
            self.commit()
        return roll

    def bear(self, name, pick, birth):
        """The new node; None if it was refused, which must change nothing."""
        above = None
        if pick is not None:
            above = self.choose(pick, lambda seen: seen.outcome is None or pick == 11)
        owner = above and self.registry.find(above.id)
        roll = self.registry.roll_of(owner) if owner else self.open_roll(name)
        if roll is None:
            return None
        is_over = roll.session.closing if above is None else above.ending or above.outcome
        try:
            node = birth(roll, owner)
        except (CapReached, OwnerClosed) as refusal:
            assert not self.registry.changes
            if isinstance(refusal, OwnerClosed) and above and above.kind == "process":
                assert is_over, "a birth was refused while its owner's body ran"
            return None
        assert not is_over
        self.commit()
        return self.seen[node.id]

    def check_stopped(self, seen):
        for below in seen.tree():
            assert below.signalled or below.in_trap or not below.processes

    # What callers do.

    @initialize(cap=st.sampled_from([2, 4, 8, 16]))
    def open_first_session(self, cap):
        self.open_roll("a", cap)

    @rule(name=names, owner=st.none() | picks, body=bodies, discard=seldom, deadline=deadlines)
    def spawn(self, name, owner, body, discard, deadline):
        params = Spawn(body=body, discard=discard, deadline=deadline)
        seen = self.bear(name, owner, lambda *at: births.spawn(self.registry, *at, params, None))
        if seen:
            seen.observed = seen.discarded = discard

    @rule(owner=st.none() | picks, children=st.lists(bodies, min_size=1, max_size=3))
    def spawn_a_family(self, owner, children):
        self.spawn("a", owner, "command", False, None)
        parent = max(self.seen, default=0)
        for body in children:
            younger = sum(s.outcome is None and s.id > parent for s in self.seen.values())
            self.spawn("a", younger, body, False, None)

    @rule(name=names, owner=st.none() | picks, announce=st.booleans(), deadline=deadlines)
    def open_gather(self, name, owner, announce, deadline):
        params = GatherOpen(announce=announce, deadline=deadline)
        seen = self.bear(
            name, owner, lambda *at: births.open_gather(self.registry, *at, params, None)
        )
        if seen:
            seen.announces = announce

    @rule(picks=several, keep=seldom)
    def wait(self, picks, keep):
        def answered(nodes):
            for node in nodes:
                assert node.outcome and not self.seen[node.id].taken
                self.seen[node.id].observed = True
                if not keep:
                    self.take(self.seen[node.id])

        self.begin(waits.Await(self.registry, self.workers(picks), keep, None), answered)

    @rule(picks=several, only_look=seldom)
    def race(self, picks, only_look):
        def looked(index):
            assert nodes[index].outcome and not self.seen[nodes[index].id].taken

        def won(runners):
            for node in runners:
                self.take(self.seen[node.id])

        if (nodes := self.workers(picks)) and only_look:
            self.begin(waits.FirstSettled(self.registry, nodes), looked)
        elif nodes:
            self.begin(waits.Race(self.registry, nodes, None), won)

    @precondition(lambda self: self.pending)
    @rule(pick=picks, by_deadline=st.booleans())
    def stop_waiting(self, pick, by_deadline):
        wait = self.pending[pick % len(self.pending)]
        if by_deadline and isinstance(wait, waits.Race):
            wait.time_out()
            assert wait not in self.pending
        else:
            wait.withdraw()
            self.pending.remove(wait)
            assert not self.registry.changes
        self.commit()

    @rule(pick=picks, keep=st.booleans())
    def cancel(self, pick, keep):
        for node in self.workers([pick]):
            seen = self.seen[node.id]
            seen.asked_to_stop |= keep
            transitions.cancel(self.registry, node, keep)
            if not keep:
                self.give_up(seen)
            self.commit()
            self.check_stopped(seen)

    @rule(pick=picks)
    def discard(self, pick):
        for node in self.workers([pick]):
            transitions.discard(self.registry, node)
            self.seen[node.id].observed = self.seen[node.id].discarded = True
            self.commit()

    @rule(pick=picks, how=st.sampled_from(["join", "join", "halt", "tether"]))
    def close_gather(self, pick, how):
        if not (seen := self.choose(pick, lambda seen: seen.kind == "gather" and not seen.taken)):
            return
        node = self.registry.find(seen.id)
        seen.ending = seen.ending or Ok()
        if how == "join":
            self.begin(waits.CloseGather(self.registry, node, None), lambda _: self.take(seen))
        elif how == "halt":
            transitions.cancel(self.registry, node)
            self.give_up(seen)
            self.commit()
            self.check_stopped(seen)
        elif seen.outcome is None:
            transitions.abandon(self.registry, node)
            seen.taken = node.claimed
            self.commit()
            self.check_stopped(seen)

    @precondition(lambda self: len(self.seen) > 5)
    @rule(name=names, patiently=st.booleans())
    def close_session(self, name, patiently):
        if roll := self.registry.rolls.get(name):
            self.begin(waits.CloseSession(self.registry, roll, patiently), lambda report: None)

    # What happens to them.

    @rule(pick=picks, how=endings, leaves=seldom)
    def end_body(self, pick, how, leaves):
        if not (seen := self.choose(pick, lambda seen: seen.processes == "body")):
            return
        node = self.tell_ending(seen, how)
        stuck = leaves and seen.signalled
        seen.processes = "stuck" if stuck else "left" if leaves else None
        transitions.end_processes(self.registry, node, LEFT if leaves else None, stuck)
        self.commit()

    @rule(chosen=st.lists(st.tuples(picks, endings), min_size=2, max_size=5))
    def end_several_bodies(self, chosen):
        for pick, how in chosen:
            self.end_body(pick, how, leaves=False)

    @rule(pick=picks)
    def fail_while_processes_linger(self, pick):
        if seen := self.choose(pick, lambda seen: seen.processes == "body"):
            self.tell_ending(seen, "status")
            self.commit()

    def tell_ending(self, seen, how):
        node = self.registry.nodes[seen.id]
        ending = {
            "ok": Ok(seen.id),
            "status": transitions.failure(node, "status", 3, "failed"),
            "exited": Exited(4),
            "panic": Panic("lost"),
        }[how]
        seen.ending = seen.ending or ending
        transitions.end_body(self.registry, node, ending)
        return node

    @rule(pick=picks)
    def end_left_processes(self, pick):
        if seen := self.choose(pick, lambda seen: seen.processes in ("left", "stuck")):
            seen.processes = None
            transitions.end_processes(self.registry, self.registry.nodes[seen.id], None, False)
            self.commit()

    @rule(seconds=st.sampled_from([1.0, 4.0, RETENTION]))
    def pass_time(self, seconds):
        now = self.registry.now.steady + seconds
        self.registry.now = Now(now, now)
        ownership.pass_time(self.registry)
        self.commit()
        for node in self.registry.nodes.values():
            seen = self.seen[node.id]
            assert node.outcome or node.deadline is None or node.deadline > now
            if seen.outcome and seen.owner is None and seen.settled + RETENTION <= now:
                assert node.claimed or node.expired

    @rule(stopping=seldom)
    def restart(self, stopping):
        while self.pending:
            self.pending.pop().withdraw()
        if stopping:
            for roll in self.registry.rolls.values():
                sessions.stop_all(self.registry, roll, "engine_stopped")
            self.commit()
        before, self.registry = self.registry, Registry(self, LIMITS, cpus=2)
        self.journal.restore(self.registry)
        self.registry.now = before.now
        assert snapshot(self.registry) == snapshot(before)

    # What always holds.

    @invariant()
    def the_caps_hold(self):
        seated = [seen for seen in self.seen.values() if seen.seated]
        assert self.registry.seats == {seen.id for seen in seated}
        assert len(seated) <= LIMITS.max_workers
        for roll in self.registry.rolls.values():
            own = {seen.id for seen in seated if seen.serial == roll.session.serial}
            assert set(roll.seats) == own and len(own) <= roll.session.policy.cap

    @invariant()
    def each_announced_worker_has_one_notice(self):
        for seen in self.seen.values():
            assert self.events[BornEvent, seen.id] == seen.announced
            assert self.events[DoneEvent, seen.id] == bool(seen.announced and seen.outcome)

    @invariant()
    def nothing_waits_in_vain(self):
        for wait in self.pending:
            waited = [self.seen[node.id] for node in wait.nodes]
            if isinstance(wait, waits.Await):
                assert not all(s.outcome for s in waited) and not any(s.taken for s in waited)
            elif waited:
                assert any(s.outcome is None and not s.taken for s in waited)
        for seen in self.seen.values():
            if seen.outcome is None and (seen.kind != "gather" or seen.ending):
                assert any(
                    below.processes in ("body", "left") or (below.kind == "gather")
                    for below in seen.tree()
                    if below.processes or (below.outcome is None and not below.ending)
                ), f"{seen.id} has nothing to wait for"

    def teardown(self):
        try:
            if self.is_sound:
                self.close_everything()
        finally:
            self.journal.close()
            self.folder.cleanup()

    def close_everything(self):
        registry = self.registry
        for name in list(registry.rolls):
            self.close_session(name, patiently=False)
        while seen := self.choose(0, lambda seen: seen.processes and seen.signalled):
            seen.processes = None
            transitions.end_processes(registry, self.tell_ending(seen, "status"), None, False)
            self.commit()
        self.each_announced_worker_has_one_notice()
        assert not (self.pending or self.serials or registry.waiters)
        restored = Registry(self, LIMITS, cpus=2)
        self.journal.restore(restored)
        for books in (registry, restored):
            assert not (books.nodes or books.rolls or books.families)
            assert not (books.seats or books.gathers or books.next_timer())


def snapshot(registry):
    timer = registry.next_timer()
    families = {
        owner: (list(family.children), family.bodies, family.values)
        for owner, family in registry.families.items()
        if family.children or registry.nodes[owner].fan
    }
    rolls = {
        name: (roll.session, list(roll.nodes), list(roll.seats))
        for name, roll in registry.rolls.items()
    }
    counters = registry.last_id, registry.last_seq, registry.last_serial
    books = registry.nodes, families, rolls, sorted(registry.seats), sorted(registry.gathers)
    return msgspec.json.decode(msgspec.json.encode([books, counters, timer and timer[0]]))


TestCore = Core.TestCase
TestCore.settings = settings(
    max_examples=int(os.environ.get("MODEL_EXAMPLES", 200)),
    stateful_step_count=60,
    phases=[Phase.generate],  # shrinking a history takes longer than a test may
)
