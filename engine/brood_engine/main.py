"""An engine's life: recover, serve, and then stop or make way for the next."""

import asyncio
import contextlib
import functools
import gc
import os
import resource
import signal
import socket
from collections.abc import Callable
from typing import Any

import uvloop
from msgspec import structs
from uvicorn import Config
from uvicorn.server import ServerState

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
from brood_engine.state_dir import BACKLOG, HANDLED_SIGNALS, StateDir
from brood_engine.transport.access import Access
from brood_engine.transport.app import application
from brood_engine.transport.connection import Connection
from brood_engine.transport.websocket import WebSocket
from brood_protocol import __version__

_SPARE_DESCRIPTORS = 256
_YOUNG_OBJECTS = 10_000  # more than the calls in flight hold, so that those die uncollected
_KEEP_ALIVE = 300
_LAST_ANSWERS = 1.0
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
    service, state = Service(engine, state_dir), ServerState()
    config, accesses = (
        _configure(service),
        (Access(service, None), Access(service, state_dir.token)),
    )
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    gc.enable()
    if cluster:
        await cluster.join(insist=not state_dir.restarted)
    await engine.recover()
    servers = [
        await _accept(listener, functools.partial(Connection, config, state, {"access": access}))
        for listener, access in zip(state_dir.listeners, accesses, strict=False)
    ]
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
    for server in servers:
        server.close()
    await _end_calls(service, state)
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


def _configure(service: Service) -> Config:
    config = Config(
        application(service),
        interface="asgi3",
        http=Connection,
        ws=WebSocket,
        timeout_keep_alive=_KEEP_ALIVE,
        proxy_headers=False,
        access_log=False,
        log_config=None,
        lifespan="off",
    )
    config.load()
    return config


async def _accept(listener: socket.socket, connect: Callable[[], Connection]) -> asyncio.Server:
    """uvicorn's own Server would wake ten times a second, and close the listener for good."""
    loop = asyncio.get_running_loop()
    if listener.family == socket.AF_UNIX:
        keep_file: dict[str, Any] = {"cleanup_socket": False}
        return await loop.create_unix_server(
            connect, sock=listener.dup(), backlog=BACKLOG, **keep_file
        )
    return await loop.create_server(connect, sock=listener.dup(), backlog=BACKLOG)


async def _end_calls(service: Service, state: ServerState) -> None:
    if service.acts:  # a write that finishes now need not be a conflict after the restart
        await asyncio.wait(service.acts.values(), timeout=_LAST_ANSWERS)
    for call in list(service.calls):
        call.interrupt(service.shutdown_error())
    await _until(lambda: not (service.calls or service.unanswered), _LAST_ANSWERS)
    for connection in list(state.connections):
        connection.shutdown()
    await _until(lambda: not state.connections, _LAST_ANSWERS)
    for connection in list(state.connections):
        connection.transport.abort()
    await _until(lambda: not (state.tasks or service.calls), _LAST_ANSWERS)


async def _until(condition: Callable[[], bool], patience: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(patience):
            await asyncio.sleep(0)
            while not condition():
                await asyncio.sleep(0.002)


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
