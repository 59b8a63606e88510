"""What is served by ASGI: every route but `POST /rpc` and the WebSocket."""

from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from brood_engine.rpc import dispatch
from brood_engine.rpc.service import Service
from brood_engine.transport.access import problem
from brood_engine.transport.raw_output import RawOutputRoute
from brood_protocol import errors
from brood_protocol.data import STREAMS

_STATUS = {errors.UnknownWorker: 404, errors.Expired: 410, errors.InvalidParams: 400}


def application(service: Service) -> Starlette:
    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def metrics(request: Request) -> Response:
        page, media_type = service.metrics.exposition()
        return Response(page, media_type=media_type)

    async def refuse(request: Request, error: Exception) -> Response:
        refusal = service.refusal_for(error)
        return JSONResponse(dispatch.error_object(refusal, "read"), _STATUS.get(type(refusal), 503))

    routes = [
        *(
            Route(f"/workers/{{id}}/{stream}", RawOutputRoute(service, stream), methods=["GET"])
            for stream in STREAMS
        ),
        Route("/health", health),
        Route("/metrics", metrics),
        Route("/rpc", problem(405, "send JSON-RPC here with POST", {"Allow": "POST"})),
        Route("/ws", problem(426, "connect here with a WebSocket", {"Upgrade": "websocket"})),
    ]
    handlers: dict[Any, Any] = dict.fromkeys((errors.Refusal, OSError), refuse)
    return Starlette(routes=routes, exception_handlers=handlers)
