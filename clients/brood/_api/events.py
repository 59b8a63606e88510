"""A session's events, as an iterator that loses and repeats none."""

import collections
from collections.abc import Generator
from typing import Any, Self

import msgspec

from brood._api.channel import Channel
from brood._core.events import EventReader
from brood.errors import Expired, UnknownSession, translated
from brood_protocol.events import ClosedEvent, Event, LineEvent
from brood_protocol.params import ALL_SESSIONS

_LONG_POLL = 3600.0


class Events:
    """An iterator of events. `after` is the `seq` of the last one that it gave.

    If events that it was asked for have expired, it raises Expired once, and can then go on.
    """

    def __init__(
        self, channel: Channel, after: int, timeout: float | None, lines: bool, session: str | None
    ) -> None:
        self.after, self._of_all_sessions = after, session == ALL_SESSIONS
        self._channel, self._timeout, self._lines = channel, timeout, lines
        self._reader = EventReader(channel.client, after, session)
        self._waiting: collections.deque[Event | LineEvent] = collections.deque()
        self._began = self._ended = False

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        await self._channel.ready()
        if self._lines:
            with translated():
                await self._reader.subscribe()
            self._began = True
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event | LineEvent:
        while not (self._waiting or self._ended or self._reader.gap):
            await self._fetch()
        if self._reader.gap:
            self._reader.gap = False
            raise Expired(
                f"events: some events after {self.after} have expired; "
                "workers() gives the present state, and this stream can go on"
            )
        if not self._waiting:
            raise StopAsyncIteration
        event = self._waiting.popleft()
        if not isinstance(event, LineEvent):
            self.after = event.seq
        if isinstance(event, ClosedEvent) and not self._of_all_sessions:
            await self.close()
        return event

    async def close(self) -> None:
        """End the stream. Only one with `lines` holds a connection that needs this."""
        self._ended = True
        self._waiting.clear()
        await self._reader.close()

    async def _fetch(self) -> None:
        await self._channel.ready()
        reader, timeout = self._reader, self._timeout
        try:
            with translated():
                if self._lines:
                    events = await reader.receive(timeout)
                else:  # polled, so that `wake` is as of the moment at which the caller asks
                    events = await reader.poll(_LONG_POLL if timeout is None else timeout)
        except UnknownSession:
            if not self._began:
                raise
            return await self.close()
        self._began = True
        self._waiting += msgspec.convert(events, list[Event | LineEvent])
        if not (events or reader.gap or timeout is None):
            await self.close()
        return None
