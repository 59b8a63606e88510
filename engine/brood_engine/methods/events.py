"""The methods that give events, and the one that withdraws a wait on a WebSocket."""

from brood_engine.rpc.call import Call
from brood_engine.rpc.handlers import handles
from brood_protocol import params as p
from brood_protocol.events import EventPage, Subscribed


@handles("events")
async def events(call: Call, params: p.Events) -> EventPage:
    feed, name = call.service.feed, params.session or p.DEFAULT_SESSION
    call.engine.flush()
    page = feed.page(name, params.after or 0)
    if params.timeout:
        with call.for_at_most(params.timeout):
            while not (page.events or page.gap):
                await call.until(feed.new_events, name)
                page = feed.page(name, page.next)
    return page


@handles("subscribe")
async def subscribe(call: Call, params: p.Subscribe) -> Subscribed:
    feed, name = call.service.feed, params.session or p.DEFAULT_SESSION
    call.engine.flush()
    after = call.engine.registry.last_seq if params.after is None else params.after
    cursor, gap = feed.start(name, after)
    call.after_reply = call.peer.subscribe(name, cursor)
    return Subscribed(cursor, gap)


@handles("rpc.cancel")
async def withdraw(call: Call, params: p.RpcCancel) -> None:
    call.peer.withdraw(params.request, call)
