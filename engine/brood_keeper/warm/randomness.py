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

_LARGE_SEED = 1 << 64  # NumPy's own have 128 bits


class Generators:
    """A block around the imports."""

    def __init__(self, preloaded: list[str]) -> None:
        self._random: Any = __import__("random") if preloaded else None
        self._seeds: dict[int, tuple[Any, object]] = {}
        """Each `random.Random`, or that module itself, and the seed that it was last given."""
        self._chosen_state: object = None
        self._system_numbers: set[int] = set()
        """What `secrets.randbits` has given, which is where NumPy gets its seeds."""
        self._is_importing = True
        self._numpy: list[Any] = []
        self._sequences: list[Any] = []

    def __enter__(self) -> Generators:
        if random := self._random:  # it does not remember a seed, so the calls are noted
            self._system_bits = random.SystemRandom.getrandbits
            self._originals = seed_module, seed_instance = random.seed, random.Random.seed

            def module(a: object = None, version: int = 2) -> None:
                self._seeds[id(random)] = random, a
                seed_module(a, version)

            def instance(generator: object, a: object = None, version: int = 2) -> None:
                self._seeds[id(generator)] = generator, a
                seed_instance(generator, a, version)

            def system(generator: object, bits: int) -> int:  # `secrets` keeps this one for good
                number: int = self._system_bits(generator, bits)
                if self._is_importing:
                    self._system_numbers.add(number)
                return number

            random.seed, random.Random.seed = module, instance
            random.SystemRandom.getrandbits = system
        return self

    def __exit__(self, *_: object) -> None:
        if random := self._random:
            random.seed, random.Random.seed = self._originals
            random.SystemRandom.getrandbits, self._is_importing = self._system_bits, False
            if self._seeds.pop(id(random), (None, None))[1] is not None:
                self._chosen_state = random.getstate()
        if numpy := sys.modules.get("numpy.random"):
            objects = gc.get_objects()
            generators = [o for o in objects if issubclass(type(o), numpy.BitGenerator)]
            if not all(hasattr(each, "seed_seq") for each in generators):
                raise CannotShare("NumPy before 1.25 does not tell which generators have a seed")
            self._numpy = [each for each in generators if self._is_from_system(each.seed_seq)]
            sequences = (o for o in objects if type(o) is numpy.SeedSequence)
            self._sequences = [*filter(self._is_from_system, sequences)]

    def _is_from_system(self, sequence: object) -> bool:
        entropy = getattr(sequence, "entropy", None)  # `numpy.random.seed(n)` leaves none
        if not isinstance(entropy, int):
            return False
        if entropy >= _LARGE_SEED and entropy not in self._system_numbers:
            raise CannotShare("an import gives NumPy a large seed, which may or may not be random")
        return entropy in self._system_numbers

    def reseed(self) -> None:
        """`os.fork` has already given the `random` module's own generator a new seed."""
        if self._chosen_state:
            self._random.setstate(self._chosen_state)
        for generator, seed in [*self._seeds.values()]:
            if seed is None:
                generator.seed()
        for generator in self._numpy:
            generator.__init__()
        for sequence in self._sequences:
            sequence.__init__(**sequence.state | {"entropy": None})
        torch = getattr(sys.modules.get("torch"), "default_generator", None)
        if torch is not None and torch.initial_seed() >> 32:  # its own seeds have 53 bits
            torch.seed()
