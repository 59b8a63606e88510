"""A warm interpreter's life: import the modules, serve as a zygote, and in a fork run one body."""

from __future__ import annotations

import _socket
import fcntl
import gc
import marshal
import os
import sys

from brood_keeper import command, contract, warm_start, zygote
from brood_keeper.platform import limits, linux, spawn
from brood_keeper.platform.linux import signal
from brood_keeper.warm import finish
from brood_keeper.warm.imports import CannotShare, Imports
from brood_keeper.warm.randomness import Generators
from brood_keeper.warm.sources import Sources

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from brood_keeper.contract import CommandSpec
    from brood_keeper.platform.spawn import Redirect


def main(runner: Any, usual_modules: set[str]) -> NoReturn:
    """`runner` is `brood.body`. A fresh interpreter would have only `usual_modules` by now."""
    pid, keepers_group, socket, state_dir, log, printed = map(int, sys.argv[1:])
    control = _socket.socket(fileno=socket)
    for descriptor in (socket, state_dir, log, printed):
        os.set_inheritable(descriptor, False)
    try:
        if os.getpid() != pid:
            raise CannotShare("the interpreter's launcher runs it as another process")
        spec = marshal.loads(control.recv(warm_start.LARGEST_SPEC))
        interpreter = Interpreter(spec, runner, usual_modules, printed)
    except BaseException as error:
        reason = f"{error}" if isinstance(error, CannotShare) else f"an import raised {error!r}"
        _answer(control, reason[:1000].encode(errors="replace"))
        os._exit(1)  # so the plain zygote kills whatever the imports have started
    os.dup2(log, 2)
    os.close(log)
    os.fchdir(state_dir)
    os.close(state_dir)
    os.umask(0o077)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    fcntl.fcntl(control, fcntl.F_SETFL, 0)
    os.setpgid(0, keepers_group)
    try:
        warm = zygote.Zygote(control, interpreter)
        _answer(control, contract.READY)
        warm.run()
        os._exit(0)  # the modules' exit handlers are for the bodies
    except zygote.BecameBody as forked:
        spec = forked.args[0]
    interpreter.run_body(spec)


def _answer(control: _socket.socket, message: bytes) -> None:
    try:
        control.send(message)
    except OSError:
        pass  # the engine has gone


def _swap_modules(modules: dict[str, Any]) -> dict[str, Any]:
    """Put these in `sys.modules`, and give what was there. None stands for no module."""
    before = {name: sys.modules.pop(name, None) for name in modules}
    sys.modules.update({name: module for name, module in modules.items() if module is not None})
    return before


class Interpreter:
    """Made in the zygote, asked by each keeper to `start` a body, and told by that to run it."""

    def __init__(
        self, spec: CommandSpec, runner: Any, usual_modules: set[str], printed: int
    ) -> None:
        """Raises CannotShare, or whatever an import raises."""
        self._runner, self._environ = runner, spec["environ"]
        self._title = linux.ProcessTitle(None)
        self._mark = linux.GivenVariable(contract.KEEPER_VARIABLE)
        wanted = marshal.loads(spec["payload"] or b"")
        # A body may have a module of its own with the name of one that keepers use.
        names = (n for n in sys.modules.keys() - usual_modules if not n.startswith("brood_keeper"))
        keepers_modules = _swap_modules(dict.fromkeys(names))
        with Imports(printed) as self._imports, Generators(wanted["preload"]) as self._generators:
            runner.prepare(wanted["path"], wanted["preload"])
            runner.import_unpicklers()
        self._must_finalize = finish.has_finalizers_in_python()
        self._sources = Sources(wanted["preload"], spec["argv"][0], self._imports.began)
        self._bodys_modules = _swap_modules(keepers_modules)  # `os.wait4` imports `resource`
        sys.path_importer_cache.clear()  # it remembers what each folder held

    def is_current(self) -> bool:
        return self._sources.are_unchanged()

    def start(self, spec: CommandSpec, redirects: list[Redirect]) -> int:
        """As `command.start`. In the body's own process it raises BecameBody."""
        command.enter(spec)
        self._mark.overwrite(spec["variables"][contract.KEEPER_VARIABLE])
        has_left, leaving = os.pipe()
        try:
            ours = linux.open_descriptors()
            pid = os.fork()
        except OSError as error:
            os.close(has_left)
            os.close(leaving)
            raise command.CannotStart(126, f"cannot fork: {error.strerror}") from None
        if not pid:
            os.setsid()
            spawn.redirect(redirects)
            for descriptor in ours:
                if descriptor > command.PAYLOAD:
                    os.closerange(descriptor, descriptor + 1)
            raise zygote.BecameBody(spec)
        # Until the body has its own session, a signal to its group would reach every keeper.
        os.close(leaving)
        os.read(has_left, 1)
        os.close(has_left)
        return pid

    def run_body(self, spec: CommandSpec) -> NoReturn:
        gc.freeze()  # from here on, the collector sees only what the body makes
        _swap_modules(self._bodys_modules)
        self._title.take()
        sys.argv[1:], sys.orig_argv = [], [*map(os.fsdecode, spec["argv"])]
        os.environb.update(spec["variables"])
        if spec["environ"] != self._environ:  # the names are the same, and so is PATH
            entries = {*spec["environ"].split(b"\0")} - {*self._environ.split(b"\0")}
            os.environb.update(linux.parse_environ(b"\0".join(entries)) | spec["variables"])
        if spec["limits"]:
            limits.apply(spec["limits"])
        self._generators.reseed()
        signal.pthread_sigmask(signal.SIG_SETMASK, self._imports.blocked_signals)
        self._imports.replay_output()
        pid = os.getpid()
        try:
            self._runner.main(prepared=True)
        except SystemExit as end:
            if os.getpid() == pid and isinstance(end.code, int):
                finish.after_exit_handlers(end.code, self._must_finalize)
            raise
        raise AssertionError("the runner always exits")
