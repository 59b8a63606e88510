"""A worker's directory, environment and limits: its spawn's, owner's, session's or the engine's."""

import os.path

from msgspec import structs

from brood_engine.core.model import ProcessEnv, Session
from brood_engine.core.registry import Registry
from brood_engine.core.worker import Worker
from brood_protocol.bodies import to_bytes
from brood_protocol.params import Caller, EnvParams, Start

_NOTHING = ProcessEnv()


def over(top: ProcessEnv | None, below: ProcessEnv) -> ProcessEnv:
    if top is None:
        return below
    return ProcessEnv(
        below.cwd if top.cwd is None else top.cwd,
        below.environ if top.environ is None else top.environ,
        below.umask if top.umask is None else top.umask,
        below.limits if top.limits is None else top.limits,
    )


def whole(
    registry: Registry, session: Session, worker: Worker | None, engine: ProcessEnv
) -> ProcessEnv:
    """A live worker's complete ProcessEnv, with what it inherits. With None, the session's."""
    if worker is None:
        return over(session.env, engine)
    return over(worker.plan.env, whole(registry, session, registry.owner_of(worker), engine))


def pin(registry: Registry, worker: Worker, engine: ProcessEnv) -> None:
    """Copy what a worker inherits into its plan, because that may change before it is used.

    This is not done at every spawn, which would put an environment in every commit.
    """
    if worker.kind != "gather" and worker.outcome is None:
        env = whole(registry, registry.by_serial[worker.session_serial].session, worker, engine)
        if env != worker.plan.env:
            worker.plan = structs.replace(worker.plan, env=env)
            registry.changed(worker)


def of_call(
    registry: Registry, session: Session, owner: Worker | None, params: Start, engine: ProcessEnv
) -> ProcessEnv | None:
    """The part of a ProcessEnv that a call gives. The rest is looked up when the command starts."""
    given = None
    if params.caller:
        # A worker's processes were given the session's already, and may have changed it since.
        in_worker = registry.worker_around(owner) is not None
        given = _from_caller(params.caller, _NOTHING if in_worker else session.env or _NOTHING)
    if not is_asked_for(params):
        return given
    inherited = over(given, whole(registry, session, owner, engine))
    return over(asked_for(params, inherited), given or _NOTHING)


def _from_caller(caller: Caller, session: ProcessEnv) -> ProcessEnv:
    """What the caller passes on, except for the parts that its session was opened with."""
    return ProcessEnv(
        to_bytes(caller.cwd) if caller.cwd is not None and session.cwd is None else None,
        caller.environ if session.environ is None else None,
        caller.umask if session.umask is None else None,
        caller.limits,
    )


def is_asked_for(params: EnvParams) -> bool:
    return (params.cwd, params.env, params.inherit_env, params.umask) != (None, None, None, None)


def asked_for(params: EnvParams, inherited: ProcessEnv) -> ProcessEnv:
    """What `params` gives, with the directory made absolute and the environment complete."""
    cwd = environ = None
    if params.cwd is not None:
        cwd = os.path.join(inherited.cwd or b"/", to_bytes(params.cwd))
    if params.env or params.inherit_env is not None:
        entries = [] if params.inherit_env is False else (inherited.environ or b"").split(b"\0")
        changes = {name.encode(): value for name, value in (params.env or {}).items()}
        kept = [entry for entry in entries if entry.partition(b"=")[0] not in changes]
        added = [name + b"=" + to_bytes(v) for name, v in changes.items() if v is not None]
        environ = b"\0".join(kept + added)
    return ProcessEnv(cwd, environ, params.umask)
