"""An engine's life: recover, serve, and then stop or make way for the next."""

import asyncio
import gc
import os
import resource
import signal
from collections.abc import Callable

import uvloop
from msgspec import structs

import brood_engine.methods  # noqa: F401 (importing it registers the handlers)
from brood_engine.cluster.launcher import Cluster
from brood_engine.core import sessions, waits
from brood_engine.core.model import Limits
from brood_engine.engine import Engine
from brood_engine.keepers import forks
from brood_engine.keepers.pool import Pool
from brood_engine.log import log, start_log
from brood_engine.rpc.service import Service
from brood_engine.settings import CannotServe, Settings
from brood_engine.state_dir import HANDLED_SIGNALS, StateDir
from brood_engine.transport.server import Server
from brood_protocol import __version__

_SPARE_DESCRIPTORS = 256
_YOUNG_OBJECTS = 10_000  # more than the calls in flight hold, so that those die uncollected
_LAST_DEATHS = 10.0


def serve(
    settings: Settings, state_dir: StateDir, zygote: forks.Forks, ready: Callable[[], None]
) -> None:
    """Returns once the engine has stopped. A restart replaces the process."""
    start_log(settings.home)
    try:
        uvloop.run(_serve(settings, state_dir, zygote, ready))
    except CannotServe as error:
        log.error("cannot start: %s", error, extra={"file_only": True})
        raise


async def _serve(
    settings: Settings, state_dir: StateDir, zygote: forks.Forks, ready: Callable[[], None]
) -> None:
    if not os.path.exists(f"/proc/self/task/{os.getpid()}/children"):
        raise CannotServe("this kernel does not list a process's children (CONFIG_PROC_CHILDREN)")
    forks.reap_children()
    try:
        pool = Pool(settings.home, zygote)
        cluster = Cluster(settings, state_dir.descriptor_limit, pool) if settings.ray else None
        engine = Engine(settings.home, _within_descriptors(settings.limits), cluster or pool)
    except OSError as error:
        raise CannotServe(f"cannot use {settings.home} ({error}); is the disk full?") from None
    service = Service(engine, state_dir)
    server = Server(service, state_dir.token)
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    gc.enable()
    if cluster:
        await cluster.join(insist=not state_dir.restarted)
    await engine.recover()
    for listener in state_dir.listeners:
        await server.accept(listener)
    for number in HANDLED_SIGNALS:
        engine.loop.add_signal_handler(number, service.leave, number == signal.SIGHUP)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, HANDLED_SIGNALS)
    log.info(
        "engine %s (pid %d) %s in %s%s, with %d live workers taken back",
        __version__,
        os.getpid(),
        "restarted" if state_dir.restarted else "started",
        settings.home,
        f" and on {state_dir.url}" if state_dir.url else "",
        len(engine.registry.seats),
    )
    ready()

    await service.leaving.wait()
    server.stop_accepting()
    await server.end_calls()
    await server.close()
    signal.pthread_sigmask(signal.SIG_BLOCK, HANDLED_SIGNALS)
    if not service.restart:
        state_dir.vacate()
        await _stop_workers(engine)
        if cluster:
            await cluster.disband()
    engine.close()
    log.info("engine is restarting" if service.restart else "engine stopped")
    if service.restart:
        state_dir.restart()


def _within_descriptors(limits: Limits) -> Limits:
    """Each live worker takes a descriptor, and the engine must keep some for its callers."""
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = max(descriptors - _SPARE_DESCRIPTORS, descriptors // 3)
    if most >= limits.max_workers:
        return limits
    log.warning("the limit of %d open files allows only %d live workers", descriptors, most)
    return structs.replace(limits, max_workers=most)


async def _stop_workers(engine: Engine) -> None:
    with engine as registry:
        live = [node for node in registry.nodes.values() if node.seated]
        grace = max((roll.session.policy.grace for roll in registry.rolls.values()), default=0)
        for roll in registry.rolls.values():
            sessions.stop_all(registry, roll, "engine_stopped")
        dead = asyncio.Event()
        waits.Death(registry, live).begin(lambda _: dead.set())
    engine.flush()
    if engine.registry is not registry:  # the journal cannot be written, and they must end anyway
        engine.keepers.stop_all()
        return
    try:
        await asyncio.wait_for(dead.wait(), grace + _LAST_DEATHS)
    except TimeoutError:
        log.warning("some workers were still alive when the engine stopped")
