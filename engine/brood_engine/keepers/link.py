"""The interface between the engine and whatever starts keepers, on this machine or another."""

import asyncio
import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal, Protocol

import msgspec

from brood_engine.core.streams import NO_OUTPUT, Stored
from brood_engine.keepers.launch import Launch
from brood_keeper.contract import Message
from brood_keeper.platform.usage import Measurement
from brood_protocol.data import Stream

_ANSWER_WAIT = 2.0
_NO_ANSWER = "its keeper has not answered, and may yet do this"

REBOOTED = "the machine rebooted while it ran"


class Report(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that a keeper knows of its worker. Instants are on this machine's monotonic clock."""

    worker: int
    pid: int | None = None
    stdout: Stored = NO_OUTPUT
    stderr: Stored = NO_OUTPUT
    spoke: float = 0.0
    """When it last wrote, or else started."""
    unstartable: tuple[int, str] | None = None
    status: int | None = None
    """Of the command, once it has exited; negative for a signal."""
    reply: bytes = b""
    """From a Python body, or the dumps of a command in a shell."""
    nearest: bytes | None = None
    """If a command in a shell could not enter its directory, the nearest parent that it can."""
    cause: Literal["stopped", "timed_out", "out_of_memory"] | None = None
    failed: float | None = None
    """When `cause`, or a status other than 0, came about."""
    lingering: tuple[tuple[int, str], ...] = ()
    cut_off: tuple[tuple[int, str], ...] = ()
    """The processes that still held a stream after the command failed, and were stopped."""
    ended: float | None = None
    """When the body was over. The output is then whole, unless it `holds_streams`."""
    usage: tuple[float, int] | None = None
    earlier_cpu: float | None = None
    """The CPU seconds of the keeper's earlier workers. Version 1 does not tell."""
    alive: bool = True
    left: tuple[tuple[int, str], ...] = ()
    stuck: bool = False
    killed: bool = False
    """The grace ended, and SIGKILL was sent."""
    holds_streams: bool = False
    """With `linger`: the body has ended, but what is left can add to the output."""
    queries: tuple[tuple[int, int, bytes], ...] = ()
    """What it has asked its terminal: each a serial number, an offset in stdout, and the text."""
    queued: bool = False
    host: str | None = None


class Link(ABC):
    """The engine's connection to one keeper.

    It only holds the latest facts, and calls `listener` when they change. So applying them twice,
    or late, does no harm.
    """

    def __init__(self, name: str, fresh: bool) -> None:
        self.name = name
        self.listener: Callable[[Link], None] = lambda link: None
        self.began: int | None = None
        """The last worker that it may have started."""
        self.known = fresh
        """Whether `began` is known. For a keeper of an earlier engine, once it has said so."""
        self.report: Report | None = None
        self.lost: str | None = None
        """Why it is gone. By then its processes are dead, if anything can kill them."""
        self.armed = False
        """It will report new output unasked, so until it does, `report` is current."""
        self.heard = 0.0
        """When `report` came, on the monotonic clock."""
        self._overdue = False
        """An answer is late, and nothing has been heard since."""
        self._tickets = itertools.count()
        self._asked: dict[int, asyncio.Future[Any]] = {}

    @abstractmethod
    def send(self, message: Message) -> None:
        """Never blocks or raises; a failure shows as `lost`."""

    @abstractmethod
    async def listeners(self) -> list[tuple[str, int]]:
        """The address and port of each socket on which a process under this keeper listens."""

    @abstractmethod
    async def measure(self) -> Measurement | None:
        """What the processes under this keeper use now. None if that cannot be found out."""

    @abstractmethod
    async def answers_http(self, address: str, port: int, path: str) -> bool:
        """Whether a GET to one of its `listeners` is answered with 2xx or 3xx."""

    @abstractmethod
    def _send_start(self, launch: Launch) -> None: ...

    @property
    def awaits_imports(self) -> bool:
        """Whether the keeper will exist only once a Python body's `preload` is done."""
        return False

    def start(self, launch: Launch) -> None:
        self.began, self.report, self.armed = launch.worker, None, False
        self._send_start(launch)

    def limit(self, stream: Stream, size: int) -> None:
        """Have it keep at most `size` bytes of a stream, and report. Version 1 cannot."""
        self.send(("limit", stream, size))

    def arm(self) -> None:
        if not self.armed:
            self.armed = True
            self.send(("notify",))

    def ask(self, verb: str, *arguments: object) -> asyncio.Future[Any]:
        """The keeper's reply; a string is a refusal.

        Only `write` may wait long, for the command to read. A `look` that is not answered in time
        gives None all the same, and `report` is then the last that came.
        """
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        if self.lost or (verb == "look" and (self._overdue or self.awaits_imports)):
            future.set_result(self.lost)
            return future
        self._asked[ticket := next(self._tickets)] = future
        self.send((verb, ticket, *arguments))
        if verb != "write":
            timer = loop.call_later(_ANSWER_WAIT, self._stop_waiting, verb, ticket)
            future.add_done_callback(lambda _: timer.cancel())
        return future

    def _stop_waiting(self, verb: str, ticket: int) -> None:
        self._overdue = ticket in self._asked
        self._answer(ticket, None if verb == "look" else _NO_ANSWER)
        self._nudge()

    def _nudge(self) -> None:  # noqa: B027
        """Do what can be done about a keeper that is silent."""

    def _answer(self, ticket: int, value: object) -> None:
        future = self._asked.pop(ticket, None)
        if future and not future.done():
            future.set_result(value)

    def receive(self, message: Message) -> None:
        self._overdue = False
        if message[0] == "reply":
            self._answer(message[1], message[2])
            return
        if message[-1] is not None:
            self.report, self.armed = msgspec.convert(message[-1], Report), False
            self.heard = time.monotonic()
        if not self.known:
            self.known, self.began = True, self.report.worker if self.report else None
        self.listener(self)

    def lose(self, reason: str) -> None:
        self.lost = reason
        self.refuse_questions(reason)
        self.listener(self)

    def refuse_questions(self, reason: str) -> None:
        """Answer what has been asked, since the keeper never will."""
        for ticket in list(self._asked):
            self._answer(ticket, reason)


class Launcher(Protocol):
    def check(self, resources: dict[str, float] | None) -> None:
        """Raise a Refusal if a worker that asks for these could never be started."""

    def acquire(self, launch: Launch) -> Link:
        """A keeper for this worker, before the birth is committed. Raises OSError.

        After a crash, `recover` must be able to tell whether it started the command.
        """

    def release(self, link: Link) -> None:
        """The journal needs nothing more of this keeper, and nothing under it is alive."""

    async def recover(self, rebooted: bool) -> list[Link]:
        """The keepers of earlier engines, each given a while to be `known` or `lost`."""

    def close(self) -> None:
        """The engine is going. Keepers that have a worker go on."""
