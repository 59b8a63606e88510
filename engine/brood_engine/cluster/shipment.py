"""One worker as its relay sees it: what its keeper has said, and how much the engine has of that.

Output waits on the node's disk, and is read only when the driver asks for more. A report is sent
after the bytes that it counts, and the reply to a `look` after that report:

    ("output", stream, offset, bytes)     offsets that are passed over were dropped on the node
"""

import asyncio
from collections.abc import Callable
from typing import Any

from msgspec import structs

from brood_engine.cluster.wire import plain
from brood_engine.core.model import Stored
from brood_engine.keepers.link import Link, Report
from brood_engine.output.segments import Segments
from brood_keeper.contract import Message
from brood_protocol.data import STREAMS, Stream


class Shipment:
    def __init__(
        self, worker: int, link: Link, segments: Segments, stirred: Callable[[], None]
    ) -> None:
        self.worker, self.link = worker, link
        self._segments, self._stirred = segments, stirred
        self._offsets: dict[Stream, int] | None = dict.fromkeys(STREAMS, 0)
        """None until a new driver has said where it is."""
        self._news = False
        self._looks: list[Message] = []
        self._cargo: tuple[Report, list[Message]] | None = None
        """The report that is being worked towards, and what is to follow it."""
        self._asking: dict[asyncio.Future[Any], Message] = {}
        link.listener = self._heard

    @property
    def pending(self) -> bool:
        answered = any(answer.done() for answer in self._asking)
        return self._offsets is not None and bool(self._cargo or self._news or answered)

    @property
    def alive(self) -> bool:
        return not self.link.lost and (self.link.report is None or self.link.report.alive)

    def suspend(self) -> None:
        """The driver has gone, and nobody waits for these replies."""
        self._offsets = self._cargo = None
        self._looks.clear()
        self._asking.clear()

    def obey(self, message: Message) -> None:
        verb = message[0]
        if verb == "resume":
            self._offsets = message[1]
            self._ask(message, self.link.ask("look"))
        elif verb in ("stop", "notify"):
            self.link.send(message)
        elif verb == "listens":
            self._ask(message, asyncio.ensure_future(self.link.listens(message[2])))
        else:
            self._ask(message, self.link.ask(verb, *message[2:]))

    def take(self, room: int) -> list[Message]:
        """The next messages, with at most `room` bytes of output."""
        assert self._offsets is not None
        taken = self._take_replies()
        if self._cargo is None and not self._news:
            return taken
        # A newer report is not chased, or none would be reached under a flood. The last one is.
        if self._cargo is None or (self._news and not self.alive):
            self._load()
        assert self._cargo
        report, sequel = self._cargo
        for stream, stored in zip(STREAMS, (report.stdout, report.stderr), strict=True):
            while (offset := self._offsets[stream]) < stored.size:
                if room <= 0:
                    return taken
                start, data = self._read(stream, stored, offset, room)
                taken.append(("output", stream, start, data))
                self._offsets[stream], room = start + len(data), room - len(data)
        self._cargo = None
        return [*taken, ("report", plain(report)), *sequel]

    def _take_replies(self) -> list[Message]:
        """They go before a report that may be the last, after which the engine hears no more."""
        replies: list[Message] = []
        for answer in [answer for answer in self._asking if answer.done()]:
            verb, ticket = self._asking.pop(answer)
            self._news |= verb in ("look", "resume")
            if verb != "resume":
                (self._looks if verb == "look" else replies).append(
                    ("reply", ticket, answer.result())
                )
        return replies

    def _load(self) -> None:
        worker, link = self.worker, self.link
        report = link.report or Report(worker)
        sequel = (self._cargo[1] if self._cargo else []) + self._looks
        if link.lost:
            if report.ended is None:
                stdout = self._segments.salvage(worker, "stdout", report.stdout)
                stderr = self._segments.salvage(worker, "stderr", report.stderr)
                report = structs.replace(report, stdout=stdout, stderr=stderr)
            sequel.append(("unborn",) if link.began is None else ("lost", link.lost))
        self._cargo, self._news, self._looks = (report, sequel), False, []

    def _read(self, stream: Stream, stored: Stored, offset: int, limit: int) -> tuple[int, bytes]:
        try:
            start, data = self._segments.read(self.worker, stream, stored, offset, limit)
        except OSError:
            data = b""
        return (start, data) if data else (stored.size, b"")

    def _ask(self, question: Message, answer: asyncio.Future[Any]) -> None:
        self._asking[answer] = question[:2]
        answer.add_done_callback(lambda _: self._stirred())

    def _heard(self, link: Link) -> None:
        if link.report or link.lost:  # and not only a new keeper's greeting
            self._news = True
            self._stirred()
