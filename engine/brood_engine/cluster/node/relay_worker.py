"""One worker as its relay sees it: what its keeper has reported, and how much has been passed on.

Output waits on the node's disk, and is read only when the driver asks for more. A report is sent
after the bytes that it counts, and the reply to a `look` after that report:

    ("output", stream, offset, bytes)     a jump in the offset means that the node dropped bytes
"""

import asyncio
from collections.abc import Callable
from typing import Any

from msgspec import structs

from brood_engine.cluster.shared.connection import plain
from brood_engine.core.streams import Stored
from brood_engine.keepers.link import Link, Report
from brood_engine.output.segments import Segments
from brood_keeper.contract import Message
from brood_protocol.data import STREAMS, Stream


class RelayWorker:
    def __init__(
        self, worker: int, link: Link, segments: Segments, wake_relay: Callable[[], None]
    ) -> None:
        self.id, self.link = worker, link
        self._segments, self._wake_relay = segments, wake_relay
        self._offsets: dict[Stream, int] | None = dict.fromkeys(STREAMS, 0)
        """How much the driver has. None until a new driver has said."""
        self._has_newer_report = False
        self._looks: list[Message] = []
        self._sending: tuple[Report, list[Message]] | None = None
        """The report whose output is being sent, and the messages to send after it."""
        self._asking: dict[asyncio.Future[Any], Message] = {}
        link.listener = self._on_change

    @property
    def pending(self) -> bool:
        answered = any(answer.done() for answer in self._asking)
        return self._offsets is not None and bool(
            self._sending or self._has_newer_report or answered
        )

    @property
    def alive(self) -> bool:
        return not self.link.lost and (self.link.report is None or self.link.report.alive)

    def suspend(self) -> None:
        """The driver has gone, and nobody waits for these replies."""
        self._offsets = self._sending = None
        self._looks.clear()
        self._asking.clear()

    def handle(self, message: Message) -> None:
        verb = message[0]
        if verb == "resume":
            self._offsets = message[1]
            self._ask(message, self.link.ask("look"))
        elif verb in ("stop", "notify", "answer"):
            self.link.send(message)
        elif verb in ("listeners", "answers_http"):
            self._ask(message, asyncio.ensure_future(getattr(self.link, verb)(*message[2:])))
        elif verb == "measure":
            self._ask(message, asyncio.ensure_future(self._measure()))
        else:
            self._ask(message, self.link.ask(verb, *message[2:]))

    def take(self, room: int) -> list[Message]:
        """The next messages, with at most `room` bytes of output."""
        assert self._offsets is not None
        taken = self._take_replies()
        if self._sending is None and not self._has_newer_report:
            return taken
        # Only the final report replaces the one being sent, or a flood would let none through.
        if self._sending is None or (self._has_newer_report and not self.alive):
            self._pick_report()
        assert self._sending
        report, after = self._sending
        for stream, stored in zip(STREAMS, (report.stdout, report.stderr), strict=True):
            while (offset := self._offsets[stream]) < stored.size:
                if room <= 0:
                    return taken
                start, data = self._read(stream, stored, offset, room)
                taken.append(("output", stream, start, data))
                self._offsets[stream], room = start + len(data), room - len(data)
        self._sending = None
        return [*taken, ("report", plain(report)), *after]

    async def _measure(self) -> tuple[object, ...] | None:
        found = await self.link.measure()
        return tuple(found) if found else None  # a message carries only built-in types

    def _take_replies(self) -> list[Message]:
        """Replies go first, since the engine stops listening after a final report."""
        replies: list[Message] = []
        for answer in [answer for answer in self._asking if answer.done()]:
            verb, ticket = self._asking.pop(answer)
            self._has_newer_report |= verb in ("look", "resume")
            if verb != "resume":
                (self._looks if verb == "look" else replies).append(
                    ("reply", ticket, answer.result())
                )
        return replies

    def _pick_report(self) -> None:
        worker, link = self.id, self.link
        report = link.report or Report(worker)
        after = (self._sending[1] if self._sending else []) + self._looks
        if link.lost:
            if report.ended is None or report.holds_streams:
                stdout = self._segments.salvage(worker, "stdout", report.stdout)
                stderr = self._segments.salvage(worker, "stderr", report.stderr)
                report = structs.replace(report, stdout=stdout, stderr=stderr)
            after.append(("unborn",) if link.began is None else ("lost", link.lost))
        self._sending, self._has_newer_report, self._looks = (report, after), False, []

    def _read(self, stream: Stream, stored: Stored, offset: int, limit: int) -> tuple[int, bytes]:
        try:
            start, data = self._segments.read(self.id, stream, stored, offset, limit)
        except OSError:
            data = b""
        return (start, data) if data else (stored.size, b"")

    def _ask(self, question: Message, answer: asyncio.Future[Any]) -> None:
        self._asking[answer] = question[:2]
        answer.add_done_callback(lambda _: self._wake_relay())

    def _on_change(self, link: Link) -> None:
        if link.report or link.lost:  # a new keeper's first message is no news
            self._has_newer_report = True
            self._wake_relay()
