"""From the command line to `main.serve`: lock the state folder, listen, and load the rest."""

import atexit
import contextlib
import gc
import importlib
import os
import signal
import traceback
from collections.abc import Callable

from brood_engine import inherited, settings
from brood_engine.log import log, start_log
from brood_engine.settings import CannotServe
from brood_engine.state_dir import HANDLED_SIGNALS, HANDOVER, AlreadyRunning, StateDir, cannot_use
from brood_keeper.platform import limits
from brood_keeper.platform.linux import ProcessTitle
from brood_keeper.platform.probe import probe


def run(arguments: list[str]) -> None:
    """Returns once the engine has stopped. Raises CannotServe if it could not start."""
    # Blocked until the engine can act on them. The mask lasts through a restart's exec.
    signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED_SIGNALS)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # ignored, it would hide exit statuses
    given, state_dir, is_ready = settings.parse(arguments), None, False

    def ready() -> None:
        nonlocal is_ready
        is_ready = True
        if detach:
            detach()

    try:
        if given.background:
            limits.reset()  # it will serve every client, not only the one that started it
        if HANDOVER not in os.environ:  # a restart was checked before the last engine made way
            _check_machine(show=given.check)
        inherited.original()
        _check_limits()
        if given.check or given.replace:  # a healthy engine must not make way for a broken one
            importlib.import_module("brood_engine.main").import_the_rest()
        if given.check:
            importlib.import_module("brood_engine.journal.database").check_version(given.home)
            return
        state_dir = StateDir(given)
        start_log()
        detach = _go_to_background() if given.background and not state_dir.restarted else None
        state_dir.sign()
        _serve(state_dir, ready)
    except AlreadyRunning:
        if not given.background:
            raise
    except Exception as error:
        if is_ready:
            log.exception("the engine crashed", extra={"file_only": True})
            raise
        refusal = _explain(error, given.home)
        if state_dir:
            log.error("cannot start: %s", refusal, extra={"file_only": True})
            state_dir.vacate()
        raise refusal from None


def _check_machine(show: bool) -> None:
    """`show` prints what was found, for `brood doctor`."""
    facts, problem = probe()
    if show:
        print(*(f"{name}: {fact}" for name, fact in facts.items()), sep="\n")
    if problem:
        raise CannotServe(problem)


def _check_limits() -> None:
    """Below these, libuv aborts and SQLite reports a disk error, and neither names the cause."""
    resources = inherited.original().limits.resources or {}
    (_, descriptors), (file_size, _) = resources["nofile"], resources["fsize"]
    if descriptors is not None and descriptors < 64:
        raise CannotServe(f"the engine needs 64 open files, not {descriptors}; raise ulimit -n")
    if file_size is not None and file_size < 8 << 20:
        raise CannotServe(f"the engine needs files of 8M, not {file_size} bytes; raise ulimit -f")


def _serve(state_dir: StateDir, ready: Callable[[], None]) -> None:
    ProcessTitle(b"brood-engine").take()
    # These imports are late, so that clients queue on the socket and rivals give up meanwhile.
    gc.disable()  # `serve` enables it, once the modules are in
    from brood_engine.keepers.forks import Forks

    zygote = Forks("zygote", state_dir.descriptor_limit)
    zygote.start_ahead()
    from brood_engine.main import serve

    serve(state_dir, zygote, ready)
    # Once its threads have ended. Freeing every module would take longer than all the rest.
    atexit.register(os._exit, 0)


def _explain(error: Exception, home: str) -> CannotServe:
    if isinstance(error, CannotServe):
        return error
    if isinstance(error, OSError):
        return cannot_use(home, error)
    if isinstance(error, MemoryError):
        return CannotServe("there is not enough memory; free some, or raise ulimit -v")
    place = traceback.extract_tb(error.__traceback__)[-1]
    return CannotServe(
        f"Brood's install is broken ({type(error).__name__}: {error}, "
        f"at {place.filename}:{place.lineno}); install it again"
    )


def _go_to_background() -> Callable[[], None]:
    """Fork. The parent exits once the child calls the result, or with the child's failure."""
    reader, writer = os.pipe()
    if child := os.fork():
        os.close(writer)
        if os.read(reader, 1):
            os._exit(0)
        if os.WIFSIGNALED(status := os.waitpid(child, 0)[1]):
            name = signal.strsignal(os.WTERMSIG(status))
            os.write(2, f"brood: it was killed ({name}); check ulimit -a\n".encode())
        os._exit(settings.FAILED)
    os.close(reader)

    def detach() -> None:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        with contextlib.suppress(BrokenPipeError):  # other clients may want an engine all the same
            os.write(writer, b"!")
        os.close(writer)

    return detach
