"""A warm interpreter's life: import the modules, serve as a zygote, and in a fork run one body."""

from __future__ import annotations

import _socket
import fcntl
import gc
import marshal
import os
import resource
import sys

from brood_keeper import command, contract, prefork, warm_start, zygote
from brood_keeper.platform import limits, linux
from brood_keeper.platform.linux import signal
from brood_keeper.warm import finish
from brood_keeper.warm.imports import CannotShare, Imports
from brood_keeper.warm.randomness import Generators
from brood_keeper.warm.sources import Sources
from brood_keeper.warm.standby import Standby, wait_for_call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from brood_keeper.contract import CommandSpec
    from brood_keeper.platform.spawn import Redirect

_EMPTY_CALL = marshal.dumps({"pickle": b"cbuiltins\nint\n.", "args": [], "kwargs": {}})

_never_freed: list[object] = []
"""The keepers' modules and objects. Freeing them in a body would copy the pages they are in."""


def main(runner: Any, usual_modules: set[str]) -> NoReturn:
    """`runner` is `brood.body`. A fresh interpreter would have only `usual_modules` by now."""
    pid, keepers_group, socket, state_dir, log, printed = map(int, sys.argv[1:])
    del sys.argv[1:]  # an import may parse them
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
    for _ in range(prefork.WARM_UPS):
        interpreter.make_empty_call()
    try:
        warm = zygote.Zygote(control, interpreter)
        _answer(control, contract.READY)
        warm.run()
        os._exit(0)  # the modules' exit handlers are for the bodies
    except zygote.BecameBody as forked:
        keeper = forked.args[0]
        _never_freed.extend((forked, interpreter))
    interpreter.run_body(keeper)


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
        self._answer_call, self._spec = runner.answer, spec
        self._title, self._oom_score = linux.ProcessTitle(None), linux.OomScore()
        self._standby: Standby | None = None
        self._mark = linux.GivenVariable(contract.KEEPER_VARIABLE)
        wanted = marshal.loads(spec["payload"] or b"")
        # A body may have a module of its own with the name of one that keepers use.
        names = (n for n in sys.modules.keys() - usual_modules if not n.startswith("brood_keeper"))
        _never_freed.append(_swap_modules(dict.fromkeys(names)))
        with Imports(printed) as self._imports, Generators(wanted["preload"]) as self._generators:
            runner.prepare(wanted["path"], wanted["preload"])
            runner.import_unpicklers()
        self._must_finalize = finish.has_objects_to_finalize()
        self._sources = Sources(wanted["preload"], spec["argv"][0], self._imports.began)
        # The only one that keepers look up again: `os.wait4` imports it.
        self._bodys_modules = _swap_modules({"resource": resource})
        sys.path_importer_cache.clear()  # it remembers what each folder held

    def is_current(self) -> bool:
        """If not, the keeper must make no further use of this object."""
        if self._sources.are_unchanged():
            return True
        if self._standby:
            self._standby.discard()
        return False

    def prepare(self) -> None:
        """Call it while nothing under the keeper is alive. In a fork it raises BecameBody."""
        try:
            self._standby = self._standby or Standby()
        except OSError:
            pass  # `start` will say why

    def start(self, spec: CommandSpec, redirects: list[Redirect]) -> int:
        """As `command.start`. In a fork it raises BecameBody."""
        command.enter(spec)
        self._mark.overwrite(spec["variables"][contract.KEEPER_VARIABLE])
        standby, self._standby = self._standby, None
        try:
            if not (standby and standby.start(spec, redirects)):
                if not (standby := Standby()).start(spec, redirects):
                    raise command.CannotStart(126, "its process died as it was forked")
        except OSError as error:
            raise command.CannotStart(126, f"cannot fork: {error.strerror}") from None
        return standby.pid

    def run_body(self, keeper: _socket.socket) -> NoReturn:
        _swap_modules(self._bodys_modules)
        self._generators.reseed()
        self._oom_score.set(self._oom_score.for_workers)
        self._oom_score.close()
        self._rehearse()
        spec = wait_for_call(keeper)
        self._title.take()
        self._take_on(spec)
        if spec["limits"]:
            limits.apply(spec["limits"])
        signal.pthread_sigmask(signal.SIG_SETMASK, self._imports.blocked_signals)
        self._imports.replay_output()
        status = self._answer_call(command.PAYLOAD, prepared=True)
        finish.after_exit_handlers(status, self._must_finalize)
        sys.exit(status)

    def _rehearse(self) -> None:
        """Take a body's steps while waiting, since their page faults would be most of its time."""
        self._take_on(self._spec)
        self.make_empty_call()
        gc.freeze()  # from here on, the collector sees only what the body makes
        finish.has_more_to_do()

    def make_empty_call(self) -> None:
        """Signals must be blocked."""
        on_sigterm = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL
        self._answer_call(command.attach_payload(_EMPTY_CALL, []), prepared=True)
        signal.signal(signal.SIGTERM, on_sigterm)  # or a stop before the real call would be lost

    def _take_on(self, spec: CommandSpec) -> None:
        """Take a body's arguments and environment."""
        sys.orig_argv = [*map(os.fsdecode, spec["argv"])]
        if spec["environ"] != self._spec["environ"]:  # the names are the same, and so is PATH
            entries = {*spec["environ"].split(b"\0")} - {*self._spec["environ"].split(b"\0")}
            os.environb.update(linux.parse_environ(b"\0".join(entries)))
        os.environb.update(spec["variables"])
