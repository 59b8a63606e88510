"""HTTP for asyncio: raw output and large requests, which would hold up the shared WebSocket."""

import contextlib
import functools
import ssl
from collections.abc import Iterator
from typing import Self

import httpx

from brood._core.transport import NoAnswer
from brood.endpoint import Endpoint
from brood_common.home import SocketAddress

_trusted = functools.cache(ssl.create_default_context)


class AsyncResponse:
    def __init__(self, response: httpx.Response, opened: contextlib.AsyncExitStack) -> None:
        self.status, self.headers = response.status_code, response.headers
        self._body, self.close = response.aiter_bytes(), opened.aclose

    @classmethod
    async def open(
        cls, endpoint: Endpoint, path: str, body: bytes | None, timeout: float | None
    ) -> Self:
        async with contextlib.AsyncExitStack() as opened:
            url = endpoint.url or "http://brood"
            socket = None if endpoint.url else opened.enter_context(SocketAddress(endpoint.socket))
            client = httpx.AsyncClient(
                transport=httpx.AsyncHTTPTransport(
                    uds=socket, verify=_trusted() if url.startswith("https") else False
                ),
                base_url=url,
                headers={**endpoint.headers(), "Content-Type": "application/json"},
                timeout=httpx.Timeout(timeout, connect=10),
                trust_env=False,
            )
            opened.push_async_callback(client.aclose)
            with _as_os_error():
                request = client.stream("POST" if body else "GET", path, content=body)
                response = await opened.enter_async_context(request)
            endpoint.note_response(response.headers.get("brood-journal"))
            return cls(response, opened.pop_all())

    async def read(self) -> bytes:
        with _as_os_error():
            return await anext(self._body, b"")


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except httpx.ReadTimeout as error:
        raise NoAnswer from error
    except httpx.TransportError as error:
        cause: BaseException | None = error
        while cause and not (isinstance(cause, OSError) and cause.errno):
            cause = cause.__cause__ or cause.__context__
        raise cause or ConnectionResetError(f"the connection failed: {error}") from None
