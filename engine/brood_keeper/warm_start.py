"""Turning a fork of the plain zygote into a warm interpreter. The plain zygote stays its parent."""

from __future__ import annotations

import _socket
import fcntl
import marshal
import os
import select

from brood_keeper import command
from brood_keeper.platform.linux import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from brood_keeper.contract import CommandSpec

LARGEST_SPEC = 1 << 20


def execute(control: _socket.socket, state_dir: int) -> NoReturn:
    """The `CommandSpec` on `control` is left there, for the interpreter to read too."""
    spec: CommandSpec = marshal.loads(control.recv(LARGEST_SPEC, _socket.MSG_PEEK))
    # An import may never return. Until it has, the kernel kills this process if the engine hangs
    # up, and being outside the keepers' group lets the plain zygote kill what it has started.
    fcntl.fcntl(control, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(control, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(control, fcntl.F_SETFL, os.O_ASYNC)
    hang_up = select.poll()
    hang_up.register(control, 0)
    if hang_up.poll(0):
        os._exit(0)
    keepers_group = os.getpgrp()
    os.setpgid(0, 0)
    # Python notes at its start what kind of files its streams are, and a body's are pipes.
    printed, pipe = os.pipe2(os.O_NONBLOCK)
    kept = control.fileno(), state_dir, os.dup(2), printed
    for descriptor in kept:
        os.set_inheritable(descriptor, True)
    os.dup2(pipe, 1)
    os.dup2(pipe, 2)
    os.close(pipe)
    signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGCHLD})  # threads inherit this
    numbers = [b"%d" % number for number in (os.getpid(), keepers_group, *kept)]
    command.enter(spec)
    os.execvpe(spec["argv"][0], [*spec["argv"], *numbers], command.environment(spec))
