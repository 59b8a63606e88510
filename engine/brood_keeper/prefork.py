"""Getting the zygote into a state that its forks can share.

A keeper pays, in memory and in time, for each page that it writes to. In CPython that includes the
pages of caches that fill on first use, so the zygote fills them. With `allocator`, this halves a
keeper's size. Neither is needed for a keeper to be correct.
"""

from __future__ import annotations

import _socket
import os

from brood_keeper import command, contract
from brood_keeper.keeper import Keeper
from brood_keeper.platform.linux import ProcessTitle

WARM_UPS = 10  # the interpreter rewrites a function once it has been called eight times

_SPEC = contract.Spec(
    worker=0,
    command=contract.CommandSpec(
        program=None,
        argv=[b"true"],
        payload=None,
        cwd=b"/",
        environ=b"PATH=/usr/bin:/bin",
        variables={b"N": b""},
        bin=b"/bin",
        umask=0o077,
        limits=None,
    ),
    stream_limit=1 << 20,
    report_bytes=1 << 20,
    merge=False,
    stdin=False,
    pty=None,
    memory=None,
    grace=0.0,
    deadline=None,
    announce=True,
)


def warm_up(path: str, title: ProcessTitle) -> None:
    """Be a keeper a few times, at `path`. The caller must have no children."""
    here = os.open(".", os.O_RDONLY)
    for _ in range(WARM_UPS):
        listener, engine = _socket.socket(_socket.AF_UNIX), _socket.socket(_socket.AF_UNIX)
        listener.bind(path + contract.UNBORN)
        listener.listen()
        engine.connect(path + contract.UNBORN)
        engine.send(contract.pack(("start", _SPEC)) + contract.pack(("retire",)))
        keeper = Keeper(here, (os.dup(here),), title, None)
        keeper.run(path.encode(), listener)
        os.unlink(path + contract.LISTENING)
        while keeper.is_busy:
            keeper.turn()
        keeper.close()
        engine.close()
        command.last_environment.clear()
    os.close(here)
