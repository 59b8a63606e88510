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


def main(descriptor_limit: int, home: str) -> None:
    engine = control.take(descriptor_limit)
    linux.ProcessTitle(b"brood-detacher").take()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so the kernel reaps the forks
    while (request := control.receive(engine))[0]:
        for line in request[1]:
            if not linux.fork():
                try:
                    engine.close()
                    _detach(line.fileno())
                finally:
                    os._exit(0)
            line.close()


def _detach(line: int) -> None:
    with open(line, "rb", closefd=False) as file:
        spec = marshal.loads(file.read())
    actions = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_WRONLY, 0) for number in (1, 2)]
    if spec["payload"] is not None:
        command.hand_over(spec["payload"], actions)
    try:
        answer = command.Command(spec, actions).start()
    except command.CannotStart as error:
        answer = error.args[1]
    os.write(line, marshal.dumps(answer))
