"""The keepers on this machine: making them, reusing them, retiring them and finding them again."""

import asyncio
import contextlib
import itertools
import os
import socket
from collections import defaultdict

from brood_engine.keepers.connection import KeeperConnection
from brood_engine.keepers.forks import Forks
from brood_engine.keepers.interpreters import Interpreter, Interpreters
from brood_engine.keepers.launch import Launch, find_shell, install_command
from brood_engine.keepers.link import REBOOTED, Link
from brood_engine.keepers.spares import Spares
from brood_engine.keepers.strays import kill_strays
from brood_engine.log import log
from brood_keeper import contract
from brood_protocol.errors import Conflict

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
        self._interpreters = Interpreters(home, zygote, self._retire_spares)
        self._spares: defaultdict[Interpreter | None, Spares] = defaultdict(Spares)
        """By the warm interpreter that they are forks of."""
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
        interpreter = self._interpreters.find(launch)
        spares = self._spares[interpreter]
        # A warm keeper forks its next body after each one, so two of them take turns.
        is_resting = interpreter is not None and len(spares) == 1 and interpreter.keepers < 2
        spare = None if is_resting else spares.take(rested=interpreter is not None)
        return spare or self._create(interpreter)

    def release(self, link: Link) -> None:
        assert isinstance(link, KeeperConnection)
        # A keeper of an earlier engine may run older code.
        is_current = link.interpreter is None or link.interpreter.is_open
        if link.fresh and link.connected and is_current:
            link.cancel_stop_timer()
            self._spares[link.interpreter].add(link)
        else:
            link.retire()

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
            self.release(self._create(None))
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
        self._interpreters.close()
        self._spares[None].close()
        self._forks.close()

    def _entries(self) -> list[str]:
        """Twice, because one listing can miss a socket that is renamed meanwhile."""
        return os.listdir(contract.KEEPERS) + os.listdir(contract.KEEPERS)

    def _create(self, interpreter: Interpreter | None) -> KeeperConnection:
        keeper = KeeperConnection(self._home, next(self._names), True, self._on_end)
        with contextlib.ExitStack() as undo:
            listener = undo.enter_context(socket.socket(socket.AF_UNIX))
            undo.callback(keeper.retire)
            listener.bind(keeper.path + contract.UNBORN)
            listener.listen(128)
            keeper.connect(contract.UNBORN)
            undo.pop_all()
        if interpreter:
            keeper.interpreter = interpreter
            interpreter.keepers += 1
        (interpreter or self._forks).request(keeper.path, listener)
        return keeper

    def _retire_spares(self, interpreter: Interpreter) -> None:
        if (spares := self._spares.pop(interpreter, None)) is not None:
            spares.close()

    def _on_end(self, keeper: KeeperConnection) -> None:
        if keeper in self._spares.get(keeper.interpreter, ()):
            self._spares[keeper.interpreter].retire(keeper)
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
