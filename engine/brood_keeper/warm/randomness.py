"""Random generators in a fork, as they would be after importing their modules afresh.

One that an import seeded from the system gets a new seed. One that was given its seed keeps it.
"""

from __future__ import annotations

import gc
import sys

from brood_keeper.warm.imports import CannotShare

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LARGEST_CHOSEN = 1 << 64  # NumPy's own seeds have 128 bits


class Generators:
    """A block around the imports."""

    def __init__(self, preloaded: list[str]) -> None:
        self._random: Any = __import__("random") if preloaded else None
        self._seeds: dict[int, tuple[Any, object]] = {}
        """Each `random.Random`, or that module itself, and the seed that it was last given."""
        self._chosen_state: object = None
        self._numpy: list[Any] = []

    def __enter__(self) -> Generators:
        if random := self._random:  # it does not remember a seed, so the calls are noted
            self._originals = seed_module, seed_instance = random.seed, random.Random.seed

            def module(a: object = None, version: int = 2) -> None:
                self._seeds[id(random)] = random, a
                seed_module(a, version)

            def instance(generator: object, a: object = None, version: int = 2) -> None:
                self._seeds[id(generator)] = generator, a
                seed_instance(generator, a, version)

            random.seed, random.Random.seed = module, instance
        return self

    def __exit__(self, *_: object) -> None:
        if random := self._random:
            random.seed, random.Random.seed = self._originals
            if self._seeds.pop(id(random), (None, None))[1] is not None:
                self._chosen_state = random.getstate()
        if numpy := sys.modules.get("numpy.random"):
            found = (o for o in gc.get_objects() if issubclass(type(o), numpy.BitGenerator))
            self._numpy = [each for each in found if _is_from_system(each)]

    def reseed(self) -> None:
        """`os.fork` has already given the `random` module's own generator a new seed."""
        if self._chosen_state:
            self._random.setstate(self._chosen_state)
        for generator, seed in [*self._seeds.values()]:
            if seed is None:
                generator.seed()
        for generator in self._numpy:
            generator.__init__()
        torch = getattr(sys.modules.get("torch"), "default_generator", None)
        if torch is not None and torch.initial_seed() >> 32:  # its own seeds have 53 bits
            torch.seed()


def _is_from_system(generator: Any) -> bool:
    if not hasattr(generator, "seed_seq"):
        raise CannotShare("NumPy before 1.25 does not tell which generators were given a seed")
    entropy = getattr(generator.seed_seq, "entropy", None)  # `numpy.random.seed(n)` leaves none
    return isinstance(entropy, int) and entropy >= _LARGEST_CHOSEN
