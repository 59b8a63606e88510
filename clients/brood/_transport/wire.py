"""Blocking HTTP on the engine's unix socket.

`http.client` takes longer to import than a whole `brood` command takes to run, and `socket` spends
its import on enums, so this speaks the little HTTP/1.1 that the engine needs over `_socket`.
"""

from __future__ import annotations

import _socket

from brood._core.transport import not_an_engine
from brood.endpoint import Endpoint
from brood_common.home import SocketAddress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

_READ_SIZE = 1 << 18
_LONGEST_LINE = 1 << 16


class UnixConnection:
    """A keep-alive connection that carries one request at a time."""

    def __init__(self, endpoint: Endpoint, meanwhile: Callable[[], None] | None = None) -> None:
        self._endpoint, self._meanwhile, self._received = endpoint, meanwhile, b""
        self._socket = _socket.socket(_socket.AF_UNIX)
        try:
            with SocketAddress(endpoint.socket) as address:
                self._socket.connect(address)
        except BaseException:
            self.close()
            raise

    def request(
        self, path: str, headers: dict[str, str], body: bytes | None, timeout: float | None
    ) -> tuple[int, dict[str, str], Iterator[bytes]]:
        """The response's status, its headers, and its body, which is read as it is iterated."""
        head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: brood\r\n"
        head += "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        self._socket.settimeout(timeout)
        try:
            # A lost engine must not raise SIGPIPE, whatever the caller has done with that signal.
            self._socket.sendall(f"{head}\r\n".encode() + (body or b""), _socket.MSG_NOSIGNAL)
        except (BrokenPipeError, ConnectionResetError):
            pass  # a server that refuses a large request answers before it has read it all
        if self._meanwhile:
            self._meanwhile()
        first, *lines = self._until(b"\r\n\r\n").decode("latin-1").split("\r\n")
        if not (first.startswith("HTTP/1.") and first[9:12].isdecimal()):
            raise not_an_engine(self._endpoint, "something other than HTTP")
        fields = (line.partition(":") for line in lines)
        received = {name.lower(): value.strip() for name, _, value in fields}
        return int(first[9:12]), received, self._body(received)

    def close(self) -> None:
        self._socket.close()

    def _body(self, headers: dict[str, str]) -> Iterator[bytes]:
        if "chunked" in headers.get("transfer-encoding", ""):
            while size := int(self._until(b"\r\n"), 16):
                yield from self._exactly(size)
                self._until(b"\r\n")
            self._until(b"\r\n")
        else:
            yield from self._exactly(int(headers.get("content-length", 0)))

    def _exactly(self, count: int) -> Iterator[bytes]:
        while count:
            data = self._received or self._receive(min(count, _READ_SIZE))
            piece, self._received = data[:count], data[count:]
            count -= len(piece)
            yield piece

    def _until(self, end: bytes) -> bytes:
        while end not in self._received:
            if len(self._received) > _LONGEST_LINE:
                raise not_an_engine(self._endpoint, "something other than HTTP")
            self._received += self._receive(_LONGEST_LINE)
        found, _, self._received = self._received.partition(end)
        return found

    def _receive(self, size: int) -> bytes:
        if not (data := self._socket.recv(size)):
            raise ConnectionResetError("the engine closed the connection")
        return data
