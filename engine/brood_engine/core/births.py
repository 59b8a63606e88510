"""The births that callers ask for. A refusal comes before any change."""

import msgspec

from brood_engine.core import transitions
from brood_engine.core.commands import check_shape, is_deeper, seats_for
from brood_engine.core.model import Limits, Node, Plan, ProcessEnv, Tether
from brood_engine.core.registry import Registry, Roll
from brood_protocol.errors import CapReached, InvalidParams, PolicyViolated
from brood_protocol.params import GatherOpen, Spawn, Watch

_DEEPEST_META = 64


def check_title(title: str | None, limits: Limits) -> None:
    if title and len(title) > limits.max_title:
        raise InvalidParams(
            f"the title has {len(title)} characters and the limit is {limits.max_title}; "
            "shorten it, or raise --max-title"
        )


def check_spawn(params: Spawn, owner: Node | None, limits: Limits) -> None:
    """The limits that do not depend on what is running."""
    if params.title is None and isinstance(params, Watch):
        raise PolicyViolated("a title is required; give one that says whose lines these are")
    check_title(params.title, limits)
    check_shape(params.body, owner.depth + 1 if owner else 1, limits)
    if params.meta is None:
        return
    if is_deeper(params.meta, _DEEPEST_META):
        raise InvalidParams(f"`meta` is nested more than {_DEEPEST_META} deep; flatten it")
    if (size := len(msgspec.json.encode(params.meta))) > limits.max_meta:
        raise InvalidParams(
            f"`meta` takes {size} bytes and the limit is {limits.max_meta}; "
            "keep the data elsewhere and put a reference here, or raise --max-meta"
        )


def spawn(
    registry: Registry, roll: Roll, owner: Node | None, params: Spawn, place: ProcessEnv | None
) -> Node:
    body = params.body
    transitions.check_owner(registry, roll, owner)
    if params.title is None and roll.session.policy.titles == "required":
        raise PolicyViolated(
            f"session {roll.session.name} requires titles; "
            "give one that says what the worker is for"
        )
    transitions.check_seats(registry, roll, seats_for(body))
    pty = (params.pty.rows, params.pty.cols) if params.pty else None
    merge, stdin = bool(params.merge or pty), bool(params.stdin)
    plan = Plan(
        None, place, merge, stdin, pty, params.memory or _memory(registry, owner), params.resources
    )
    node = transitions.new_worker(registry, roll, owner, body, params.title, plan)
    node.meta, node.watched = params.meta, isinstance(params, Watch)
    node.discarded = node.observed = bool(params.discard)
    if params.deadline is not None:
        node.deadline = node.born + params.deadline
    transitions.bear(registry, node, body)
    return node


def open_gather(
    registry: Registry, roll: Roll, owner: Node | None, params: GatherOpen, tether: Tether | None
) -> Node:
    transitions.check_owner(registry, roll, owner)
    if len(registry.gathers) >= registry.limits.max_workers:
        raise CapReached(
            f"{len(registry.gathers)} gathers are already open in this engine; "
            "close one first (gathers lists them), or raise --max-workers"
        )
    node = transitions.new_node(registry, roll, owner, params.title or "gather", "gather")
    node.announces, node.tether = bool(params.announce), tether
    if params.deadline is not None:
        node.deadline = node.born + params.deadline
    transitions.bear(registry, node)
    return node


def _memory(registry: Registry, owner: Node | None) -> int | None:
    """A child gets its parent's limit, or a spawn would be a way round it."""
    parent = registry.worker_around(owner)
    return parent.plan.memory if parent and parent.plan else None
