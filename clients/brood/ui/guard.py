"""Who may reach the page, and what a browser may do with it.

The secret is the first part of every path. It is not a cookie, because a browser sends those to
every port of a host, and so to any server that a worker runs.
"""

import hmac
import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# With any port, since a tunnel can change it. Any other name could be rebound by its owner.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Serves `app` under `path`, to requests that name this machine and come from no other page."""

    def __init__(self, app: ASGIApp) -> None:
        self._secret = secrets.token_urlsafe(18)
        self._single_use: str | None = None
        self.path = f"/{self._secret}/"
        self._app = Router([Mount(self.path, app)])

    def single_use_path(self) -> str:
        """It leads to `path` once. It is for a browser's command line, which all users can read."""
        self._single_use = secrets.token_urlsafe(18)
        return f"/{self._single_use}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._own_answer(scope) or self._app)(scope, receive, send_with_headers)

    def _own_answer(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            return PlainTextResponse("Open this page as 127.0.0.1 or localhost.\n", 403)
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("A page from another origin may not call this one.\n", 403)
        given = scope["path"].removeprefix("/").partition("/")[0].encode()
        if self._single_use and hmac.compare_digest(given, self._single_use.encode()):
            self._single_use = None
            return RedirectResponse(self.path, 303)
        if not hmac.compare_digest(given, self._secret.encode()):
            advice = "Open the whole address that `brood ui` printed. It changes at each start.\n"
            return PlainTextResponse(advice, 403)
        return None
