"""Blocking HTTP and HTTPS to an engine at BROOD_URL."""

import contextlib
import http.client
import socket
import ssl
import sys
from collections.abc import Iterator
from urllib.parse import quote, urlsplit

from brood._core.transport import not_an_engine
from brood.endpoint import Endpoint, Unreachable

_READ_SIZE = 1 << 18
_CONNECT_TIMEOUT = 10
_SCHEMES = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}


class TcpConnection:
    """As `UnixConnection`."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        try:
            url = urlsplit(endpoint.address)
            if not (url.hostname and url.hostname.encode("idna")):
                raise ValueError
            host = url.netloc.rpartition("@")[2]
            self._http = _SCHEMES[url.scheme](host, timeout=_CONNECT_TIMEOUT)
            self._prefix = quote(url.path.rstrip("/"), safe="/%")
            self._http.connect()
        except ssl.SSLCertVerificationError as error:
            raise Unreachable(
                f"the certificate of {endpoint.url} is not trusted ({error.verify_message}); "
                "name its authority's file in SSL_CERT_FILE"
            ) from error
        except (KeyError, ValueError, OverflowError, http.client.InvalidURL):
            raise Unreachable(
                f"BROOD_URL is {endpoint.url!r}; write it like http://127.0.0.1:7700"
            ) from None
        except TimeoutError as error:
            raise OSError("connecting timed out") from error
        # A wait sends nothing, so only probes can tell that the other machine has gone.
        if sys.platform == "darwin":
            idle = socket.TCP_KEEPALIVE
        else:
            idle = socket.TCP_KEEPIDLE
        self._socket = self._http.sock
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._socket.setsockopt(socket.IPPROTO_TCP, idle, 30)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5)

    def request(
        self, path: str, headers: dict[str, str], body: bytes | None, timeout: float | None
    ) -> tuple[int, dict[str, str], Iterator[bytes]]:
        self._socket.settimeout(timeout)
        # A server that refuses a large request answers before it has read it all.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            self._http.request("POST" if body else "GET", self._prefix + path, body, headers)
        try:
            response = self._http.getresponse()
        except http.client.RemoteDisconnected:
            raise
        except http.client.HTTPException as error:
            raise not_an_engine(self._endpoint, "something other than HTTP") from error
        received = {name.lower(): value for name, value in response.getheaders()}
        if self._http.sock is None:  # the response has taken the socket, and will close it
            received["connection"] = "close"
        return response.status, received, _body(response)

    def close(self) -> None:
        self._http.close()


def _body(response: http.client.HTTPResponse) -> Iterator[bytes]:
    with response:
        try:
            yield from iter(lambda: response.read1(_READ_SIZE), b"")
            if response.length:  # `read1` takes an early end for a normal one
                raise http.client.IncompleteRead(b"")
        except http.client.HTTPException as error:
            raise ConnectionResetError("the engine closed the connection") from error
