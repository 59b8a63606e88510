"""The books: which nodes and sessions are in memory, who has a seat, and what has changed."""

import heapq
from collections import OrderedDict, deque
from collections.abc import Iterable
from typing import Any, Protocol

from msgspec import Struct, structs

from brood_engine.core.model import Limits, Node, Now, Receipt, Session
from brood_protocol.bodies import Body
from brood_protocol.data import Child, SessionReport
from brood_protocol.errors import Expired, UnknownSession, UnknownWorker
from brood_protocol.events import Event


class Host(Protocol):
    """What the rules need of storage. None of it calls back into the core."""

    def load(self, node: int) -> Node | None:
        """A node that has left memory."""

    def check_room(self) -> None:
        """Raise a Refusal if there is no room for another worker's output."""

    def join(self, owner: Node, child: Node) -> None:
        """Append the child's streams to its owner's."""

    def tail(self, node: Node) -> str:
        """The end of its output, for a failure's event."""


class Waiter(Protocol):
    def check(self, node: Node) -> None:
        """Called when the node settles, is claimed, or dies."""


class Closer(Protocol):
    def closed(self, report: SessionReport) -> None: ...


class Changes(Struct, eq=False):
    """What to commit, and what to do to processes and files once it is committed."""

    nodes: dict[int, Node] = {}
    sessions: dict[int, Session] = {}
    events: list[Event] = []
    receipts: dict[tuple[str, str], Receipt | None] = {}
    children: list[tuple[int, Child]] = []
    bodies: dict[int, list[Body] | None] = {}
    born: list[Node] = []
    settled: list[Node] = []
    starts: list[Node] = []
    stops: list[Node] = []
    wipes: list[Node] = []
    unheard: list[tuple[str, SessionReport]] = []

    def __bool__(self) -> bool:
        return bool(self.nodes or self.sessions or self.receipts)


class Family:
    """An owner's listed children, oldest first; and a par's bodies and values, by index."""

    def __init__(self) -> None:
        # A plain dict is slow to find its first item after many have left from the front.
        self.children: OrderedDict[int, Node] = OrderedDict()
        self.bodies: list[Body] = []
        self.values: dict[int, Any] = {}


class Roll:
    """An open session's nodes by id, and those of its workers that have a seat."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.nodes: dict[int, Node] = {}
        self.seats: dict[int, Node] = {}
        self.closers: list[Closer] = []


class Registry:
    def __init__(self, host: Host, limits: Limits, cpus: int) -> None:
        self.host, self.limits, self.cpus = host, limits, cpus
        self.now = Now(0.0, 0.0)
        self.last_id = self.last_seq = self.last_serial = 0
        self.rolls: dict[str, Roll] = {}
        self.nodes: dict[int, Node] = {}
        self.families: dict[int, Family] = {}
        self.waiters: dict[int, dict[Waiter, None]] = {}
        self.seats: set[int] = set()
        self.gathers: set[int] = set()
        self.changes = Changes()
        self.stirred: deque[Node] = deque()
        self.stirred_rolls: dict[Roll, None] = {}
        self._timers: list[tuple[float, int]] = []

    def roll(self, name: str) -> Roll:
        if roll := self.rolls.get(name):
            return roll
        raise UnknownSession(
            f"no session named {name} is open; session.open opens one, and sessions lists them"
        )

    def roll_of(self, node: Node) -> Roll | None:
        """None once its session has closed."""
        roll = self.rolls.get(node.session)
        return roll if roll and roll.session.serial == node.serial else None

    def owner_of(self, node: Node) -> Node | None:
        """None for the session, and once the owner has settled."""
        return self.nodes[node.owner] if node.owner in self.families else None

    def worker_around(self, owner: Node | None) -> Node | None:
        """The worker inside which a birth into `owner` happens, through any gathers."""
        while owner and owner.kind == "gather":
            owner = self.owner_of(owner)
        return owner

    def children_of(self, node: Node) -> Iterable[Node]:
        family = self.families.get(node.id)
        return family.children.values() if family else ()

    def lookup(self, number: int) -> Node | None:
        return self.nodes.get(number) or self.changes.nodes.get(number) or self.host.load(number)

    def find(self, number: int, session: str | None = None) -> Node:
        node = self.lookup(number)
        if node and session in (None, node.session):
            return node
        if node is None and 0 < number <= self.last_id:
            raise Expired(
                f"worker {number} ended long ago and is no longer stored; "
                "workers lists those that are"
            )
        where = f" in session {session}" if session else ""
        raise UnknownWorker(f"there is no worker {number}{where}; workers lists those there are")

    def find_worker(self, number: int, session: str | None = None) -> Node:
        node = self.find(number, session)
        if node.kind == "gather":
            raise UnknownWorker(
                f"{number} is a gather, which gather.close ends; workers lists the workers"
            )
        return node

    def admit(self, node: Node) -> None:
        """Take in a node, new or from the journal, after its owner."""
        self.nodes[node.id] = self.rolls[node.session].nodes[node.id] = node
        if node.fan and node.outcome is None:
            self.families[node.id] = Family()
        owner = None if node.owner is None else self.nodes.get(node.owner)
        if owner and owner.outcome is None and node.listed:
            if owner.id not in self.families:
                self.families[owner.id] = Family()
            self.families[owner.id].children[node.id] = node
        if node.seated and node.kind == "gather":
            self.gathers.add(node.id)
        elif node.seated:
            self.seats.add(node.id)
            self.rolls[node.session].seats[node.id] = node
        self.schedule(node)

    def changed(self, node: Node) -> None:
        """Note a change, and let go of whatever the node no longer needs."""
        self.changes.nodes[node.id] = node
        if node.seated or node.id not in self.nodes:
            return
        roll = self.rolls[node.session]
        self.seats.discard(node.id)
        self.gathers.discard(node.id)
        roll.seats.pop(node.id, None)
        if node.listed:
            return
        if node.owner in self.families:
            self.families[node.owner].children.pop(node.id, None)
        if not node.failed_unobserved:
            del roll.nodes[node.id]
            self.release(node)

    def release(self, node: Node) -> None:
        """From here on only the journal has it."""
        del self.nodes[node.id]
        self.seats.discard(node.id)
        node.purge = self.now.steady + self.limits.claimed_retention
        self.changes.nodes[node.id] = node

    def notify(self, node: Node) -> None:
        """Let its waiters react, earliest first, and then its owner and its session."""
        if waiters := self.waiters.get(node.id):
            for waiter in list(waiters):
                if waiter in waiters:
                    waiter.check(node)
        if owner := self.owner_of(node):
            self.stirred.append(owner)
        if (roll := self.roll_of(node)) and roll.session.closing:
            self.stirred_rolls[roll] = None

    def announce(self, event: Event) -> None:
        self.last_seq = event.seq
        self.changes.events.append(event)

    def record(self, receipt: Receipt, node: Node | None = None) -> None:
        """Keep a receipt for as long as `node` is kept, or else as long as a claimed result."""
        if node is None or receipt.scope != str(node.serial):
            purge = self.now.steady + self.limits.claimed_retention
            receipt = structs.replace(receipt, purge=purge)
        elif receipt.key not in node.keys:
            node.keys += (receipt.key,)
            self.changes.nodes[node.id] = node
        self.changes.receipts[receipt.scope, receipt.key] = receipt

    def schedule(self, node: Node) -> None:
        if (when := _due(node)) is None:
            return
        heapq.heappush(self._timers, (when, node.id))
        if len(self._timers) > 2 * len(self.nodes) + 64:  # mostly timers that no longer count
            due = ((_due(node), node.id) for node in self.nodes.values())
            self._timers = sorted((when, number) for when, number in due if when is not None)

    def next_timer(self) -> tuple[float, Node] | None:
        """The earliest deadline or expiry. It stays the earliest until it has been acted on."""
        while self._timers:
            when, number = self._timers[0]
            if (node := self.nodes.get(number)) and _due(node) == when:
                return when, node
            heapq.heappop(self._timers)
        return None


def _due(node: Node) -> float | None:
    if node.outcome is None:
        return node.deadline
    return None if node.claimed or node.expired else node.expires
