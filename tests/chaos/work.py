"""Made-up work whose results are known. Each command first writes its name in a ledger."""

import contextlib
import functools
import itertools
import random
from collections import Counter
from typing import NamedTuple

import psutil

from rig import descendants, until


class Work(NamedTuple):
    """A body, and the result that it must give."""

    body: object
    stdout: str = ""
    stderr: str = ""
    status: int = 0


def in_order(body, parts):
    status = next((part.status for part in parts if part.status), 0)
    return Work(body, "".join(p.stdout for p in parts), "".join(p.stderr for p in parts), status)


@functools.cache
def numbers(count):
    return "".join(f"{number}\n" for number in range(1, count + 1))


class Maker:
    """Makes work, and remembers which of its commands must run and which may."""

    def __init__(self, name, folder, seed):
        self.random, self.folder = random.Random(f"{seed} {name}"), folder
        self.names = (f"{name}-{number}" for number in itertools.count())
        self.must_run, self.may_run = set(), set()

    @property
    def commands(self):
        return len(self.must_run) + len(self.may_run)

    def signed(self, command, book):
        book.add(name := next(self.names))
        return f"echo {name} >> {self.folder}/ledger; {command}", name

    def leaf(self, may_fail=True, first=":"):
        pause = self.random.choice([":", ":", "sleep 0.01", "sleep 0.05", "sleep 0.3"])
        (lines,) = self.random.choices([0, 5, 1000, 20_000, 300_000], [8, 8, 3, 1, 0.3])
        status = self.random.choice([0, 0, 0, 3, 42]) if may_fail else 0
        start, name = self.signed(first, self.must_run)
        body = f"{start}; echo {name}; {pause}; seq {lines}; echo {name} >&2; exit {status}"
        return Work(body, f"{name}\n{numbers(lines)}", f"{name}\n", status)

    def endless(self):
        hiding = self.random.choice(["", "setsid sleep 900 & ", "(sleep 900 &); trap '' TERM; "])
        return self.signed(f"{hiding}exec sleep 900", self.may_run)[0]

    def tree(self, may_fail=True, depth=2):
        (kind,) = self.random.choices(["leaf", "par", "first_of"], [7, depth, depth / 2])
        if kind == "leaf":
            return self.leaf(may_fail)
        if kind == "first_of":
            winner = self.tree(may_fail, depth - 1)
            bodies = self.random.sample([winner.body, self.endless()], 2)
            return winner._replace(body={"kind": "first_of", "bodies": bodies})
        keep_going = may_fail and self.random.random() < 0.5
        parts = [self.tree(keep_going, depth - 1) for _ in range(self.random.randint(0, 6))]
        options = {"jobs": self.random.randint(0, 3), "keep_going": keep_going}
        return in_order({"kind": "par", "bodies": [p.body for p in parts], **options}, parts)

    def siblings(self):
        """Only the last may fail, so that all are joined."""
        return [*(self.tree(False) for _ in range(self.random.randint(0, 2))), self.tree()]

    def flaky(self, failures):
        """It fails so many times, and then succeeds. Each attempt signs under its own number."""
        name = next(self.names)
        self.must_run |= {f"{name}.{attempt}" for attempt in range(failures + 1)}
        tries = self.folder / name
        body = f"n=$(cat {tries} 2>/dev/null || echo 0); echo $((n + 1)) > {tries}; "
        body += f"echo {name}.$n >> {self.folder}/ledger; echo {name}.$n; test $n = {failures}"
        return Work(body, f"{name}.{failures}\n")


def check_ledger(folder, makers):
    """Gives how many commands ran. None ran twice, none was lost, and none is still alive."""
    runs = Counter((folder / "ledger").read_text().split())
    assert not (twice := [name for name, count in runs.items() if count > 1]), f"ran twice: {twice}"
    assert not (never := set().union(*(m.must_run for m in makers)) - set(runs)), f"lost: {never}"
    until(_only_brood_is_alive, "every command to end")
    return len(runs)


def _only_brood_is_alive():
    with contextlib.suppress(psutil.NoSuchProcess):
        return all(process.name().startswith("brood-") for process in descendants())
    return False
