"""Where a worker runs: what its spawn gave, else its owner's, its session's or the engine's."""

import os.path

from msgspec import structs

from brood_engine.core.model import Node, ProcessEnv, Session
from brood_engine.core.registry import Registry
from brood_protocol.bodies import to_bytes
from brood_protocol.params import Caller, Placed

_NOWHERE = ProcessEnv()


def over(top: ProcessEnv | None, below: ProcessEnv) -> ProcessEnv:
    if top is None:
        return below
    return ProcessEnv(
        below.cwd if top.cwd is None else top.cwd,
        below.environ if top.environ is None else top.environ,
        below.umask if top.umask is None else top.umask,
        top.limits or below.limits,
    )


def place_of(
    registry: Registry, session: Session, node: Node | None, engine: ProcessEnv
) -> ProcessEnv:
    """The whole place of a live node, or with None of its session."""
    if node is None:
        return over(session.place, engine)
    above = place_of(registry, session, registry.owner_of(node), engine)
    return over(node.plan.place if node.plan else None, above)


def pin(registry: Registry, node: Node, engine: ProcessEnv) -> None:
    """Write a worker's whole place into its plan, since what it inherits from may change.

    Doing this at every birth would put an environment in every commit.
    """
    if node.plan:
        place = place_of(registry, registry.rolls[node.session].session, node, engine)
        node.plan = structs.replace(node.plan, place=place)
        registry.changed(node)


def from_caller(caller: Caller, session: Session, in_worker: bool) -> ProcessEnv:
    """The caller's place, less what its session was opened with.

    A worker's process got the session's place already, and may have moved on from it.
    """
    own = _NOWHERE if in_worker else session.place or _NOWHERE
    return ProcessEnv(
        to_bytes(caller.cwd) if caller.cwd is not None and own.cwd is None else None,
        caller.environ if own.environ is None else None,
        caller.umask if own.umask is None else None,
        caller.limits,
    )


def asks_for_place(params: Placed) -> bool:
    return (params.cwd, params.env, params.inherit_env, params.umask) != (None, None, None, None)


def asked_for(params: Placed, inherited: ProcessEnv) -> ProcessEnv:
    """The parts of a place that `params` gives, made absolute and whole."""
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
