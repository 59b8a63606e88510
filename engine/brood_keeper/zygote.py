"""The lean process that keepers are forked from, and that kills what a killed keeper leaves.

Its standard input is a socket on which the engine sends each new keeper's path and listener. It
stays until the engine has gone and so have all its keepers. Its working directory is the state
folder, so it and its keepers go on using that folder even if another takes its name.
"""

from __future__ import annotations

import _socket
import os
import select
import sys

from brood_keeper import allocator, contract, control, prefork, warm_start
from brood_keeper.keeper import Keeper
from brood_keeper.platform import linux, tree
from brood_keeper.platform.linux import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from brood_keeper.keeper import Warm

_KILL_AGAIN_MS = 20
_MOST_KILL_ROUNDS = 250
_CRASHED = 70
_INTERPRETER = contract.INTERPRETER.encode()


def main(descriptor_limit: int) -> None:
    zygote = Zygote(control.take(descriptor_limit))
    try:
        prefork.warm_up(f"zygote-{os.getpid()}", zygote.keeper_title)
    except OSError:
        pass  # on a full disk, keepers are larger
    zygote.run()


class BecameBody(BaseException):
    """Takes a keeper's fork out of the keeper's code, and out of `Zygote.run`, to run a body."""


class Zygote:
    def __init__(self, engine: _socket.socket, warm: Warm | None = None) -> None:
        self._control, self._warm = engine, warm
        self.keeper_title = linux.ProcessTitle(b"brood-keeper")
        self._title = linux.ProcessTitle(b"brood-zygote")
        self._state_dir = os.open(".", os.O_RDONLY)
        self._child_signals = linux.child_signals()
        self._poller = select.poll()
        self._keepers: set[int] = set()
        """And warm interpreters."""
        self._kill_rounds = 0

    def run(self) -> None:
        linux.become_subreaper()
        self._title.take()
        self._poller.register(self._control, select.POLLIN)
        self._poller.register(self._child_signals, select.POLLIN)
        allocator.fill_gaps()
        own = self._control.fileno(), self._child_signals
        self._keeper = Keeper(self._state_dir, own, self.keeper_title, self._warm)
        while self._control.fileno() >= 0 or self._keepers or self._kill_rounds:
            for descriptor, _ in self._poller.poll(_KILL_AGAIN_MS if self._kill_rounds else None):
                if descriptor == self._child_signals:
                    os.read(descriptor, 128)
                    self._reap()
                else:
                    self._serve()
            if self._kill_rounds:
                self._kill_orphans()

    def _serve(self) -> None:
        path, listeners = control.receive(self._control)
        if not path:
            self._poller.unregister(self._control)
            self._control.close()
        become = self._become_interpreter if path == _INTERPRETER else self._become_keeper
        for listener in listeners:
            try:
                self._keepers.add(linux.fork() or become(path, listener))
            except OSError:
                pass  # the engine sees the connection end without a greeting
            listener.close()

    def _become_interpreter(self, name: bytes, engine: _socket.socket) -> int:
        try:
            self._control.close()
            warm_start.execute(engine, self._state_dir)
        finally:
            os._exit(1)  # the bodies are then started afresh, and each says what is wrong

    def _become_keeper(self, path: bytes, listener: _socket.socket) -> int:
        status = _CRASHED
        try:
            self._keeper.run(path, listener)
            status = int(self._keeper.is_busy)  # any failure has the zygote kill what is left
        except FileNotFoundError:
            pass  # the engine gave this keeper up before it was forked
        except BecameBody:
            listener.detach()  # these are closed, and the body may reuse their numbers
            self._control.detach()
            raise
        except BaseException as error:
            sys.__excepthook__(type(error), error, error.__traceback__)
        os._exit(status)

    def _reap(self) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
            except ChildProcessError:
                return
            if not pid:
                return
            if os.WIFSTOPPED(status):
                os.kill(pid, signal.SIGCONT)  # a stopped keeper could not cancel its worker
            else:
                self._keepers.discard(pid)
                if status:
                    self._kill_rounds = _MOST_KILL_ROUNDS

    def _kill_orphans(self) -> None:
        orphans = [pid for pid in tree.children(os.getpid()) if pid not in self._keepers]
        # All keepers are in this group, such as those of a warm interpreter that has died. So is a
        # command between its fork and its setsid, which a later round finds.
        ours = os.getpgrp()
        strangers = [pid for pid in orphans if os.getpgid(pid) != ours]
        groups = {process.group for process in tree.descendants(os.getpid(), strangers)}
        tree.signal_groups(groups - {ours}, signal.SIGKILL)
        self._kill_rounds = self._kill_rounds - 1 if orphans else 0
