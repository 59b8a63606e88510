"""How the zygote and the detacher start, and take requests from `brood_engine.keepers.forks`."""

from __future__ import annotations

import _socket
import os
import resource
import sys

from brood_keeper.platform.linux import open_descriptors, signal


def take(descriptor_limit: int) -> _socket.socket:
    """The socket that came as standard input."""
    control = _socket.socket(fileno=os.dup(0))
    _start_clean(descriptor_limit, keep=control.fileno())
    return control


def receive(control: _socket.socket) -> tuple[bytes, list[_socket.socket]]:
    """A name, which is empty once the engine has gone, and the socket that came with it."""
    name, rights, _, _ = control.recvmsg(4096, _socket.CMSG_SPACE(4), _socket.MSG_CMSG_CLOEXEC)
    return name, [_socket.socket(fileno=int.from_bytes(r[2], sys.byteorder)) for r in rights]


def _start_clean(descriptor_limit: int, keep: int) -> None:
    """Undo all that the engine, or whoever started it, would pass on to a command."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    for descriptor in open_descriptors():
        if 2 < descriptor != keep:
            os.closerange(descriptor, descriptor + 1)
    os.close(0)
    os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(descriptor_limit, hard), hard))
