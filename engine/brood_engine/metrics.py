"""Counts and timings, kept as plain numbers and handed to prometheus-client only at a scrape."""

from __future__ import annotations

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from brood_engine.core.registry import Changes
from brood_engine.engine import Engine

if TYPE_CHECKING:
    from prometheus_client import Metric

_BOUNDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 1.0, 10.0, 100.0)
_OUTCOMES = ("ok", "err", "exited", "stopped", "panic")


class Metrics:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._births = 0
        self._endings: Counter[str] = Counter()
        engine.after_commit.append(self._count)
        self.refusals: Counter[str] = Counter()
        self._buckets: dict[str, list[int]] = defaultdict(lambda: [0] * (len(_BOUNDS) + 1))
        self._seconds: dict[str, float] = defaultdict(float)

    def timed(self, method: str, seconds: float) -> None:
        self._buckets[method][bisect.bisect_left(_BOUNDS, seconds)] += 1
        self._seconds[method] += seconds

    def _count(self, changes: Changes) -> None:
        for worker in changes.born:
            self._births += worker.kind != "gather"
        for worker in changes.settled:
            if worker.outcome and worker.kind != "gather":
                self._endings[worker.outcome.kind] += 1

    def exposition(self) -> tuple[bytes, str]:
        """The page, and its media type."""
        import prometheus_client as prometheus

        registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        registry.register(self)
        return prometheus.generate_latest(registry), prometheus.CONTENT_TYPE_PLAIN_0_0_4

    def collect(self) -> Iterator[Metric]:
        from prometheus_client import core

        engine = self._engine
        gauge, counter = core.GaugeMetricFamily, core.CounterMetricFamily
        yield gauge(
            "brood_workers_live",
            "Workers that run, or have left processes.",
            len(engine.registry.running),
        )
        yield gauge("brood_workers_queued", "Workers that wait.", len(engine.registry.queued))
        yield gauge("brood_sessions_open", "Open sessions.", len(engine.registry.sessions))
        yield gauge("brood_output_bytes", "Output on disk.", engine.registry.disk_used)
        yield counter("brood_births", "Workers born.", self._births)
        endings = counter("brood_endings", "Workers settled.", labels=["outcome"])
        for outcome in _OUTCOMES:
            endings.add_metric([outcome], self._endings[outcome])
        yield endings
        refusals = counter("brood_refusals", "Calls answered with an error.", labels=["kind"])
        for kind, count in self.refusals.items():
            refusals.add_metric([kind], count)
        yield refusals
        calls = core.HistogramMetricFamily(
            "brood_call_seconds", "Time from request to answer, waits included.", labels=["method"]
        )
        for method, counts in self._buckets.items():
            buckets = zip([*map(str, _BOUNDS), "+Inf"], itertools.accumulate(counts), strict=True)
            calls.add_metric([method], list(buckets), self._seconds[method])
        yield calls
