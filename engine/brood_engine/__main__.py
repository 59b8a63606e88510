"""`brood serve`: take the home, serve, and then stop or restart."""

import gc
import os
import signal
import sys
from collections.abc import Callable

from brood_engine import settings
from brood_engine.state_dir import HANDLED_SIGNALS, AlreadyRunning, StateDir
from brood_keeper.platform.linux import ProcessTitle


def main() -> int:
    # They wait until the engine can act on them. The mask lasts through a restart's exec.
    signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED_SIGNALS)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # ignored, it would hide exit statuses
    chosen = settings.parse(sys.argv[1:])
    try:
        state_dir = StateDir(chosen)
    except AlreadyRunning:
        if chosen.background:
            return 0
        raise
    ready = _go_to_background() if chosen.background and not state_dir.restarted else lambda: None
    state_dir.sign_lock()
    ProcessTitle(b"brood-engine").take()

    # Late, so that clients can queue on the socket, and a rival gives up, while this loads.
    gc.disable()  # `serve` enables it, once the modules are in
    from brood_engine.keepers.forks import Forks

    zygote = Forks("zygote", chosen.home, state_dir.descriptor_limit)
    zygote.start_ahead()
    from brood_engine.main import serve

    try:
        serve(chosen, state_dir, zygote, ready)
    except settings.CannotServe:
        state_dir.vacate()
        raise
    return 0


def _go_to_background() -> Callable[[], None]:
    """Fork. The parent exits once the child calls the result, or with the child's failure."""
    reader, writer = os.pipe()
    if child := os.fork():
        os.close(writer)
        if os.read(reader, 1):
            os._exit(0)
        os.waitpid(child, 0)
        os._exit(settings.FAILED)
    os.close(reader)

    def ready() -> None:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        try:
            os.write(writer, b"!")
        except BrokenPipeError:
            pass  # whoever started us has gone, and others may want an engine all the same
        os.close(writer)

    return ready


if __name__ == "__main__":
    try:
        sys.exit(main())
    except settings.CannotServe as error:
        print(f"brood: {error}", file=sys.stderr)
        sys.exit(settings.FAILED)
