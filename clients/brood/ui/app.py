"""The routes behind the page. They can look and cancel, and nothing else.

Each call is tried once, so that the page learns at once that the engine is away.
"""

import mimetypes
from pathlib import Path
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from brood._api.channel import Codec
from brood._core.client import new_key
from brood._core.output import OutputReader
from brood._core.refusal import Json, Refused, result_of
from brood._transport.asynchronous import AsyncTransport
from brood.endpoint import Endpoint
from brood.ui import output
from brood_protocol.params import Id

LOOKING = frozenset(
    "attempts gathers history pools read screen sessions stats worker workers".split()
)
"""The methods that are passed on as they are. None of them claims or observes anything."""

_PATIENCE = 60.0
_LARGEST_REQUEST = 1 << 20
_REPLACED = "the engine's state folder was replaced; reload the page"


class _Cancel(msgspec.Struct, forbid_unknown_fields=True):
    id: Id


def application(endpoint: Endpoint, by: str) -> Starlette:
    transport = AsyncTransport(endpoint, Codec())

    async def call(method: str, params: Json) -> Any:
        try:
            reply = await transport.exchange(*transport.encode_request(method, params), _PATIENCE)
            return result_of(reply, method)
        except Refused as refusal:
            if "journal" in refusal.data:  # the state folder was replaced; go on with the new one
                endpoint.journal = None
                raise HTTPException(409, _REPLACED) from None
            raise

    async def reader(position: output.Position) -> OutputReader:
        chunk = await call("read", {"id": position.id, "stream": position.stream, "limit": 0})
        return OutputReader(transport, position.id, position.stream, position.offset, chunk["size"])

    async def api(request: Request) -> Response:
        method, body = request.path_params["method"], await _body(request)
        if request.headers.get("brood-journal", endpoint.journal) != endpoint.journal:
            raise HTTPException(409, _REPLACED)
        if method in LOOKING:
            result = await call(method, msgspec.json.decode(body, type=dict[str, Any]))
        elif method == "cancel":
            worker = msgspec.json.decode(body, type=_Cancel).id
            result = await call(method, {"id": worker, "by": by, "wait": False, "key": new_key()})
        elif method == "search":
            search = msgspec.json.decode(body, type=output.Search)
            result = await output.search(await reader(search), search.text)
        else:
            raise HTTPException(403, "the web view can only look and cancel")
        return _json({"result": result, "journal": endpoint.journal, "remote": bool(endpoint.url)})

    async def download(request: Request) -> Response:
        position = msgspec.convert(dict(request.query_params), output.Position, strict=False)
        name = f"worker-{position.id}-{position.stream}.log"
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        content = output.whole(await reader(position))
        return StreamingResponse(content, headers=headers, media_type="application/octet-stream")

    mimetypes.add_type("text/javascript", ".js")  # a browser runs a module of no other type
    routes = [
        Route("/api/{method}", api, methods=["POST"]),
        Route("/download", download),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]
    errors = HTTPException, Refused, OSError, msgspec.DecodeError, UnicodeError, ClientDisconnect
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(errors, _explain))


async def _body(request: Request) -> bytes:
    body = b""
    async for part in request.stream():
        if len(body := body + part) > _LARGEST_REQUEST:
            raise HTTPException(413, "the request is larger than 1 MiB")
    return body


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code)
    if isinstance(error, Refused):
        return _json({"error": error.cause, "kind": error.kind})
    if isinstance(error, OSError):
        return _json({"error": error.strerror or str(error) or "it does not answer"}, 503)
    return _json({"error": str(error)}, 400)


def _json(content: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")
