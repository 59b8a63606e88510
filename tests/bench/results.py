"""What a measurement yields. Figures are in seconds, bytes and shares; `unit` is for showing."""

from msgspec import Struct

_UNITS = {"ms": 1e3, "s": 1, "KiB": 2**-10, "MiB": 2**-20, "%": 100, "jobs/s": 1}


def number(value):
    return f"{value:,.0f}" if value >= 99.5 else f"{value:#.3g}" if value >= 0.001 else "0"


def shown(value, unit):
    return number(value * _UNITS[unit])


def is_rate(unit):
    """Whether more is better."""
    return unit.endswith("/s")


def is_brood(name):
    return name.startswith("Brood")


class Row(Struct, frozen=True, tag=True):
    work: str


class Target(Row, frozen=True):
    """Brood's `value` must be `must` times as fast as `reference`, or else within that factor."""

    unit: str
    value: float
    against: str
    reference: float
    must: float | None
    aim: float | None = None
    faster: bool = False

    @property
    def ratio(self):
        inverse = self.faster != is_rate(self.unit)
        return self.reference / self.value if inverse else self.value / self.reference

    def reaches(self, bound):
        return self.ratio >= bound if self.faster else self.ratio <= bound


class Comparison(Row, frozen=True):
    """One piece of work, and each contender's median."""

    unit: str
    figures: dict[str, float]
    charted: bool = True
    note: str = ""

    def targets(self, peer, must, aim=None, faster=True):
        """Brood's against one peer or, given None, the best. There are none if it is missing."""
        peers = {name: value for name, value in self.figures.items() if not is_brood(name)}
        best = (max if is_rate(self.unit) else min)(peers, key=peers.get, default=None)
        against = peer or f"the best peer, {best}"
        if (reference := peers.get(peer or best)) is None:
            return []
        ours = {name: value for name, value in self.figures.items() if is_brood(name)}
        return [
            Target(
                f"{self.work}, on {name.removeprefix('Brood ')}" if len(ours) > 1 else self.work,
                *(self.unit, value, against, reference, must, aim, faster),
            )
            for name, value in ours.items()
        ]


class MethodTimes(Row, frozen=True):
    """By interface, the seconds that a method takes and those of its floor."""

    times: dict[str, tuple[float, float]]

    @property
    def distance(self):
        return max(seconds / floor for seconds, floor in self.times.values())


class LargeCase(Row, frozen=True):
    """`bystander` holds another client's samples meanwhile, by method."""

    seconds: float
    against: str
    floor: float
    bystander: dict[str, list[float]] = {}

    @property
    def distance(self):
        return self.seconds / self.floor


class Results(Struct):
    machine: str
    peers: list[str]
    quick: bool
    rows: list[Comparison | Target | MethodTimes | LargeCase] = []
    failures: dict[str, str] = {}

    def of(self, kind):
        return [row for row in self.rows if isinstance(row, kind)]
