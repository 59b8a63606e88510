"""`GET /workers/{id}/stdout` and `/stderr`: a stream's bytes as they are.

A response never skips bytes. It ends before a range that is no longer stored, and `Brood-Offset`
says where it begins.
"""

import asyncio

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from brood_engine.core.model import Node
from brood_engine.methods import results
from brood_engine.rpc import dispatch
from brood_engine.rpc.call import Call
from brood_engine.rpc.peer import Peer
from brood_engine.rpc.service import Service
from brood_keeper.spool import BULK
from brood_protocol.data import Stream
from brood_protocol.errors import Expired, InvalidParams, Refusal, UnknownWorker
from brood_protocol.methods import METHODS
from brood_protocol.params import Params

_STATUS = {UnknownWorker: 404, Expired: 410, InvalidParams: 400}
_READ_AHEAD = 4 << 20  # shared by a stream's readers, since a stalled one keeps its last piece
_SMALLEST_PIECE = 1 << 15
_SWITCH = {"": False, "0": False, "false": False, "1": True, "true": True}


class RawOutputRoute:
    def __init__(self, service: Service, stream: Stream) -> None:
        self._service, self._engine, self._stream = service, service.engine, stream
        self._readers = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        peer: Peer = scope["state"]["http"].peer
        call = Call(self._service, peer, METHODS["read"], Params(), None)
        self._readers += 1
        try:
            offset, follow = _options(Request(scope))
            node = self._find(scope["path_params"]["id"])
            with self._engine.outputs.reading([node.id]):
                await self._engine.keepers.refresh(node)
                if not await self._respond(call, node, offset, follow, send):
                    peer.transport.abort()  # so that no client can mistake the body for whole
                    await asyncio.sleep(0)  # uvicorn logs an error unless it sees the loss first
        except (Refusal, OSError) as error:
            refusal = self._service.refusal_for(error)
            status = _STATUS.get(type(refusal), 503)
            await JSONResponse(dispatch.error_object(refusal, "read"), status)(scope, receive, send)
        finally:
            self._readers -= 1
            call.close()

    def _find(self, worker: str) -> Node:
        if not (worker.isdecimal() and len(worker) <= 16):
            raise UnknownWorker("the path must name a worker by its id", "list_workers")
        node = self._engine.registry.find_worker(int(worker))
        results.check_stored(node)
        return node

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
                piece = min(BULK, max(_READ_AHEAD // self._readers, _SMALLEST_PIECE))
                wanted = piece if end is None else min(piece, end - offset)
                start, data = outputs.read(node, stream, offset, wanted)
                if start > offset or (not data and node.outcome):
                    break
                if data:
                    await send({"type": "http.response.body", "body": data, "more_body": True})
                    offset += len(data)
                    del data
                    await asyncio.sleep(0)
                    # An empty message waits until the client has read the last one.
                    await send({"type": "http.response.body", "more_body": True})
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
