"""The columns that every roll-up shares, and how an event adds to them."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate, zip_longest
from typing import Any

from compile_cache.protocol.events import Event, counter_of, is_of_function
from compile_cache.protocol.reports import Latency
from compile_cache_service.storage.tables import Row

# Stored rows depend on these positions, so a change needs a new format; see `snapshots`.
_LOOKUPS = ("hits", "local_hits", "misses", "bypasses", "errors", "timeouts")
ACTIVITY = (
    *_LOOKUPS,
    *("store_failures", "mismatches", "saved_seconds", "compile_seconds", "waits"),
    *("waited_seconds", "served_bytes", "evictions", "evicted_bytes"),
)
# Upper bounds in seconds. One more column counts the lookups that took longer.
LATENCY_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)

COLUMN = {name: place for place, name in enumerate(ACTIVITY)}
# Grows with every change, so of two copies of a row the greater is the later.
CHANGES = len(ACTIVITY)
LATENCY_SUM = CHANGES + 1
HISTOGRAM = LATENCY_SUM + 1
# Rows of older releases end before these two.
FUNCTIONS = HISTOGRAM + len(LATENCY_BOUNDS) + 1
FUNCTIONS_SERVED = FUNCTIONS + 1
WIDTH = FUNCTIONS_SERVED + 1


def new_row() -> Row:
    return [0] * WIDTH


def count(row: Row, event: Event) -> None:
    row[CHANGES] += 1
    counter = counter_of(event)
    if counter is None:
        if not event.nested:
            row[COLUMN["compile_seconds"]] += event.compile_seconds
        return
    row[COLUMN[counter]] += 1
    if counter not in _LOOKUPS:
        return
    if is_of_function(event):
        row[FUNCTIONS] += 1
        row[FUNCTIONS_SERVED] += event.outcome == "hit"
    if counter == "hits":
        # As a float, which no sum can overflow.
        row[COLUMN["served_bytes"]] += float(event.bytes)
    if not event.nested:
        row[COLUMN["saved_seconds"]] += event.saved_seconds
    if event.waited_seconds:
        row[COLUMN["waits"]] += 1
        row[COLUMN["waited_seconds"]] += event.waited_seconds
    seconds = own_seconds(event)
    row[LATENCY_SUM] += seconds
    row[HISTOGRAM + bisect_left(LATENCY_BOUNDS, seconds)] += 1


def own_seconds(event: Event) -> float:
    """Returns what a lookup took, apart from waiting for another machine or for a build."""
    return max(0.0, event.seconds - event.waited_seconds - event.built_seconds)


def total(rows: Iterable[Row]) -> Row:
    return list(map(sum, zip_longest(new_row(), *rows, fillvalue=0)))


def rounded(seconds: float) -> float:
    """Rounds a sum, so that it does not depend on the order in which floats were added."""
    return round(float(seconds), 6)


def brief(row: Row) -> Row:
    """Leaves out the columns that a run does not keep."""
    return row[:CHANGES] + row[FUNCTIONS:]


def activity(row: Sequence[float]) -> dict[str, Any]:
    """Returns a brief row as the fields of an `Activity`."""
    fields: dict[str, Any] = {
        name: rounded(value) if name.endswith("_seconds") else int(value)
        for name, value in zip((*ACTIVITY, "functions", "functions_served"), row, strict=False)
    }
    lookups = sum(row[: len(_LOOKUPS)])
    fields["hit_rate"] = (fields["hits"] + fields["local_hits"]) / lookups if lookups else None
    whole = fields["saved_seconds"] + fields["compile_seconds"] + fields["waited_seconds"]
    fields["avoided_share"] = rounded(fields["saved_seconds"] / whole) if whole else None
    return fields


def cumulative_histogram(row: Row) -> list[float]:
    return list(accumulate(row[HISTOGRAM:FUNCTIONS]))


def latency(row: Row) -> Latency | None:
    below = cumulative_histogram(row)
    if not below[-1]:
        return None
    return Latency(**{f"p{p}": rounded(_quantile(p / 100, below)) for p in (50, 95, 99)})


def _quantile(fraction: float, below: list[float]) -> float:
    """Interpolates as Prometheus's `histogram_quantile` does, so that the two agree."""
    position = fraction * below[-1]
    bucket = bisect_left(below, position)
    if bucket == len(LATENCY_BOUNDS):
        return LATENCY_BOUNDS[-1]
    low, before = (LATENCY_BOUNDS[bucket - 1], below[bucket - 1]) if bucket else (0, 0)
    return low + (LATENCY_BOUNDS[bucket] - low) * (position - before) / (below[bucket] - before)
