"""The process that starts detached commands. Unlike the zygote it is no subreaper.

For each there is a fork, which reads a `CommandSpec` from the socket that the engine sent, starts
the command, writes its pid or a refusal, and exits. So the command is under nothing of ours.
"""

from __future__ import annotations

import marshal
import os

from brood_keeper import command, control
from brood_keeper.platform import linux
from brood_keeper.platform.linux import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from brood_keeper.platform.spawn import Redirect


def main(descriptor_limit: int) -> None:
    engine = control.take(descriptor_limit)
    os.chdir("/")
    linux.ProcessTitle(b"brood-detacher").take()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so the kernel reaps the forks
    while (request := control.receive(engine))[0]:
        for connection in request[1]:
            if not linux.fork():
                try:
                    engine.close()
                    _detach(connection.fileno())
                finally:
                    os._exit(0)
            connection.close()


def _detach(connection: int) -> None:
    with open(connection, "rb", closefd=False) as file:
        spec = marshal.loads(file.read())
    redirects: list[Redirect] = [(1, (os.devnull, os.O_WRONLY)), (2, 1)]
    answer: int | str
    if spec["payload"] is not None:
        command.attach_payload(spec["payload"], redirects)
    try:
        answer = command.start(spec, redirects)
    except command.CannotStart as error:
        answer = error.args[1]
    os.write(connection, marshal.dumps(answer))
