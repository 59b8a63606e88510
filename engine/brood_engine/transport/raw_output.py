"""`GET /workers/{id}/stdout` and `/stderr`: a stream's bytes as they are.

A response never skips bytes. It ends before a range that is no longer stored, and `Brood-Offset`
says where it begins.
"""

import asyncio

from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from brood_engine.core.model import Node
from brood_engine.methods import results
from brood_engine.rpc.call import Call
from brood_engine.rpc.service import Service
from brood_engine.transport.connection import HttpPeer
from brood_keeper.spool import BULK
from brood_protocol.data import Stream
from brood_protocol.errors import InvalidParams, Refusal, UnknownWorker
from brood_protocol.methods import METHODS
from brood_protocol.params import Params

_SWITCH = {"": False, "0": False, "false": False, "1": True, "true": True}


class RawOutputRoute:
    def __init__(self, service: Service, stream: Stream) -> None:
        self._service, self._engine, self._stream = service, service.engine, stream

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, engine = Request(scope), self._engine
        offset, follow = _options(request)
        worker = request.path_params["id"]
        if not (worker.isdecimal() and len(worker) <= 16):
            raise UnknownWorker("the path must name a worker by its id; workers lists them")
        node = engine.registry.find_worker(int(worker))
        results.check_stored(node)
        peer: HttpPeer = scope["state"]["peer"]
        call = Call(self._service, peer, METHODS["read"], Params(), None)
        try:
            with engine.outputs.reading([node.id]):
                await engine.keepers.refresh(node)
                if not await self._respond(call, node, offset, follow, send):
                    await peer.cut()  # so that no client can take the body for whole
        finally:
            call.close()

    async def _respond(self, call: Call, node: Node, offset: int, follow: bool, send: Send) -> bool:
        """False if the body could not be finished."""
        outputs, stream = self._engine.outputs, self._stream
        size = node.stored(stream).size
        offset, _ = outputs.read(node, stream, max(0, size + offset) if offset < 0 else offset, 1)
        headers = [
            (b"content-type", b"application/octet-stream"),
            (b"x-content-type-options", b"nosniff"),
            (b"brood-offset", b"%d" % offset),
        ]
        end = None
        if not follow:
            end = outputs.end_of_run(node, stream, offset)
            headers.append((b"content-length", b"%d" % (end - offset)))
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        try:
            while offset != end:
                call.check()
                wanted = BULK if end is None else min(BULK, end - offset)
                start, data = outputs.read(node, stream, offset, wanted)
                if start > offset or (not data and node.outcome):
                    break
                if data:
                    await send({"type": "http.response.body", "body": data, "more_body": True})
                    offset += len(data)
                    await asyncio.sleep(0)
                else:
                    await call.until_activity(node)
        except (Refusal, OSError):
            return False
        if end not in (None, offset):
            return False
        await send({"type": "http.response.body"})
        return True


def _options(request: Request) -> tuple[int, bool]:
    query = request.query_params
    try:
        offset, follow = int(query.get("offset") or 0), _SWITCH[query.get("follow", "")]
    except (ValueError, KeyError):
        pass
    else:
        if abs(offset) <= 2**53 and query.keys() <= {"offset", "follow"}:
            return offset, follow
    raise InvalidParams("the query takes only offset=N and follow=1")
