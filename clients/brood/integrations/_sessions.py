"""The connections and the session that all the adapters of a process share.

A server may make an adapter for each request, so an adapter owns neither.
"""

import asyncio
import atexit
import functools
import os
import weakref

from brood._api.channel import Channel, Codec
from brood._api.session import TransportClass
from brood._core.cleanup import clean_up, close_session
from brood._core.transport import Transport, run_sync
from brood._transport.asynchronous import AsyncTransport
from brood._transport.blocking import BlockingTransport
from brood.endpoint import Endpoint

_CAP = 1024  # a framework's own shell has no cap, and one process may run many agents

_transports: dict[tuple[TransportClass, str, str], Transport] = {}
_opened: set[str] = set()
"""The addresses of the engines on which this process has opened its own session."""
_untethered: dict[str, Endpoint] = {}
"""By address, the engines that cannot see this process end."""
_loops = weakref.WeakSet[asyncio.AbstractEventLoop]()
"""Those that may hold a connection. A framework's `run_sync` keeps its loop until the exit."""
for _state in (_opened, _untethered, _loops):
    os.register_at_fork(after_in_child=_state.clear)


def own_session() -> str:
    """The name of the session that ends with this process. A forked child has another."""
    return _session_of(os.getpid())


@functools.cache
def _session_of(pid: int) -> str:
    return f"agent-{pid}-{os.urandom(5).hex()}"


def channel_to(connect: TransportClass, endpoint: Endpoint, session: str) -> Channel:
    name = connect, endpoint.address, endpoint.token
    if (transport := _transports.get(name)) is None:
        fresh = Endpoint(endpoint.home, endpoint.url, endpoint.token)
        transport = _transports.setdefault(name, connect(fresh, Codec()))
    if isinstance(transport, AsyncTransport):
        _loops.add(asyncio.get_running_loop())
    return Channel(transport, session, None)


def forget(channel: Channel) -> None:
    """The engine's state folder was replaced, and it refuses this channel's transport for good."""
    for name, transport in list(_transports.items()):
        if transport is channel.transport:
            _transports.pop(name, None)


async def prepare(channel: Channel) -> None:
    """Tether the process's own session, even if a UI or a toolbox has already opened it by name."""
    if channel.session == own_session() and channel.transport.endpoint.address not in _opened:
        await open_session(channel)


async def open_session(channel: Channel) -> None:
    if channel.session != own_session():  # others may share it, so its policy is left as it is
        await channel.call("session.open", {})
        return
    row = await channel.call("session.open", {"tether": True, "policy": {"cap": _CAP}})
    endpoint = channel.transport.endpoint
    _opened.add(endpoint.address)
    if row.tether is None:
        _untethered[endpoint.address] = endpoint


@atexit.register
def _close_at_exit() -> None:
    for endpoint in _untethered.values():
        client = Channel(BlockingTransport(endpoint, Codec()), own_session(), None).client
        run_sync(clean_up(client, close_session(client, client.session)))
    for loop in [loop for loop in _loops if not (loop.is_closed() or loop.is_running())]:
        for transport in _transports.values():  # or asyncio would complain of a pending task
            loop.run_until_complete(transport.close())
