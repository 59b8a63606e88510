"""Random histories of the core, checked against what an onlooker can know.

The machine plays the engine's part: it commits each transition to a real journal, and stands in
for the keepers and the callers. Each history follows from its seed alone. For a long run, set
MODEL_HISTORIES.
"""

import contextlib
import os
import random
import tempfile

import msgspec
import pytest
from msgspec import structs

from brood_engine.core import (
    advance,
    claims,
    pools,
    sessions,
    shutdown,
    spawning,
    transitions,
    waits,
)
from brood_engine.core.commands import workers_needed
from brood_engine.core.model import Limits, Now, ProcessEnv
from brood_engine.core.registry import Changes, Registry
from brood_engine.core.streams import Stored
from brood_engine.core.worker import Waiting
from brood_engine.journal.journal import Journal
from brood_protocol.bodies import FirstOfBody, ParBody
from brood_protocol.data import Exited, Ok, Panic, Process, Stopped
from brood_protocol.errors import CapReached, Claimed, Expired, InvalidParams, OwnerClosed, Refusal
from brood_protocol.events import BornEvent, DoneEvent, ReapedEvent
from brood_protocol.params import GatherOpen, Service, Spawn
from onlooker import RETENTION, Onlooker

LIMITS = Limits(max_workers=24, max_depth=6, max_queued=12)
LEFT = [Process(1, "daemon")]
ENV = ProcessEnv(b"/", b"", 0o22)
POOLS = "pq"

STEPS = 60
RULES, INVARIANTS = [], []


def one_of(*choices):
    """A way to draw an argument, as are all the names below."""
    return lambda dice: dice.choice(choices)


def some(draw, least, most):
    return lambda dice: [draw(dice) for _ in range(dice.randint(least, most))]


def pair(first, second):
    return lambda dice: (first(dice), second(dice))


picks = one_of(0, 0, 0, 1, 1, *range(2, 12))
owners = one_of(*[None] * 12, 0, 0, *range(12))
several = some(picks, 1, 3)
names = one_of(*"aaab")
often = one_of(False, True)
seldom = one_of(False, False, False, True)
deadlines = one_of(*[None] * 6, 0.0, 3.0, 8.0)
endings = one_of("ok", "ok", "ok", "status", "status", "exited", "panic")


def options(dice):
    return {
        "pool": dice.choice([None, None, "p", "p", "q"]),
        "priority": dice.choice([0, 0, 1]),
        "after": [picks(dice) for _ in range(dice.choice([0, 0, 0, 1, 2]))],
        "retries": dice.choice([0, 0, 1, 2]),
        "time_limit": dice.choice([None, None, 2.0]),
        "service": dice.choice([None, None, None, Service()]),
    }


def bodies(dice, depth=2):
    if not depth or dice.random() < 0.6:
        return "command"
    inner = [bodies(dice, depth - 1) for _ in range(dice.randint(0, 4))]
    if inner and often(dice):
        return FirstOfBody(inner[:3])
    return ParBody(inner, dice.randint(0, 2), often(dice))


def rule(**draws):
    """The method is a step that a history can take, with arguments drawn in these ways."""

    def register(method):
        RULES.append((method, draws))
        return method

    return register


def invariant(method):
    INVARIANTS.append(method)
    return method


class Core:
    def __init__(self, resources):
        folder = resources.enter_context(tempfile.TemporaryDirectory())
        resources.enter_context(contextlib.chdir(folder))
        self.journal = Journal(folder, LIMITS)
        resources.callback(self.journal.close)
        self.registry = Registry(LIMITS, 2, Now(0.0, 0.0))
        self.onlooker = Onlooker()
        self.seen = self.onlooker.seen
        self.pending = []
        self.places = dict.fromkeys(POOLS, 2)
        """The most that each pool may run: its `jobs`, or what it ran when that was lowered."""
        self.crashes_midway = False

    # The engine's part.

    def commit(self):
        """Commit until no work is put off. A crash can come between any two commits."""
        advance.advance_all(self.registry)
        while self.commit_once():
            if self.crashes_midway:
                self.crashes_midway = False
                self.reload()
                advance.resume(self.registry)

    def commit_once(self):
        registry = self.registry
        has_more = advance.before_commit(registry, may_start=True)
        changes, registry.changes = registry.changes, Changes()
        for worker in changes.starts:
            if worker.processes:
                transitions.give_keeper(registry, worker, f"keeper of {worker.id}")
        self.journal.commit(changes, registry)
        self.onlooker.note(changes, registry.now.steady)
        return has_more

    def reload(self):
        while self.pending:
            self.pending.pop().withdraw()
        self.registry = Registry(LIMITS, 2, self.registry.now, self.registry.batch)
        self.journal.restore(self.registry)

    def find(self, seen):
        return self.registry.workers.get(seen.id) or self.journal.past_worker(seen.id)

    def choose(self, pick, wanted=lambda seen: True):
        """One of those that fit, the newest being the likeliest."""
        fitting = [seen for seen in self.seen.values() if wanted(seen)]
        return fitting[-1 - pick % len(fitting)] if fitting else None

    def workers(self, picks):
        def is_worker(seen):
            return seen.kind != "gather" and not (seen.taken and any(picks))

        chosen = dict.fromkeys(self.choose(pick, is_worker) for pick in picks)
        return [self.find(seen) for seen in chosen if seen]

    def begin(self, wait, answered):
        def answer(value):
            self.pending.remove(wait)
            if isinstance(value, Refusal):
                assert isinstance(value, Claimed | Expired)
                current = [self.registry.changes.workers.get(w.id, w) for w in wait.workers]
                assert any(worker.claim or worker.expired for worker in current)
            else:
                answered(value)

        self.pending.append(wait)
        wait.prepare()
        wait.begin(answer)
        self.commit()

    def open_session(self, name, cap=8):
        is_new = name not in self.registry.sessions
        session = sessions.open_session(self.registry, name).session
        if is_new:
            session.policy = structs.replace(session.policy, cap=cap, retention=RETENTION)
            self.onlooker.serials[name] = session.serial
            self.commit()
        return self.registry.sessions[name]

    def give_birth(self, name, pick, birth):
        """A refusal must change nothing."""
        above = None
        if pick is not None:
            above = self.choose(pick, lambda seen: seen.outcome is None or pick == 11)
        owner = above and self.find(above)
        opened = self.registry.session_of(owner) if owner else self.open_session(name)
        if opened is None:
            return None
        is_over = opened.session.closing if above is None else above.ending or above.outcome
        try:
            worker = birth(opened, owner)
        except (CapReached, OwnerClosed, InvalidParams) as refusal:
            assert not self.registry.changes
            if isinstance(refusal, OwnerClosed) and above and above.processes == "body":
                assert is_over, "a birth was refused while its owner's body ran"
            return None
        assert not is_over
        self.commit()
        return self.seen[worker.id]

    def check_stopped(self, seen):
        """All under it have been signalled, but for services, which are stopped last."""
        for below in seen.tree():
            waits_its_turn = any(s.is_service for s in [below, *below.ancestors()] if s is not seen)
            assert below.signalled or below.in_trap or not below.processes or waits_its_turn

    # What callers do.

    def open_first_session(self, cap, batch):
        self.registry.batch = batch
        self.open_session("a", cap)

    @rule(name=names, owner=owners, body=bodies, discard=seldom, deadline=deadlines)
    def spawn(self, name, owner, body, discard, deadline, after=(), **more):
        def birth(opened, owner):
            others = self.workers(after)
            ids = [other.id for other in others]
            params = Spawn(body=body, discard=discard, deadline=deadline, after=ids, **more)
            return spawning.spawn(self.registry, opened, owner, params, ENV, others, None)

        if seen := self.give_birth(name, owner, birth):
            seen.observed = seen.discarded = discard

    @rule(
        name=names,
        owner=owners,
        deadline=deadlines,
        jobs=some(pair(bodies, options), 1, 3),
    )
    def queue(self, name, owner, deadline, jobs):
        for body, more in jobs:
            if body != "command":
                more = {**more, "service": None}
            self.spawn(name, owner, body, False, deadline, **more)

    @rule(
        owner=owners,
        children=some(bodies, 1, 3),
        pool=one_of(None, "p"),
    )
    def spawn_a_family(self, owner, children, pool):
        self.spawn("a", owner, "command", False, None, pool=pool)
        parent = max(self.seen, default=0)
        for body in children:
            younger = sum(s.outcome is None and s.id > parent for s in self.seen.values())
            self.spawn("a", younger, body, False, None, pool=pool)

    @rule(name=names, owner=owners, announce=often, deadline=deadlines)
    def open_gather(self, name, owner, announce, deadline):
        params = GatherOpen(announce=announce, deadline=deadline)
        seen = self.give_birth(
            name, owner, lambda *at: spawning.open_gather(self.registry, *at, params, None)
        )
        if seen:
            seen.announces = announce

    @rule(pool=one_of(*POOLS), jobs=one_of(0, 1, 1, 3))
    def set_pool(self, pool, jobs):
        self.places[pool] = max(jobs, len(self.started_in(pool)))
        pools.set_jobs(self.registry, pool, jobs)
        self.commit()

    @rule(picks=several, keep=seldom)
    def wait(self, picks, keep):
        def answered(workers):
            for worker in workers:
                assert worker.outcome and not self.seen[worker.id].taken
                self.seen[worker.id].observed = True
                if not keep:
                    self.seen[worker.id].take()

        self.begin(waits.Await(self.registry, self.workers(picks), keep, None), answered)

    @rule(picks=several, only_look=seldom)
    def race(self, picks, only_look):
        def looked(index):
            assert workers[index].outcome and not self.seen[workers[index].id].taken

        def won(runners):
            for worker in runners:
                self.seen[worker.id].take()

        if (workers := self.workers(picks)) and only_look:
            self.begin(waits.FirstSettled(self.registry, workers), looked)
        elif workers:
            self.begin(waits.Race(self.registry, workers, None), won)

    @rule(pick=picks, by_deadline=often)
    def stop_waiting(self, pick, by_deadline):
        if not self.pending:
            return
        wait = self.pending[pick % len(self.pending)]
        if by_deadline and isinstance(wait, waits.Race):
            wait.time_out()
            assert wait not in self.pending
        else:
            wait.withdraw()
            self.pending.remove(wait)
            assert not self.registry.changes
        self.commit()

    @rule(pick=picks, keep=often, by=one_of(None, None, "a person"))
    def cancel(self, pick, keep, by):
        for worker in self.workers([pick]):
            seen, claim = self.seen[worker.id], worker.claim
            seen.asked_to_stop |= keep
            transitions.cancel(self.registry, worker, keep, by)
            if keep or by:
                assert worker.claim == claim
            else:
                seen.taken = seen.observed = True
            self.commit()
            self.check_stopped(seen)

    @rule(pick=picks)
    def discard(self, pick):
        for worker in self.workers([pick]):
            claims.discard(self.registry, worker)
            self.seen[worker.id].observed = self.seen[worker.id].discarded = True
            self.commit()

    @rule(pick=picks, how=one_of("join", "join", "halt", "tether"))
    def close_gather(self, pick, how):
        if not (seen := self.choose(pick, lambda seen: seen.kind == "gather" and not seen.taken)):
            return
        gather = self.find(seen)
        seen.ending = seen.ending or Ok()
        if how == "join":
            self.begin(waits.CloseGather(self.registry, gather, None), lambda _: seen.take())
        elif how == "halt":
            transitions.cancel(self.registry, gather)
            seen.taken = seen.observed = True
            self.commit()
            self.check_stopped(seen)
        elif seen.outcome is None:
            transitions.abandon(self.registry, gather)
            seen.taken = gather.claim is not None
            self.commit()
            self.check_stopped(seen)

    @rule(name=names, patiently=often, really=seldom)
    def perhaps_close_session(self, name, patiently, really):
        if really:
            self.close_session(name, patiently)

    def close_session(self, name, patiently):
        if opened := self.registry.sessions.get(name):
            self.begin(waits.CloseSession(self.registry, opened, patiently, None), lambda _: None)

    # What happens to them.

    @rule(pick=picks, how=endings, leaves=seldom)
    def end_body(self, pick, how, leaves):
        if not (seen := self.choose(pick, lambda seen: seen.processes == "body")):
            return
        worker = self.tell_ending(seen, how)
        stuck = leaves and seen.signalled
        seen.processes = "stuck" if stuck else "left" if leaves else None
        transitions.end_processes(self.registry, worker, LEFT if leaves else None, stuck)
        self.commit()

    @rule(chosen=some(pair(picks, endings), 2, 5))
    def end_several_bodies(self, chosen):
        for pick, how in chosen:
            self.end_body(pick, how, leaves=False)

    @rule(pick=picks)
    def fail_while_processes_linger(self, pick):
        if seen := self.choose(pick, lambda seen: seen.processes == "body"):
            self.tell_ending(seen, "status")
            self.commit()

    def tell_ending(self, seen, how):
        worker = self.registry.workers[seen.id]
        ending = {
            "ok": Ok(),
            "status": transitions.failure(worker, "status", 3, "failed"),
            "exited": Exited(4),
            "panic": Panic("lost"),
        }[how]
        if seen.is_service and how != "panic" and not seen.signalled:
            ending = transitions.failure(worker, "service_ended", 1, "ended")
        if ending == Ok() and not worker.body_is_over:
            value = str(seen.id).encode()
            claims.set_output(self.registry, worker, "value", Stored(len(value), value))
        seen.ending = seen.ending or ending
        transitions.end_body(self.registry, worker, ending)
        return worker

    @rule(pick=picks)
    def become_ready(self, pick):
        if seen := self.choose(pick, lambda seen: seen.is_service and seen.processes == "body"):
            transitions.become_ready(self.registry, self.find(seen))
            self.commit()

    @rule(pick=picks)
    def end_left_processes(self, pick):
        if seen := self.choose(pick, lambda seen: seen.processes in ("left", "stuck")):
            seen.processes = None
            transitions.end_processes(self.registry, self.registry.workers[seen.id])
            self.commit()

    @rule(seconds=one_of(0.15, 1.0, 4.0, RETENTION))
    def pass_time(self, seconds):
        now = self.registry.now.steady + seconds
        self.registry.now = Now(now, now)
        advance.pass_time(self.registry)
        self.commit()
        for worker in self.registry.workers.values():
            seen = self.seen[worker.id]
            assert worker.outcome or worker.deadline is None or worker.deadline > now
            if seen.outcome and seen.owner is None and seen.settled + RETENTION + 1e-3 <= now:
                assert worker.claim or worker.expired

    @rule(stopping=seldom, keep_queued=often)
    def restart(self, stopping, keep_queued):
        if stopping:
            shutdown.stop_everything(self.registry, Stopped("engine_stopped"), keep_queued)
            self.commit()
        self.pass_time(0)
        before = snapshot(self.registry)
        self.reload()
        advance.resume(self.registry)
        self.pass_time(0)
        assert snapshot(self.registry) == before

    @rule()
    def crash_during_the_next_long_change(self):
        self.crashes_midway = True

    # What always holds.

    def started_in(self, pool):
        return [seen for seen in self.seen.values() if seen.started and seen.schedule.pool == pool]

    def running(self):
        live = [seen for seen in self.seen.values() if seen.started or seen.processes]
        return [seen for seen in live if seen.kind != "gather"]

    @invariant
    def no_pool_runs_more_than_its_jobs(self):
        """A worker with a descendant in the pool may have lent it its place."""
        for name, pool in self.registry.pools.items():
            started = self.started_in(name)
            owners = {above for seen in started for above in seen.ancestors()}
            assert len([seen for seen in started if seen not in owners]) <= self.places[name]
            self.places[name] = max(pool.jobs, min(self.places[name], len(started)))

    @invariant
    def the_caps_hold(self):
        running = [seen for seen in self.running() if seen.kind != "retry" or seen.processes]
        assert len(running) <= LIMITS.max_workers
        for opened in self.registry.sessions.values():
            own = [s for s in running if s.serial == opened.session.serial and s.started]
            owners = {above for seen in own for above in seen.ancestors()}
            leaves = [seen for seen in own if seen not in owners]
            racing = [s for s in leaves if any(above.kind == "first_of" for above in s.ancestors())]
            assert len(leaves) - len(racing) <= opened.session.policy.cap

    @invariant
    def nothing_waits_while_it_could_run(self):
        registry, running = self.registry, self.running()
        wanted = list(self.what_could_start())
        # Work starts in order, so a large first_of may hold up smaller workers behind it.
        needed = max((needed for _, _, _, needed in wanted), default=0)
        for seen, owner, pool, _ in wanted:
            cap = registry.by_serial[seen.serial].session.policy.cap
            jobs = registry.pools[pool].jobs if pool else LIMITS.max_workers
            if len(running) + needed > LIMITS.max_workers or not jobs:
                continue
            in_session = sum(other.serial == seen.serial for other in running)
            has_place = not pool or len(self.started_in(pool)) < jobs
            assert not (has_place and in_session + needed <= cap), f"it could run: {seen}"
            for above in [owner, *owner.ancestors()] if owner and pool else ():
                others = [s for s in above.tree() if s in running and s.schedule.pool == pool]
                if others == [above] and not any(s in running for s in siblings(seen, above)):
                    raise AssertionError(f"{above.id} could lend its place to {seen}")

    def what_could_start(self):
        """Each worker, or par with a body due, that lacks only room; its owner, pool and size."""
        for worker in self.registry.workers.values():
            seen, fan = self.seen[worker.id], worker.fan
            if seen.outcome or any(s.outcome is None or s.processes for s in seen.children):
                continue
            if isinstance(worker.state, Waiting):
                after = [self.seen[number] for number in seen.schedule.after]
                assert not any(s.outcome and not s.succeeded for s in after), "it can never start"
                if worker.state.until is None and self.onlooker.has_its_dependencies(seen):
                    body = worker.plan.body or "command"
                    if worker.kind == "first_of":
                        body = FirstOfBody(self.registry.families[worker.id].bodies)
                    yield seen, seen.owner, seen.schedule.pool, workers_needed(body)
            elif worker.kind == "par" and not worker.body_is_over:
                body = self.registry.families[worker.id].bodies[fan.born]
                yield seen, seen, fan.each.pool, workers_needed(body)

    @invariant
    def each_announced_worker_has_one_notice(self):
        events = self.onlooker.events
        for seen in self.seen.values():
            assert events[BornEvent, seen.id] == seen.announced
            assert events[DoneEvent, seen.id] == bool(seen.announced and seen.outcome)
            assert events[ReapedEvent, seen.id] <= 1

    @invariant
    def nothing_waits_in_vain(self):
        for wait in self.pending:
            waited = [self.seen[worker.id] for worker in wait.workers]
            if isinstance(wait, waits.Await):
                assert not all(s.outcome for s in waited) and not any(s.taken for s in waited)
            elif waited:
                assert any(s.outcome is None and not s.taken for s in waited)
        for seen in self.seen.values():
            if seen.outcome is None:
                assert any(map(self.can_go_on, seen.tree())), f"{seen} has nothing to wait for"

    def can_go_on(self, seen):
        if seen.processes in ("body", "left") or seen.outcome:
            return seen.processes in ("body", "left")
        worker = self.find(seen)
        is_open = seen.kind in ("gather", "par") and not worker.body_is_over
        return is_open or isinstance(worker.state, Waiting)

    def close_everything(self):
        for name in list(self.registry.sessions):
            self.close_session(name, patiently=False)
        while seen := self.choose(0, lambda seen: seen.processes and seen.signalled):
            seen.processes = None
            transitions.end_processes(self.registry, self.tell_ending(seen, "status"))
            self.commit()
        self.each_announced_worker_has_one_notice()
        assert not (self.pending or self.onlooker.serials or self.registry.waiters)
        before = self.registry
        self.reload()
        for registry in (before, self.registry):
            assert not (registry.workers or registry.by_serial or registry.families)
            assert not (registry.running or registry.queued or registry.gathers or registry.loans)
            assert not (registry.dependents or registry.dependencies or registry.by_keeper)
            assert not (registry.pending_stops or registry.culprits or registry.next_timer())
            assert not any(pool.running or pool.queued for pool in registry.pools.values())


def siblings(seen, above):
    """All under `above`, but for those between it and `seen`."""
    return set(above.tree()) - {seen, *seen.ancestors()}


def snapshot(registry):
    timer = registry.next_timer()
    families = {
        owner: (list(family.listed), list(family.alive), family.bodies)
        for owner, family in registry.families.items()
        if family.listed or registry.workers[owner].fan
    }
    opened = {
        name: (each.session, list(each.workers), sorted(each.counted), sorted(each.queued))
        for name, each in registry.sessions.items()
    }
    queues = {n: (p.jobs, sorted(p.running), sorted(p.queued)) for n, p in registry.pools.items()}
    counters = registry.last_id, registry.last_seq, registry.last_serial, registry.disk_used
    indexes = sorted(registry.running), sorted(registry.gathers), registry.loans
    state = registry.workers, families, opened, queues, indexes, counters, timer and timer[0]
    return msgspec.json.decode(msgspec.json.encode(state))


@pytest.mark.parametrize("share", range(4))
def test_no_history_breaks_a_rule(share):
    for seed in range(share, int(os.environ.get("MODEL_HISTORIES", 400)), 4):
        with contextlib.ExitStack() as resources:
            play(Core(resources), seed)


def play(core, seed):
    dice, steps = random.Random(seed), []
    rules = [each for each in RULES if dice.random() < 0.8]  # so that histories differ in kind
    core.open_first_session(dice.choice([2, 4, 8, 16]), batch=dice.choice([2, 200]))
    try:
        for method, draws in dice.choices(rules, k=STEPS):
            arguments = {name: draw(dice) for name, draw in draws.items()}
            steps.append(f"{method.__name__}({arguments})")
            method(core, **arguments)
            for check in INVARIANTS:
                check(core)
        core.close_everything()
    except Exception as error:
        error.add_note("\n".join([f"The history of seed {seed}:", *steps]))
        raise
