"""The ASGI application: every route but the WebSocket."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from brood_engine.core.streams import STREAM_NAMES
from brood_engine.rpc.dispatch import Exchange
from brood_engine.rpc.service import Service
from brood_engine.transport.access import Access, problem
from brood_engine.transport.http import HttpProtocol
from brood_engine.transport.raw_output import RawOutputRoute

_JSON = b"content-type", b"application/json"
_LARGEST_JOINED = 1 << 16  # joining copies the body


def application(service: Service) -> ASGIApp:
    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def metrics(request: Request) -> Response:
        page, media_type = service.metrics.exposition()
        return Response(page, media_type=media_type)

    router = Router(
        [
            Route("/rpc", _RpcRoute(), methods=["POST"]),
            *(
                Route(f"/workers/{{id}}/{name}", RawOutputRoute(service, name), methods=["GET"])
                for name in STREAM_NAMES
            ),
            Route("/health", health),
            Route("/metrics", metrics),
            Route("/rpc", problem(405, "send JSON-RPC here with POST", {"Allow": "POST"})),
            Route("/ws", problem(426, "connect here with a WebSocket", {"Upgrade": "websocket"})),
        ]
    )

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        http, access = scope["state"]["http"], scope["state"]["access"]
        try:
            refusal = access.refusal(scope["path"], dict(scope["headers"]))
            await (refusal or router)(scope, receive, send)
        finally:
            http.next_request()

    return app


class _RpcRoute:
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        access: Access = scope["state"]["access"]
        http: HttpProtocol = scope["state"]["http"]
        body = await _read_body(scope, receive, access.largest)
        if body is None:
            await access.too_large()(scope, receive, send)
            return
        exchange = Exchange(access.service, http.peer, body)
        try:
            if reply := await exchange.reply:
                if len(reply) <= _LARGEST_JOINED:
                    http.join_head_and_body()
                headers = [_JSON, (b"content-length", b"%d" % len(reply))]
                await send({"type": "http.response.start", "status": 200, "headers": headers})
                await send({"type": "http.response.body", "body": reply})
            else:
                await Response(None, 204)(scope, receive, send)
        finally:
            exchange.close()


async def _read_body(scope: Scope, receive: Receive, most: int) -> bytes | None:
    """The request's body. None if it is too large, or if the client has gone."""
    if int(dict(scope["headers"]).get(b"content-length", 0)) > most:
        return None
    pieces, size = [], 0
    while (message := await receive())["type"] == "http.request":
        pieces.append(message["body"])
        if (size := size + len(message["body"])) > most:
            break
        if not message["more_body"]:
            return b"".join(pieces)
    return None
