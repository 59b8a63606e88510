"""Raw output and large requests for asyncio, over HTTP, where they hold up no other call."""

import asyncio
import contextlib
import functools
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Callable

import httpx
import msgspec

from brood._api.transport import Transport
from brood.endpoint import Endpoint, Outage
from brood.errors import InvalidParams, WireError
from brood.websocket import authorization
from brood_common.home import SocketAddress

_trusted = functools.cache(ssl.create_default_context)


@contextlib.asynccontextmanager
async def _client(endpoint: Endpoint) -> AsyncIterator[httpx.AsyncClient]:
    with contextlib.nullcontext() if endpoint.url else SocketAddress(endpoint.socket) as path:
        url = endpoint.url or "http://brood"
        verify = _trusted() if url.startswith("https") else False
        try:
            async with httpx.AsyncClient(
                transport=httpx.AsyncHTTPTransport(uds=path, verify=verify),
                base_url=url,
                headers=authorization(endpoint),
                timeout=httpx.Timeout(None, connect=10),
                trust_env=False,
            ) as client:
                yield client
        except httpx.ConnectError as error:
            raise ConnectionRefusedError(str(error)) from error
        except httpx.TransportError as error:
            raise ConnectionResetError(f"the connection to the engine failed: {error}") from error


async def post(transport: Transport, request: bytes) -> bytes:
    async with _client(transport.endpoint) as client:
        headers = {"Content-Type": "application/json"}
        response = await client.post("/rpc", content=request, headers=headers)
    if _is_json(response):
        return response.content
    if response.status_code == httpx.codes.REQUEST_ENTITY_TOO_LARGE:
        raise InvalidParams(f"a request of {len(request)} bytes is too large; send less at once")
    raise ConnectionError(f"HTTP {response.status_code}")


async def copy_output(
    transport: Transport, worker: int, stream: str, write: Callable[[bytes], object], size: int
) -> int:
    missing = size
    async with contextlib.aclosing(_pieces(transport, worker, stream, size)) as pieces:
        async for piece in pieces:
            missing -= len(piece)
            await asyncio.to_thread(write, piece)  # a slow pipe must not stall the event loop
    return missing


async def _pieces(
    transport: Transport, worker: int, stream: str, size: int
) -> AsyncGenerator[bytes, None]:
    """What is stored of the first `size` bytes. A response ends at a gap or a restart."""
    offset, outage = 0, Outage(transport.endpoint)
    while offset < size:
        asked = offset
        try:
            async with (
                _client(transport.endpoint) as client,
                client.stream("GET", f"/workers/{worker}/{stream}?offset={offset}") as response,
            ):
                if not response.is_success:
                    await response.aread()
                    if _is_final(response):
                        return
                    raise ConnectionError(f"HTTP {response.status_code}")
                offset = int(response.headers.get("brood-offset", offset))
                async for piece in response.aiter_bytes():
                    if offset < size:
                        yield piece[: size - offset]
                    offset += len(piece)
            if offset == asked:
                return
        except OSError as error:
            await transport.pause(outage, error)


def _is_json(response: httpx.Response) -> bool:
    return "json" in response.headers.get("content-type", "")


def _is_final(response: httpx.Response) -> bool:
    if not _is_json(response):
        return response.is_client_error
    return not msgspec.json.decode(response.content, type=WireError).data.get("retry")
