"""A keeper's fork that is made while the keeper is idle, and waits to be the next body.

With large modules, forking and the first writes to shared pages take most of a short body's time.
"""

from __future__ import annotations

import _socket
import marshal
import os
import struct

from brood_keeper import command
from brood_keeper.platform import linux, spawn
from brood_keeper.platform.linux import signal
from brood_keeper.zygote import BecameBody

TYPE_CHECKING = False
if TYPE_CHECKING:
    from brood_keeper.contract import CommandSpec
    from brood_keeper.platform.spawn import Redirect

_DESCRIPTORS = struct.Struct("3i")  # for stdout, stderr and the call


class Standby:
    def __init__(self) -> None:
        """Raises OSError. In the fork it raises BecameBody, with a socket for `wait_for_call`."""
        self._socket, theirs = _socket.socketpair()
        try:
            inherited = linux.open_descriptors()
            self.pid = os.fork()
        except OSError:
            self._socket.close()
            theirs.close()
            raise
        if not self.pid:
            self._socket.detach()
            for descriptor in inherited:
                if 2 < descriptor != theirs.fileno():
                    os.closerange(descriptor, descriptor + 1)
            raise BecameBody(theirs)
        theirs.close()
        self._socket.setblocking(True)  # a module may have set a default timeout

    def start(self, spec: CommandSpec, redirects: list[Redirect]) -> bool:
        """False if it has died."""
        descriptors = _DESCRIPTORS.pack(*(source for _, source in redirects))
        try:
            # Until it has its own session, a signal to its group would reach every keeper.
            self._socket.recv(1)
            self._socket.sendmsg([b"!"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
            self._socket.sendall(marshal.dumps({**spec, "payload": None}))
        except OSError:
            self.discard()
            return False
        self._socket.close()
        return True

    def discard(self) -> None:
        self._socket.close()
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)


def wait_for_call(keeper: _socket.socket) -> CommandSpec:
    """Take the body's descriptors, and give its spec. Exits if the keeper goes instead."""
    try:
        os.setsid()
        keeper.setblocking(True)
        keeper.send(b"!")
        _, [rights], _, _ = keeper.recvmsg(1, _socket.CMSG_SPACE(_DESCRIPTORS.size))
        with open(keeper.detach(), "rb", buffering=0) as file:
            spec: CommandSpec = marshal.loads(file.readall())
        descriptors = _DESCRIPTORS.unpack(rights[2])
        spawn.redirect([*enumerate(descriptors, 1)])
        for descriptor in descriptors:
            if descriptor > command.PAYLOAD:
                os.close(descriptor)
        command.enter(spec)
    except BaseException:
        os._exit(126)
    return spec
