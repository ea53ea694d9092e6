"""The metrics that come from shared storage, and so read the same on every replica."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

from compile_cache.protocol.reports import Health
from compile_cache_service.reports import counters
from compile_cache_service.reports.rollups import ALL_TIME, NAMESPACES, OTHER, kind_group
from compile_cache_service.settings import Retention
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.tables import Row

PREFIX = "compile_cache_"
MAX_NAMESPACES = 100
_OUTCOMES = {
    "hits": "hit",
    "local_hits": "local_hit",
    "misses": "miss",
    "bypasses": "bypass",
    "errors": "error",
    "timeouts": "timeout",
}
_COUNTERS = {
    "store_failures": "Compiled results that could not be stored.",
    "mismatches": "Entries that verify mode found wrong.",
    "saved_seconds": "Compile time avoided, net of fetching and waiting.",
    "compile_seconds": "Compile time spent after lookups that did not hit.",
    "waits": "Lookups that waited for another machine's compile.",
    "waited_seconds": "Time spent waiting for other machines' compiles.",
    "served_bytes": "Compressed size of the entries that hit.",
    "evictions": "Variants removed by a size limit or a time-to-live.",
    "evicted_bytes": "Size of the variants that were evicted.",
    "functions": "Compiled functions that jobs looked up.",
    "functions_served": "Compiled functions that were served whole.",
}
_GAUGES = {
    "entries": "Keys that have a variant.",
    "variants": "Variants stored.",
    "stored_bytes": "Compressed size of the variants stored.",
}
_LABELS = ["namespace", "kind"]
_SHARED = " Every replica reports the same value."


def fleet_metrics(backend: Backend) -> list[Metric]:
    sums, heard = backend.events.tables.read([ALL_TIME.name, NAMESPACES.name])
    usage = backend.index.usage()
    # The oldest keep their labels, so that no count moves from one series to another.
    oldest = [field[0] for field, _ in sorted(heard, key=lambda each: (each[1], each[0]))]
    silent = sorted({counter.namespace for counter in usage} - set(oldest))
    named = set((oldest + silent)[:MAX_NAMESPACES])

    def labels(namespace: str, kind: str) -> tuple[str, str]:
        return namespace if namespace in named else OTHER, kind_group(kind)

    rows: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for field, row in sorted(sums):
        rows[labels(*field[:2])].append(row)
    totals = {each: counters.total(group) for each, group in rows.items()}
    stored: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for counter, amount in sorted(usage.items()):
        stored[counter.name][labels(counter.namespace, counter.kind)] += int(amount)
    return [*_counters(totals), _latency(totals), *_gauges(stored)]


def _counters(totals: dict[tuple[str, str], Row]) -> Iterator[Metric]:
    activities = {labels: counters.activity(counters.brief(row)) for labels, row in totals.items()}
    lookups = CounterMetricFamily(
        f"{PREFIX}lookups", f"Lookups that jobs reported.{_SHARED}", labels=[*_LABELS, "outcome"]
    )
    for labels, activity in activities.items():
        for name, outcome in _OUTCOMES.items():
            lookups.add_metric([*labels, outcome], activity[name])
    yield lookups
    for name, meaning in _COUNTERS.items():
        family = CounterMetricFamily(PREFIX + name, meaning + _SHARED, labels=_LABELS)
        for labels, activity in activities.items():
            family.add_metric(labels, activity[name])
        yield family


def _latency(totals: dict[tuple[str, str], Row]) -> Metric:
    meaning = f"Lookup time as jobs measured it, without waits for other compiles.{_SHARED}"
    family = HistogramMetricFamily(f"{PREFIX}lookup_seconds", meaning, labels=["kind"])
    bounds = [*map(floatToGoString, counters.LATENCY_BOUNDS), "+Inf"]
    for kind in sorted({kind for _, kind in totals}):
        row = counters.total(row for labels, row in totals.items() if labels[1] == kind)
        buckets = list(zip(bounds, counters.cumulative_histogram(row), strict=True))
        family.add_metric([kind], buckets, counters.rounded(row[counters.LATENCY_SUM]))
    return family


def _gauges(stored: dict[str, Counter[tuple[str, str]]]) -> Iterator[Metric]:
    for name, meaning in _GAUGES.items():
        family = GaugeMetricFamily(PREFIX + name, meaning + _SHARED, labels=_LABELS)
        for labels, amount in stored[name].items():
            family.add_metric(labels, amount)
        yield family


def limit_metrics(limits: Retention) -> Iterator[Metric]:
    if limits.max_bytes is not None:
        yield GaugeMetricFamily(f"{PREFIX}max_bytes", "The size limit.", limits.max_bytes)
    family = GaugeMetricFamily(
        f"{PREFIX}namespace_max_bytes", "A namespace's size limit.", labels=["namespace"]
    )
    for namespace, limit in limits.namespace_max_bytes.items():
        family.add_metric([namespace], limit)
    yield family


def health_metric(health: list[Health]) -> Metric:
    meaning = "1 if this replica can use the index or the store."
    family = GaugeMetricFamily(f"{PREFIX}storage_up", meaning, labels=["role"])
    for each in health:
        family.add_metric([each.role], each.ok)
    return family
