"""JSON-RPC 2.0: from a request's bytes to its reply's. The one place where a refusal is encoded."""

import asyncio
import codecs
import difflib
import time
from typing import Literal

import msgspec
from msgspec import UNSET, Raw, UnsetType

from brood_common.text import printable
from brood_engine.rpc import eager
from brood_engine.rpc.call import Call
from brood_engine.rpc.handlers import HANDLERS
from brood_engine.rpc.peer import Peer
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
_BRACE = ord("{")


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    jsonrpc: Literal["2.0"]
    method: str
    params: Raw = Raw(b"{}")
    id: RequestId | UnsetType = UNSET


class _Reply(msgspec.Struct, gc=False):
    jsonrpc: str
    id: RequestId
    result: object


class _Exchange(msgspec.Struct):
    service: Service
    peer: Peer
    calls: list[Call]


class _Identified(msgspec.Struct):
    id: RequestId = None


_decode_request = msgspec.json.Decoder(_Request | list[Raw]).decode
_decode_single = msgspec.json.Decoder(_Request).decode
_PARAMS = {name: msgspec.json.Decoder(method.params).decode for name, method in METHODS.items()}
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


def serve(service: Service, peer: Peer, text: bytes) -> None:
    """Begin on a request or a batch. The peer gets one `reply`, perhaps before this returns."""
    service.unanswered += 1
    eager.advance(_serve(_Exchange(service, peer, []), text.removeprefix(codecs.BOM_UTF8)))


async def _serve(exchange: _Exchange, text: bytes) -> None:
    try:
        request = _decode_request(text)
    except _UNDECODABLE as error:
        reply: bytes | None = _reject(text, error)
    else:
        if isinstance(request, _Request):
            reply = await _answer_one(exchange, request)
        else:
            reply = await _answer_batch(exchange, request)
    exchange.service.unanswered -= 1
    exchange.peer.reply(reply)
    for call in exchange.calls:
        exchange.peer.promised -= call.shown
        if call.after_reply:
            call.after_reply()


async def _answer_batch(exchange: _Exchange, request: list[Raw]) -> bytes | None:
    most = exchange.service.engine.limits.max_batch
    if not 0 < len(request) <= most:
        way_out = "split it, or raise --max-batch" if request else "put a request in it"
        problem = f"a batch holds 1 to {most} requests, and this has {len(request)}; {way_out}"
        return error_reply(None, InvalidRequest(problem))
    replies = await asyncio.gather(*(eager.start(_answer_part(exchange, part)) for part in request))
    return b"[" + b",".join(filter(None, replies)) + b"]" if any(replies) else None


async def _answer_part(exchange: _Exchange, text: Raw) -> bytes | None:
    try:
        request = _decode_single(text)
    except _UNDECODABLE as error:
        return _reject(bytes(text), error)
    return await _answer_one(exchange, request)


def _reject(text: bytes, problem: Exception) -> bytes:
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


async def _answer_one(exchange: _Exchange, request: _Request) -> bytes | None:
    service = exchange.service
    number = None if request.id is UNSET else request.id
    first = memoryview(request.params)[0]
    if first not in b"{[n":
        return error_reply(number, InvalidRequest("`params` must be an object"))
    began, method = time.perf_counter(), METHODS.get(request.method)
    try:
        if method is None:
            raise _not_found(request.method)
        params = _params(method, request.params if first == _BRACE else _no_params(request.params))
        reply = encode(_Reply("2.0", number, await _call(exchange, method, params, number)))
    except Exception as error:
        refusal, name = service.refusal_for(error), method.name if method else ""
        service.metrics.refusals[refusal.kind] += 1
        if isinstance(refusal, CapReached | Unavailable) and not service.leaving.is_set():
            service.warn(refusal.kind, f"{name}: {refusal.message}")
        reply = error_reply(number, refusal, name)
        del refusal  # its traceback holds this frame, and with it the whole answer
    if method:
        service.metrics.timed(method.name, time.perf_counter() - began)
    return None if request.id is UNSET else reply


def _not_found(name: str) -> MethodNotFound:
    close = difflib.get_close_matches(name[:64], METHODS, 1)
    hint = f"did you mean {close[0]}?" if close else "rpc.discover lists those there are"
    return MethodNotFound(f"{printable(name[:64])}: there is no such method; {hint}")


def _no_params(text: Raw) -> Raw:
    if b"".join(bytes(text).split()) not in (b"[]", b"null"):
        raise InvalidParams("`params` must be an object, with each parameter by name")
    return Raw(b"{}")


def _params(method: Method, text: Raw) -> Params:
    try:
        return _PARAMS[method.name](text)
    except _UNDECODABLE as error:
        fields = ", ".join(method.params.__struct_fields__) or "no parameters"
        hint = f"; it takes {fields}" if "unknown field" in str(error) else ""
        raise InvalidParams(_complaint(error) + hint) from None


async def _call(exchange: _Exchange, method: Method, params: Params, request: RequestId) -> object:
    service, peer = exchange.service, exchange.peer
    if service.leaving.is_set():
        raise service.shutdown_error()
    call = Call(service, peer, method, params, request)
    exchange.calls.append(call)
    try:
        return await HANDLERS[method.name](call, params)
    finally:
        try:
            # An answer, even a refusal, may tell of what another call has only just changed.
            if service.engine.registry.changes:
                await service.engine.committed()
        finally:
            call.close()
        if call.void:
            raise call.void
