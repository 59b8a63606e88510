"""A spawn's `resources` in Ray's terms, and whether any node could ever meet them."""

from brood_common.text import format_size, printable
from brood_protocol.errors import InvalidParams

Bundle = dict[str, float]
Nodes = dict[str, tuple[str, Bundle]]
"""By id, the live nodes: each one's label and total resources."""

_RAY_NAMES = {"cpus": "CPU", "gpus": "GPU"}
_OUR_NAMES = {theirs: ours for ours, theirs in _RAY_NAMES.items()}
_RAY_INTERNAL = ("node:", "object_store_memory")
_SMALLEST = 0.0001
_MOST_SHOWN = 8


def bundle_of(resources: dict[str, float]) -> Bundle:
    """Exactly what was asked for, or one CPU if nothing was named. Raises InvalidParams."""
    bundle = {_RAY_NAMES.get(name, name): n for name, n in resources.items() if n}
    for name, amount in bundle.items():
        if amount < _SMALLEST:
            raise InvalidParams(
                f"`resources` has {_shown({name: amount})}; ask for 0, or at least {_SMALLEST}"
            )
    if (gpus := bundle.get("GPU", 0)) > 1 and gpus % 1:
        raise InvalidParams(f"`resources` has gpus={gpus:g}; ask for whole GPUs, or part of one")
    # Ray refuses an empty bundle, so one byte of memory stands for no resources.
    return bundle or ({"memory": 1} if resources else {"CPU": 1})


def room_for(bundle: Bundle, nodes: Nodes) -> int:
    """How many of it the nodes could hold at once, if they were idle."""
    return sum(min(int(has.get(k, 0) / n) for k, n in bundle.items()) for _, has in nodes.values())


def why_infeasible(bundle: Bundle, nodes: Nodes) -> str | None:
    """Why no node could run it, even if it were idle."""
    for _, has in nodes.values():
        if all(has.get(name, 0) >= amount for name, amount in bundle.items()):
            return None
    offers = [
        f"{label} has {_shown({k: n for k, n in has.items() if not k.startswith(_RAY_INTERNAL)})}"
        for label, has in list(nodes.values())[:_MOST_SHOWN]
    ]
    if len(nodes) > _MOST_SHOWN:
        offers.append(f"and {len(nodes) - _MOST_SHOWN} more")
    return (
        f"no node can meet {_shown(bundle)} ({'; '.join(offers)}); "
        "ask for less, or add a node that has it"
    )


def _shown(bundle: Bundle) -> str:
    amounts = (
        f"{_OUR_NAMES.get(name, name)}={format_size(int(n)) if name == 'memory' else f'{n:g}'}"
        for name, n in sorted(bundle.items())
    )
    return printable(" ".join(amounts))
