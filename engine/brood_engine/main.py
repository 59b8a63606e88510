"""An engine's life: recover, serve, and then stop or make way for the next."""

import asyncio
import contextlib
import gc
import importlib
import os
import resource
import signal
import sys
from collections.abc import Callable

import uvloop
from msgspec import structs

import brood_engine.methods  # noqa: F401 (importing it registers the handlers)
from brood_common.home import SOCKET
from brood_engine import restart
from brood_engine.cluster.launcher import Cluster
from brood_engine.core import shutdown, waits
from brood_engine.core.model import Limits
from brood_engine.engine import Engine
from brood_engine.keepers import forks
from brood_engine.keepers.pool import Pool
from brood_engine.log import log
from brood_engine.rpc.service import Service
from brood_engine.state_dir import HANDLED_SIGNALS, JOURNAL, MAKE_WAY, StateDir
from brood_engine.transport.server import Server
from brood_keeper.platform import inotify
from brood_protocol import __version__
from brood_protocol.data import Stopped

_SPARE_DESCRIPTORS = 256
_YOUNG_OBJECTS = 10_000  # more than the calls in flight hold, so that those die uncollected
_LAST_DEATHS = 10.0
_QUIET = 0.5
_POLL = 2.0


def serve(state_dir: StateDir, zygote: forks.Forks, ready: Callable[[], None]) -> None:
    """Returns once the engine has stopped. A restart replaces the process."""
    uvloop.run(_serve(state_dir, zygote, ready))


def import_the_rest() -> None:
    """These take a fifth of a start, and a first command seldom needs them.

    They are not left until their first use, by when an upgrade may have replaced their files.
    """
    for name in ("brood_engine.transport.websocket", "regex"):
        importlib.import_module(name)


def _import_when_possible() -> None:
    try:
        import_the_rest()
    except OSError:  # out of descriptors, for now
        asyncio.get_running_loop().call_later(_QUIET, _import_when_possible)


async def _serve(state_dir: StateDir, zygote: forks.Forks, ready: Callable[[], None]) -> None:
    settings = state_dir.settings
    forks.reap_children()
    pool = Pool(settings.home, zygote)
    cluster = Cluster(settings, state_dir.descriptor_limit, pool) if settings.ray else None
    engine = Engine(settings.home, _within_descriptors(settings.limits), cluster or pool)
    journal = os.stat(JOURNAL)
    service = Service(engine, state_dir)
    server = Server(service, state_dir.token)
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    gc.enable()
    # While a thread cleans or searches output, the loop waits this long after each system call.
    sys.setswitchinterval(0.001)
    if cluster:
        await cluster.join(insist=not state_dir.restarted)
    await engine.recover()
    for listener in state_dir.listeners:
        await server.accept(listener)
    signals = _Signals(service)
    watcher = asyncio.create_task(_watch_folder(service, server, journal))
    watchdog = restart.start_watchdog(state_dir) if settings.background else None
    log.info(
        "engine %s (pid %d) %s in %s%s, with %d live workers taken back",
        __version__,
        os.getpid(),
        "restarted" if state_dir.restarted else "started",
        settings.home,
        f" and on {state_dir.url}" if state_dir.url else "",
        len(engine.registry.running),
    )
    ready()
    engine.loop.call_later(_QUIET, _import_when_possible)

    await service.shutting_down.wait()
    watcher.cancel()
    if watchdog and not signals.making_way:
        watchdog.communicate(b"\n")
    if not service.restart:
        await _stop_workers(service, cluster)  # first, so that blocked waits get their results
    server.stop_accepting()
    await server.end_calls()
    await server.close()
    signals.close()
    if not service.restart:
        state_dir.vacate()
        await _stop_workers(service, cluster)  # a stop may have overruled a restart meanwhile
        if cluster:
            await cluster.disband()
    engine.close()
    if not service.restart:
        log.info("engine stopped")
    elif signals.making_way:
        log.info("engine is making way for one with higher limits")
        state_dir.stop_listening()
    else:
        log.info("engine is restarting")
        restart.exec_engine(state_dir)


class _Signals:
    def __init__(self, service: Service) -> None:
        self.making_way = False
        self._service = service
        self._restart: asyncio.Task[None] | None = None
        for number in HANDLED_SIGNALS:
            service.engine.loop.add_signal_handler(number, self._handle, number)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, HANDLED_SIGNALS)

    def close(self) -> None:
        """Later signals stay pending, for the next engine if this is a restart."""
        signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED_SIGNALS)

    def _handle(self, number: int) -> None:
        if number == signal.SIGHUP:
            if not self._restart or self._restart.done():
                self._restart = asyncio.create_task(self._restart_if_possible())
        elif number != MAKE_WAY:
            self._service.shut_down(restart=False)
        elif self._service.state_dir.settings.background:
            self.making_way = True
            self._service.shut_down(restart=True)

    async def _restart_if_possible(self) -> None:
        if not await restart.check_install(self._service.state_dir):
            self._service.shut_down(restart=True)


async def _watch_folder(service: Service, server: Server, journal: os.stat_result) -> None:
    """Stop the engine once its folder is lost, and put back a socket that was deleted."""
    state_dir, changed = service.state_dir, asyncio.Event()
    timeout = None

    def on_change() -> None:
        os.read(watcher, 65536)
        changed.set()

    try:
        watcher = inotify.watch_folder(state_dir.home)
        service.engine.loop.add_reader(watcher, on_change)
    except OSError as error:
        log.warning("cannot watch the state folder (%s); polling it instead", error.strerror)
        timeout = _POLL
    while _is_at(journal, f"{state_dir.home}/{JOURNAL}"):
        # A socket made while `rm -r` is at work would make that fail, so wait for a quiet moment.
        is_missing = not os.path.exists(SOCKET)
        try:
            await asyncio.wait_for(changed.wait(), _QUIET if is_missing else timeout)
        except TimeoutError:
            if is_missing:
                with contextlib.suppress(OSError):
                    await server.accept(state_dir.listen_again())
                    log.warning("the socket was deleted, and has been made again")
        changed.clear()
    log.error("%s or its journal was deleted or moved; stopping", state_dir.home)
    service.shut_down(restart=False)


def _is_at(file: os.stat_result, path: str) -> bool:
    try:
        return os.path.samestat(file, os.stat(path))
    except OSError as error:  # any other error is no reason to end the workers
        return not isinstance(error, FileNotFoundError | NotADirectoryError)


def _within_descriptors(limits: Limits) -> Limits:
    """Each live worker takes a descriptor, and the engine must keep some for its callers."""
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = max(descriptors - _SPARE_DESCRIPTORS, descriptors // 3)
    if most >= limits.max_workers:
        return limits
    log.warning("the limit of %d open files allows only %d live workers", descriptors, most)
    return structs.replace(limits, max_workers=most)


async def _stop_workers(service: Service, cluster: Cluster | None) -> None:
    engine = service.engine
    engine.may_start = False
    if cluster:
        await cluster.suspend()
    with engine as registry:
        grace = max((one.session.policy.grace for one in registry.sessions.values()), default=0)
        stopped = shutdown.stop_everything(registry, Stopped("engine_stopped"), service.keep_queued)
        dead = asyncio.Event()
        waits.Death(registry, stopped).begin(lambda _: dead.set())
    engine.flush()
    if engine.registry is not registry:  # the journal cannot be written, and they must end anyway
        engine.keepers.stop_all()
        return
    try:
        await asyncio.wait_for(dead.wait(), grace + _LAST_DEATHS)
    except TimeoutError:
        log.warning("some workers were still alive when the engine stopped")
