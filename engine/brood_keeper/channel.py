"""A keeper's connection to an engine. It never blocks, so a stopped engine holds up no worker."""

from __future__ import annotations

import os
import select

from brood_keeper import contract

TYPE_CHECKING = False
if TYPE_CHECKING:
    from brood_keeper.contract import Request, Response

_FIRST_READ, _LARGE_READ = 8192, 65536  # even an unused buffer costs a keeper memory


class Channel:
    __slots__ = ("_poller", "_received", "socket", "unsent")

    def __init__(self, poller: select.poll) -> None:
        self.socket = -1
        """Negative while no engine is connected."""
        self.unsent = bytearray()
        self._poller, self._received = poller, bytearray()

    def open(self, socket: int) -> None:
        self.socket = socket
        os.set_blocking(socket, False)
        self._poller.register(socket, select.POLLIN)

    def close(self) -> None:
        if self.socket >= 0:
            self._poller.unregister(self.socket)
            os.close(self.socket)
            self.socket = -1
            self._received.clear()
            self.unsent.clear()

    def receive(self) -> list[Request]:
        """The requests that have arrived. Closes if the engine has gone."""
        try:
            data = os.read(self.socket, _LARGE_READ if self._received else _FIRST_READ)
        except BlockingIOError:
            return []
        except ConnectionError:
            data = b""
        if not data:
            self.close()
        self._received += data
        return contract.unpack(self._received)

    def send(self, message: Response) -> None:
        """With no engine it is dropped, since the next one gets the whole state in the greeting."""
        if self.socket >= 0:
            self.unsent += contract.pack(message)
            self.flush()

    def flush(self) -> None:
        try:
            del self.unsent[: os.write(self.socket, self.unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self.unsent.clear()
        self._poller.register(self.socket, select.POLLIN | (select.POLLOUT if self.unsent else 0))
