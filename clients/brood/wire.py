"""The blocking HTTP transport.

`http.client` takes longer to import than a whole `brood` command takes to run, and `socket` spends
its import on enums, so this speaks the little HTTP/1.1 that the engine needs over `_socket`.
"""

from __future__ import annotations

import _socket
import time

from brood.endpoint import Endpoint, Outage, Unreachable
from brood_common.home import SocketAddress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

_READ_SIZE = 1 << 18
_LONGEST_LINE = 1 << 16
_CONNECT_TIMEOUT = 10
_ENGINE_IS_AWAY = (502, 503, 504)  # what a reverse proxy says during a restart


class Connection:
    """One keep-alive connection, made when first needed and again after a loss. One call at a time.

    A loss raises OSError. `Unreachable` is the one OSError that no retry can mend.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._socket: _socket.socket | None = None
        self._received = b""
        self._prefix = ""
        self._headers = "Host: brood\r\n"

    def post(self, body: bytes) -> bytes:
        """The engine's reply to a JSON-RPC request."""
        try:
            status, headers = self._request("POST", "/rpc", body)
            return self._json(status, headers)
        except BaseException:
            self.close()  # or the next call would read this one's reply
            raise

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
        self._socket, self._received = None, b""

    def _connect(self) -> _socket.socket:
        if self._endpoint.url:
            return self._connect_url(self._endpoint.url)
        connection = _socket.socket(_socket.AF_UNIX)
        try:
            with SocketAddress(self._endpoint.socket) as address:
                connection.connect(address)
        except BaseException:
            connection.close()
            raise
        return connection

    def _connect_url(self, text: str) -> _socket.socket:
        import socket
        from urllib.parse import quote, urlsplit

        token = self._endpoint.token
        if not (token.isascii() and token.isprintable()):
            raise Unreachable("BROOD_TOKEN is not a token; copy the engine's `token` file into it")
        try:
            url = urlsplit(text)
            port = url.port or {"http": 80, "https": 443}[url.scheme]
            host = (url.hostname or "").encode("idna").decode()
            if not host or url.scheme not in ("http", "https"):
                raise ValueError(text)
        except (KeyError, ValueError):
            raise Unreachable(
                f"BROOD_URL is {text!r}; write it like http://127.0.0.1:7700"
            ) from None
        self._prefix = quote(url.path.rstrip("/"), safe="/%")
        self._headers = f"Host: [{host}]:{port}\r\n" if ":" in host else f"Host: {host}:{port}\r\n"
        if token:
            self._headers += f"Authorization: Bearer {token}\r\n"
        connection = socket.create_connection((host, port), _CONNECT_TIMEOUT)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A wait sends nothing, so only probes can tell that the other machine has gone.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5)
        if url.scheme == "https":
            import ssl

            try:
                connection = ssl.create_default_context().wrap_socket(
                    connection, server_hostname=host
                )
            except ssl.SSLCertVerificationError as error:
                raise Unreachable(
                    f"the certificate of {text} is not trusted ({error.verify_message}); "
                    "name its authority's file in SSL_CERT_FILE"
                ) from error
        connection.settimeout(None)
        return connection

    def _request(self, method: str, path: str, body: bytes = b"") -> tuple[int, dict[str, str]]:
        """Send a request; give the response's status and headers, and leave its body unread."""
        if self._socket is None:
            self._socket = self._connect()
            self._endpoint.reached = True
        head = f"{method} {self._prefix}{path} HTTP/1.1\r\n{self._headers}"
        if body:
            head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        try:
            self._socket.sendall(f"{head}\r\n".encode() + body, _send_flags(self._socket))
        except (BrokenPipeError, ConnectionResetError):
            pass  # a server that refuses a large request answers before it has read it all
        first, *lines = self._until(b"\r\n\r\n").decode("latin-1").split("\r\n")
        if not (first.startswith("HTTP/1.") and first[9:12].isdecimal()):
            raise self._not_an_engine("something other than HTTP")
        fields = (line.partition(":") for line in lines)
        return int(first[9:12]), {name.lower(): value.strip() for name, _, value in fields}

    def _json(self, status: int, headers: dict[str, str]) -> bytes:
        """The body of a response that should hold the engine's JSON."""
        address = self._endpoint.address
        if status == 401:
            fault = "is wrong" if self._endpoint.token else "is not set"
            raise Unreachable(
                f"the engine at {address} wants its token (401), and BROOD_TOKEN {fault}; "
                "set it to what the file `token` in the engine's home holds"
            )
        if status == 403:
            raise Unreachable(
                f"the engine at {address} refused access (403); "
                "check that no proxy on the way blocks the request or adds an Origin header"
            )
        body = b"" if status == 204 else b"".join(self._body(headers))
        if status == 204 or "json" in headers.get("content-type", ""):
            return body
        if status in _ENGINE_IS_AWAY:
            raise ConnectionError(f"HTTP {status}")
        if status == 413:
            raise Unreachable(f"the request is too large for {address} (413); send less at once")
        raise self._not_an_engine(f"HTTP {status} and no JSON")

    def _not_an_engine(self, answer: str) -> Unreachable:
        return Unreachable(
            f"{self._endpoint.address} answered with {answer}; check that a Brood engine is there"
        )

    def _body(self, headers: dict[str, str]) -> Iterator[bytes]:
        if "chunked" in headers.get("transfer-encoding", ""):
            while size := int(self._until(b"\r\n").partition(b";")[0], 16):
                yield from self._exactly(size)
                self._until(b"\r\n")
            while self._until(b"\r\n"):
                pass
        elif "content-length" in headers:
            yield from self._exactly(int(headers["content-length"]))
        else:
            raise self._not_an_engine("a body of no stated length")
        if headers.get("connection", "").lower() == "close":
            self.close()

    def _exactly(self, count: int) -> Iterator[bytes]:
        while count:
            data = self._received or self._receive(min(count, _READ_SIZE))
            piece, self._received = data[:count], data[count:]
            count -= len(piece)
            yield piece

    def _until(self, end: bytes) -> bytes:
        while end not in self._received:
            if len(self._received) > _LONGEST_LINE:
                raise self._not_an_engine("something other than HTTP")
            self._received += self._receive(_LONGEST_LINE)
        found, _, self._received = self._received.partition(end)
        return found

    def _receive(self, size: int) -> bytes:
        if self._socket is None or not (data := self._socket.recv(size)):
            raise ConnectionResetError("the engine closed the connection")
        return data


def _send_flags(connection: _socket.socket) -> int:
    """A lost engine must not raise SIGPIPE, whatever the caller did with it. TLS takes no flags."""
    return _socket.MSG_NOSIGNAL if type(connection) is _socket.socket else 0


def probe(endpoint: Endpoint) -> OSError | None:
    """Why the engine does not answer a plain call, if it does not. Blocks."""
    connection = Connection(endpoint)
    try:
        connection.post(b'{"jsonrpc":"2.0","id":0,"method":"engine.info"}')
    except OSError as error:
        return error
    finally:
        connection.close()
    return None


def copy_output(
    endpoint: Endpoint,
    worker: int,
    stream: str,
    write: Callable[[bytes], object],
    offset: int = 0,
    size: int | None = None,
) -> int:
    """Pass a stream's bytes from `offset` up to `size` to `write`; return how many were missing.

    With no `size`, follow the stream until the worker has settled. Restarts are ridden out. If the
    engine has no such output, all that `size` promises is missing; with no `size` it is a Refusal.
    """
    connection, missing = Connection(endpoint), 0
    try:
        for start, piece in _pieces(connection, worker, stream, offset, size):
            missing += start - offset
            offset = start + len(piece)
            if piece:
                write(piece)
    finally:
        connection.close()
    return missing if size is None else missing + max(size - offset, 0)


def _pieces(
    connection: Connection, worker: int, stream: str, offset: int, size: int | None
) -> Iterator[tuple[int, bytes]]:
    """Bytes, with where they start. A generator, so that the writer's OSErrors are not retried."""
    outage, follow = None, "&follow=1" if size is None else ""
    while size is None or offset < size:
        asked = offset
        try:
            path = f"/workers/{worker}/{stream}?offset={offset}{follow}"
            status, headers = connection._request("GET", path)
            if status != 200:
                refusal = _refusal(connection._json(status, headers))
                if size is None:
                    raise refusal
                return
            offset = int(headers.get("brood-offset", offset))
            if size is not None and offset >= size:
                return
            yield offset, b""
            for piece in connection._body(headers):
                yield offset, piece if size is None else piece[: size - offset]
                offset += len(piece)
                if size is not None and offset >= size:
                    return
            if offset == asked:  # a response also ends before a gap, so only an empty one is final
                return
        except OSError as error:
            connection.close()
            outage = outage or Outage(connection._endpoint)
            time.sleep(outage.pause(error))


def _refusal(body: bytes) -> Exception:
    """The Refusal in an output route's error. Raises ConnectionError for one worth a retry."""
    import json

    from brood_protocol.errors import REFUSALS, InternalError

    error = json.loads(body)
    data = error.get("data") or {}
    if data.get("retry"):
        raise ConnectionError(error["message"])
    return REFUSALS.get(error["code"], InternalError)(error["message"], **data)
