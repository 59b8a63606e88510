"""What the core needs from a transport, and what the engine's HTTP responses mean.

A lost connection is an OSError everywhere. `Unreachable` is the one that no retry can mend.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

from brood._core.refusal import Json, exception_for
from brood.endpoint import Endpoint, Unreachable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine, Mapping
    from typing import Any, Protocol, TypeVar

    T = TypeVar("T")

    class Codec(Protocol):
        def encode(self, value: Any, /) -> bytes: ...
        def decode(self, data: bytes, /) -> Any: ...

    class Readable(Protocol):
        async def read(self) -> bytes:
            """The next part; nothing at the end."""

        async def close(self) -> None: ...

    class Response(Readable, Protocol):
        """An HTTP response whose body is still to be read. Header names are in lower case."""

        status: int

        @property
        def headers(self) -> Mapping[str, str]: ...

    class WebSocket(Protocol):
        async def send(self, message: bytes) -> None: ...

        async def receive(self, timeout: float | None) -> bytes | None:
            """The next message, or None once `timeout` has passed."""

        async def close(self) -> None: ...


_GATEWAY_ERRORS = (502, 503, 504)  # what a reverse proxy answers while the engine restarts

_numbers = iter(range(1, 1 << 53))


class NoAnswer(OSError):
    """The connection is open, but the engine stayed silent for longer than the `timeout`."""


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine over the blocking transport, where its first step is also its last."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        value: T = end.value
        return value
    raise RuntimeError("a blocking call of Brood's suspended")


class Transport(ABC):
    """The connections to one engine. Threads, or tasks, may share them."""

    def __init__(self, endpoint: Endpoint, codec: Codec) -> None:
        self.endpoint, self.codec = endpoint, codec

    @abstractmethod
    async def request(self, path: str, body: bytes | None, timeout: float | None) -> Response:
        """POST `body`, or GET if there is none. The caller closes the response."""

    @abstractmethod
    async def open_websocket(self) -> WebSocket:
        """A connection for one subscriber, so that a slow reader holds up nothing else."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def run_blocking(self, function: Callable[..., object], *args: Any) -> None:
        """Call something slow, without holding up other calls."""

    @abstractmethod
    async def finish(self, cleanup: Coroutine[Any, Any, None]) -> None:
        """Run `cleanup` to its end, even if the task is cancelled again."""

    @abstractmethod
    async def close(self) -> None:
        """Close the connections that no call is using, and the others once they are free."""

    def encode_request(self, method: str, params: Json) -> tuple[int, bytes]:
        """A JSON-RPC request and its id."""
        number, given = next(_numbers), {k: v for k, v in params.items() if v is not None}
        request = {"jsonrpc": "2.0", "id": number, "method": method, "params": given}
        return number, self.codec.encode(request)

    async def check_health(self, timeout: float) -> None:
        """Return once the engine has answered, and so has named its journal."""
        response = await self.request("/health", None, timeout)
        await read_all(response)
        if response.status in _GATEWAY_ERRORS:
            raise ConnectionError(f"HTTP {response.status}")

    async def exchange(self, number: int, request: bytes, timeout: float | None) -> Json:
        """The reply to the request with this id. If this is interrupted, its wait is withdrawn."""
        response = await self.request("/rpc", request, timeout)
        if response.status != 200 or "json" not in response.headers.get("content-type", ""):
            raise await self.error_in(response)
        reply: Json = self.codec.decode(await read_all(response))
        return reply

    async def error_in(self, response: Response) -> Exception:
        """The exception for a response that does not hold what was asked for."""
        status, address, body = response.status, self.endpoint.address, await read_all(response)
        if status == 401:
            fault = "is wrong" if self.endpoint.token else "is not set"
            return Unreachable(
                f"the engine at {address} wants its token (401), and BROOD_TOKEN {fault}; "
                "set it to what the file `token` in the engine's state folder holds"
            )
        if status == 403:
            return Unreachable(
                f"the engine at {address} refused access (403); "
                "check that no proxy on the way blocks the request or adds an Origin header"
            )
        if "json" in response.headers.get("content-type", ""):
            match self.codec.decode(body or b"null"):
                case {"error": {"code": _, "message": _} as error} | (
                    {"code": _, "message": _} as error
                ):
                    return exception_for(error)
        if status in _GATEWAY_ERRORS:
            return ConnectionError(f"HTTP {status}")
        if status == 413:
            return Unreachable(f"the request is too large for {address} (413); send less at once")
        return not_an_engine(self.endpoint, f"HTTP {status} and no JSON-RPC")


def not_an_engine(endpoint: Endpoint, answer: str) -> Unreachable:
    return Unreachable(
        f"{endpoint.address} answered with {answer}; check that a Brood engine is there"
    )


async def read_all(response: Readable) -> bytes:
    """Read to the end, and close."""
    parts = []
    try:
        while part := await response.read():
            parts.append(part)
    finally:
        await response.close()
    return b"".join(parts)
