"""Brood for asyncio.

    async with brood.aio.session() as s:
        build = await s.spawn("make -j8", title="build")
        await build

Cancelling a task withdraws its wait and harms no worker, except that `race` and the calls that
start a worker cancel theirs. Bodies and exceptions are those of `brood`.
"""

from typing import Unpack

from brood._api.bodies import call
from brood._api.events import Events
from brood._api.handle import Handle
from brood._api.options import SessionOptions
from brood._api.scope import Gather
from brood._api.session import Session, current_session, new_session
from brood._transport.asynchronous import AsyncTransport

__all__ = ["Events", "Gather", "Handle", "Session", "call", "current", "session"]


def session(name: str | None = None, **options: Unpack[SessionOptions]) -> Session:
    """A fresh session that ends with this process at the latest, or the one called `name`.

    Enter it with `async with`, or `await` it and later call `close` or `disconnect`.
    """
    return new_session(AsyncTransport, name, options)


def current() -> Session:
    """The scope of the worker that this code runs in: what it spawns are that worker's children."""
    return current_session(AsyncTransport)
