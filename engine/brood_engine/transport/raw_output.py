"""`GET /workers/{id}/stdout`, `/stderr` and `/value`: a stream's bytes as they are.

A response never skips bytes. It ends before a range that is no longer stored, and `Brood-Offset`
says where it begins.
"""

import asyncio

from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from brood_engine.core.streams import StreamName
from brood_engine.core.worker import Waiting, Worker
from brood_engine.rpc import dispatch
from brood_engine.rpc.call import Call
from brood_engine.rpc.peer import Peer
from brood_engine.rpc.service import Service
from brood_keeper.spool import BULK
from brood_protocol.data import Ok
from brood_protocol.errors import Conflict, Expired, InvalidParams, Refusal, UnknownWorker
from brood_protocol.methods import METHODS
from brood_protocol.params import Params

_STATUS = {UnknownWorker: 404, Expired: 410, InvalidParams: 400, Conflict: 400}
_READ_AHEAD = 4 << 20  # shared by a stream's readers, since a stalled one keeps its last piece
_SMALLEST_PIECE = 1 << 15
_SWITCH = {"": False, "0": False, "false": False, "1": True, "true": True}


class RawOutputRoute:
    def __init__(self, service: Service, stream: StreamName) -> None:
        self._service, self._engine, self._stream = service, service.engine, stream
        self._readers = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        peer: Peer = scope["state"]["http"].peer
        call = Call(self._service, peer, METHODS["read"], Params(), None)
        self._readers += 1
        try:
            offset, follow = _options(Request(scope))
            worker = await self._attempt(call, self._find(scope["path_params"]["id"]), follow)
            with self._engine.outputs.reading([worker.id]):
                await self._engine.keepers.refresh(worker)
                if not await self._respond(call, worker, offset, follow, send):
                    peer.transport.abort()  # so that no client can mistake the body for whole
                    await asyncio.sleep(0)  # uvicorn logs an error unless it sees the loss first
        except (Refusal, OSError) as error:
            refusal = self._service.refusal_for(error)
            status = _STATUS.get(type(refusal), 503)
            await JSONResponse(dispatch.error_object(refusal, "read"), status)(scope, receive, send)
        finally:
            self._readers -= 1
            call.close()

    def _find(self, path: str) -> Worker:
        if not (path.isdecimal() and len(path) <= 16):
            raise UnknownWorker("the path must name a worker by its id", "list_workers")
        worker = self._engine.find_worker(int(path))
        self._engine.check_stored(worker)
        if self._stream == "value" and not isinstance(worker.outcome, Ok):
            raise Conflict(f"worker {worker.id} has no value, since it has not succeeded")
        return worker

    async def _attempt(self, call: Call, worker: Worker, follow: bool) -> Worker:
        """The worker, or with retries its latest attempt. With `follow`, wait for a queued one."""
        while follow and worker.kind == "retry" and isinstance(worker.state, Waiting):
            await call.until_activity(worker)
        return (
            self._engine.lookup(worker.last_attempt or 0) or worker if worker.attempts else worker
        )

    async def _respond(
        self, call: Call, worker: Worker, offset: int, follow: bool, send: Send
    ) -> bool:
        """Send the response. False if its body could not be finished."""
        outputs, stream = self._engine.outputs, self._stream
        size = worker.layout(stream).size
        offset, _ = outputs.read(
            worker.source(stream), max(0, size + offset) if offset < 0 else offset, 1
        )
        headers = [
            (b"content-type", b"application/octet-stream"),
            (b"x-content-type-options", b"nosniff"),
            (b"brood-offset", b"%d" % offset),
        ]
        if worker.is_attempt:
            headers.append((b"brood-attempt", b"%d" % worker.id))
        end = None
        if not follow:
            end = outputs.end_of_run(worker.source(stream), offset)
            headers.append((b"content-length", b"%d" % (end - offset)))
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        try:
            while offset != end:
                call.check()
                piece = min(BULK, max(_READ_AHEAD // self._readers, _SMALLEST_PIECE))
                wanted = piece if end is None else min(piece, end - offset)
                start, data = outputs.read(worker.source(stream), offset, wanted)
                if start > offset or (not data and worker.outcome):
                    break
                if data:
                    await send({"type": "http.response.body", "body": data, "more_body": True})
                    offset += len(data)
                    del data
                    self._note_fetch(worker, 0)
                    await asyncio.sleep(0)
                    # An empty message waits until the client has read the last one.
                    await send({"type": "http.response.body", "more_body": True})
                else:
                    await call.until_activity(worker)
        except (Refusal, OSError):
            return False
        if end not in (None, offset):
            return False
        self._note_fetch(worker, offset)
        await send({"type": "http.response.body"})
        return True

    def _note_fetch(self, worker: Worker, reached: int) -> None:
        """Record a fetch's progress. Fetching an attempt's bytes counts for its worker too."""
        if holder := self._engine.holder(worker):
            owner = self._engine.lookup(worker.owner or 0) if worker.is_attempt else None
            source = (owner or worker).source(self._stream)
            self._engine.outputs.note_fetch(holder.id, source, reached)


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
