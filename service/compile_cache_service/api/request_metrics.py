"""Counts and times this replica's requests, over all of its workers."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, multiprocess

from compile_cache_service.reports.counters import LATENCY_BOUNDS
from compile_cache_service.reports.metrics import PREFIX
from compile_cache_service.reports.rollups import OTHER

_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "DELETE"})


@contextmanager
def shared_by_workers() -> Iterator[None]:
    """Workers spawned within this keep their counts in files, where any of them can read all."""
    with tempfile.TemporaryDirectory(prefix="compile-cache-metrics-") as folder:
        os.environ[_FOLDER_VARIABLE] = folder
        try:
            yield
        finally:
            del os.environ[_FOLDER_VARIABLE]


class RequestMetrics:
    """The Prometheus counters and histograms of this replica's requests."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        own = None if _FOLDER_VARIABLE in os.environ else self._registry
        if own is None:
            multiprocess.MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        self._requests = Counter(
            f"{PREFIX}http_requests",
            "Requests that this replica answered.",
            ["route", "method", "status"],
            registry=own,
        )
        self._seconds = Histogram(
            f"{PREFIX}http_request_seconds",
            "Time that this replica took to answer a request, up to its last byte.",
            ["route"],
            registry=own,
            buckets=LATENCY_BOUNDS,
        )
        # Finding a series by its labels takes longer than adding to it.
        self._series: dict[tuple[str, str, int], tuple[Counter, Histogram]] = {}

    def observe(self, route: str, method: str, status: int, seconds: float) -> None:
        labels = route, method if method in _METHODS else OTHER, status
        if (series := self._series.get(labels)) is None:
            series = self._requests.labels(*labels), self._seconds.labels(route)
            self._series[labels] = series
        series[0].inc()
        series[1].observe(seconds)

    def collect(self) -> Iterable[Metric]:
        for metric in self._registry.collect():
            # Workers have no such samples, and nothing should depend on how many there are.
            metric.samples = [s for s in metric.samples if not s.name.endswith("_created")]
            yield metric
