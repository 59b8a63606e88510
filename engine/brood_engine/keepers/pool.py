"""The keepers on this machine: making them, reusing them, retiring them and finding them again."""

import asyncio
import contextlib
import itertools
import os
import socket

from brood_engine.keepers.connection import KeeperConnection
from brood_engine.keepers.forks import Forks
from brood_engine.keepers.launch import Launch, find_shell, install_command
from brood_engine.keepers.link import REBOOTED, Link
from brood_engine.keepers.strays import kill_strays
from brood_engine.log import log
from brood_keeper import contract
from brood_protocol.errors import Conflict

_SPARES = 2
_RETIRE_AFTER = 3.0
_GREETING_WAIT = 10.0


class Pool:
    """The launcher for this machine. The working directory must be the state folder, `home`."""

    def __init__(self, home: str, zygote: Forks) -> None:
        self._home = home
        os.makedirs(contract.KEEPERS, 0o700, exist_ok=True)
        install_command()
        find_shell()  # now, since a folder on PATH may hang later
        self._loop = asyncio.get_running_loop()
        self._forks = zygote
        prefix = os.urandom(6).hex()
        self._names = (f"{prefix}-{number}" for number in itertools.count())
        self._idle: dict[KeeperConnection, None] = {}
        self._unneeded = 0
        """The fewest that were idle since the retirement timer was set."""
        self._retirement: asyncio.TimerHandle | None = None
        self._killed: list[KeeperConnection] = []
        self._cleanup: asyncio.Task[None] | None = None

    def check(self, resources: dict[str, float] | None) -> None:
        if resources is not None:
            raise Conflict(
                "`resources` asks for a cluster, and this engine has joined none; "
                "leave it out, or start the engine with: brood serve --ray ADDRESS"
            )

    def acquire(self, launch: Launch) -> Link:
        self.check(launch.resources)  # it may have been queued under an engine that had a cluster
        if not self._idle:
            return self._create()
        keeper, _ = self._idle.popitem()
        self._unneeded = min(self._unneeded, len(self._idle))
        return keeper

    def release(self, link: Link) -> None:
        assert isinstance(link, KeeperConnection)
        # A keeper of an earlier engine may run older code.
        if not (link.fresh and link.connected):
            link.retire()
            return
        self._idle[link] = None
        if self._retirement is None:
            self._plan_retirement()

    async def recover(self, rebooted: bool) -> list[Link]:
        names = {entry.partition(".")[0] for entry in self._entries()}
        keepers = [KeeperConnection(self._home, name, False, self._on_end) for name in names]
        unheard, all_heard = set(keepers), asyncio.Event()

        def heard(link: Link) -> None:
            if link.lost or (link.known and isinstance(link, KeeperConnection) and link.connected):
                unheard.discard(link)
            if not unheard:
                all_heard.set()

        for keeper in keepers:
            keeper.listener = heard
            # In this order, since the first is renamed to the second.
            if not (keeper.connect(contract.UNBORN) or keeper.connect(contract.LISTENING)):
                self._on_end(keeper)
        with contextlib.suppress(OSError):  # the first worker would otherwise wait for the zygote
            self.release(self._create())
        if unheard:
            try:
                await asyncio.wait_for(all_heard.wait(), _GREETING_WAIT)
            except TimeoutError:
                log.warning("%d keepers have not answered yet", len(unheard))
        for keeper in keepers:
            if rebooted and keeper.lost:
                # A power cut can undo the rename, or the commit, that "never started" rests on.
                keeper.known, keeper.lost = False, REBOOTED
        return [*keepers]

    def close(self) -> None:
        while self._idle:
            self._idle.popitem()[0].retire()
        self._forks.close()

    def _entries(self) -> list[str]:
        """Twice, because one listing can miss a socket that is renamed meanwhile."""
        return os.listdir(contract.KEEPERS) + os.listdir(contract.KEEPERS)

    def _create(self) -> KeeperConnection:
        keeper = KeeperConnection(self._home, next(self._names), True, self._on_end)
        with contextlib.ExitStack() as undo:
            listener = undo.enter_context(socket.socket(socket.AF_UNIX))
            undo.callback(keeper.retire)
            listener.bind(keeper.path + contract.UNBORN)
            listener.listen(128)
            keeper.connect(contract.UNBORN)
            undo.pop_all()
        self._forks.request(keeper.path, listener)
        return keeper

    def _plan_retirement(self) -> None:
        self._retirement, self._unneeded = None, len(self._idle)
        if len(self._idle) > _SPARES:
            self._retirement = self._loop.call_later(_RETIRE_AFTER, self._retire_some)

    def _retire_some(self) -> None:
        surplus = min(self._unneeded, len(self._idle)) - _SPARES
        for keeper in list(self._idle)[: max(0, min(surplus, 64))]:
            del self._idle[keeper]
            self._unneeded -= 1
            keeper.retire()
        if surplus > 64:
            self._loop.call_soon(self._retire_some)
        else:
            self._plan_retirement()

    def _on_end(self, keeper: KeeperConnection) -> None:
        if keeper in self._idle:
            del self._idle[keeper]
            keeper.retire()
            return
        with contextlib.suppress(OSError):
            keeper.read_record()
        never_ran = keeper.known and keeper.began is None
        if never_ran or (keeper.report and not keeper.report.alive):
            keeper.lose("its keeper is gone")
        else:
            self._killed.append(keeper)
            self._cleanup = self._cleanup or self._loop.create_task(self._kill_strays())

    async def _kill_strays(self) -> None:
        while killed := self._killed:
            self._killed = []
            try:
                await asyncio.to_thread(kill_strays, self._home, {c.name for c in killed})
            except (OSError, RuntimeError) as error:
                log.warning("could not look for the processes of a killed keeper: %s", error)
            for keeper in killed:
                keeper.lose("its keeper was killed")
        self._cleanup = None
