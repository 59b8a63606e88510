"""JSON-RPC 2.0: from a request's bytes to its reply's. The one place where a refusal is encoded."""

import asyncio
import codecs
import contextlib
import functools
import time
from collections.abc import Awaitable, Callable
from typing import Literal

import msgspec
from msgspec import UNSET, Raw, UnsetType

from brood_common.text import printable
from brood_engine.rpc.call import Call
from brood_engine.rpc.handlers import HANDLERS
from brood_engine.rpc.peer import MOST_UNREAD, Peer
from brood_engine.rpc.service import Service
from brood_protocol.errors import (
    CapReached,
    InvalidParams,
    InvalidRequest,
    MethodNotFound,
    ParseError,
    Refusal,
    Unavailable,
)
from brood_protocol.methods import METHODS, Method
from brood_protocol.params import Params

RequestId = str | int | float | None
_UNDECODABLE = (msgspec.DecodeError, RecursionError, UnicodeError)
_LONGEST_COMPLAINT = 500


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    jsonrpc: Literal["2.0"]
    method: str
    params: Raw = Raw(b"{}")
    id: RequestId | UnsetType = UNSET


class _Reply(msgspec.Struct, gc=False):
    jsonrpc: str
    id: RequestId
    result: object


class _Identified(msgspec.Struct):
    id: RequestId = None


_decode_request = msgspec.json.Decoder(_Request | list[Raw]).decode
_decode_single = msgspec.json.Decoder(_Request).decode
_decoder_of = functools.cache(msgspec.json.Decoder)  # making them all would slow the start
encode = msgspec.json.Encoder().encode


def error_object(refusal: Refusal, method: str = "") -> dict[str, object]:
    message = f"{method}: {refusal.message}" if method else refusal.message
    return {
        "code": refusal.code,
        "message": message.encode(errors="backslashreplace").decode(),
        "data": {"kind": refusal.kind, **refusal.data},
    }


def error_reply(request: RequestId, refusal: Refusal, method: str = "") -> bytes:
    return encode({"jsonrpc": "2.0", "id": request, "error": error_object(refusal, method)})


class Exchange:
    """One request or batch. Send what `reply` gives, unless it is None, and then `close`."""

    def __init__(self, service: Service, peer: Peer, text: bytes) -> None:
        self._service, self._peer = service, peer
        self._after_reply: list[Callable[[], None]] = []
        self._count, self._reply_size = 1, 0
        self.reply = self._begin(text.removeprefix(codecs.BOM_UTF8))
        peer.unanswered += self._count

    def close(self) -> None:
        self._peer.unanswered -= self._count
        self._peer.reserved -= self._reply_size
        for action in self._after_reply:
            action()

    def _begin(self, text: bytes) -> Awaitable[bytes | None]:
        try:
            request = _decode_request(text)
        except _UNDECODABLE as error:
            return self._reject(text, error)
        if isinstance(request, _Request):
            return self._answer(request)
        most = self._service.engine.limits.max_batch
        if not 0 < len(request) <= most:
            way_out = "split it, or raise --max-batch" if request else "put a request in it"
            problem = f"a batch holds 1 to {most} requests, and this has {len(request)}; {way_out}"
            return _ready(error_reply(None, InvalidRequest(problem)))
        self._count = len(request)
        # The tasks are made now, so that they begin before those of the peer's next message.
        return _join_replies([asyncio.create_task(self._answer_part(part)) for part in request])

    async def _reject(self, text: bytes, problem: Exception) -> bytes:
        await self._peer.take_turn()
        return _rejection(text, problem)

    async def _answer_part(self, text: Raw) -> bytes | None:
        try:
            request = _decode_single(text)
        except _UNDECODABLE as error:
            return await self._reject(bytes(text), error)
        return await self._answer(request)

    async def _answer(self, request: _Request) -> bytes | None:
        service = self._service
        number = None if request.id is UNSET else request.id
        if memoryview(request.params)[0] not in b"{[n":
            return error_reply(number, InvalidRequest("`params` must be an object"))
        await self._peer.take_turn()
        began, method, call = time.perf_counter(), METHODS.get(request.method), None
        try:
            if method is None:
                raise _not_found(request.method)
            call = self._make_call(method, _params(method, request.params), number)
            reply = encode(_Reply("2.0", number, await _handle(call)))
        except Exception as error:
            reply = _refuse(service, number, error, method.name if method else "")
        if method:
            service.metrics.timed(method.name, time.perf_counter() - began)
        if call and call.after_reply:
            self._after_reply.append(call.after_reply)
        if request.id is UNSET:
            return None
        self._reply_size += len(reply)
        self._peer.reserved += len(reply)
        return reply

    def _make_call(self, method: Method, params: Params, request: RequestId) -> Call:
        if self._service.shutting_down.is_set():
            raise self._service.shutdown_error()
        if self._reply_size > MOST_UNREAD:
            raise InvalidRequest(
                "the batch's answers are too large, so this call was not made; send it again"
            )
        return Call(self._service, self._peer, method, params, request)


async def _handle(call: Call) -> object:
    try:
        return await HANDLERS[call.method.name](call, call.params)
    finally:
        try:
            # An answer, even a refusal, may reveal a change that is not yet in the journal.
            if call.engine.registry.changes:
                await call.engine.committed()
        finally:
            call.close()
        if call.rollback_error:
            raise call.rollback_error


async def _ready(reply: bytes) -> bytes:
    return reply


async def _join_replies(parts: list[asyncio.Task[bytes | None]]) -> bytes | None:
    replies = [reply for part in parts if (reply := await part)]
    return b"[%b]" % b",".join(replies) if replies else None


def _refuse(service: Service, request: RequestId, error: Exception, method: str) -> bytes:
    refusal = service.refusal_for(error)
    service.metrics.refusals[refusal.kind] += 1
    if isinstance(refusal, CapReached | Unavailable) and not service.shutting_down.is_set():
        service.warn(refusal.kind, f"{method}: {refusal.message}")
    return error_reply(request, refusal, method)


def _rejection(text: bytes, problem: Exception) -> bytes:
    try:
        msgspec.json.decode(text.decode(), type=Raw)
    except _UNDECODABLE as error:
        return error_reply(None, ParseError(f"the request is not JSON: {_complaint(error)}"))
    try:
        request = msgspec.json.decode(text, type=_Identified).id
    except _UNDECODABLE:
        request = None
    shape = '{"jsonrpc": "2.0", "id": 1, "method": "workers", "params": {}}'
    return error_reply(request, InvalidRequest(f"{_complaint(problem)}; a request is like {shape}"))


def _complaint(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deep"
    return printable(str(error)[:_LONGEST_COMPLAINT])


def _not_found(name: str) -> MethodNotFound:
    import difflib

    close = difflib.get_close_matches(name[:64], METHODS, 1)
    hint = f"did you mean {close[0]}?" if close else "rpc.discover lists those there are"
    return MethodNotFound(f"{printable(name[:64])}: there is no such method; {hint}")


def _params(method: Method, text: Raw) -> Params:
    if memoryview(text)[0] != ord("{"):
        if b"".join(bytes(text).split()) not in (b"[]", b"null"):
            raise InvalidParams("`params` must be an object, with each parameter by name")
        text = Raw(b"{}")
    try:
        params: Params = _decoder_of(method.params).decode(text)
        return params
    except _UNDECODABLE as error:
        problem, fields = _complaint(error), method.params.__struct_fields__
    with contextlib.suppress(*_UNDECODABLE):
        if msgspec.json.decode(text, type=dict[str, Raw]).keys() - fields:
            problem += f"; it takes {', '.join(fields) or 'no parameters'}"
    raise InvalidParams(problem)
