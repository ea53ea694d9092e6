"""Sums the hours that can no longer change into one object, which a restore reads in their place.

The hours' own records stay the truth, so the object can be deleted.
"""

from collections.abc import Iterable, Mapping

import msgspec

from compile_cache_service.reports import counters, periods, rollups
from compile_cache_service.reports.periods import DAY, HOURLY
from compile_cache_service.reports.rollups import HOURS
from compile_cache_service.storage import copies
from compile_cache_service.storage.blob_store import BlobStore
from compile_cache_service.storage.tables import Batch, Field, Row, Tables

_SUBJECT = "statistics-settled"


class Sum(msgspec.Struct, array_like=True):
    """What one namespace, kind and torch version counted in a period, from this moment on."""

    moment: float
    field: tuple[str, str, str]
    row: list[float]


class Settled(msgspec.Struct):
    """The sums of every hour before a certain time."""

    before: int = 0
    # Each generation and hour that the sums hold, with its changes.
    hours: list[tuple[str, int, float]] = []
    sums: list[Sum] = []

    def is_within(self, known: Mapping[Field, Row]) -> bool:
        return all((generation, hour) in known for generation, hour, _ in self.hours)

    def add(self, sums: Iterable[Sum], now: float) -> None:
        """Keeps one sum for each of the shortest periods that a chart can still show."""
        merged: dict[object, Sum] = {}
        for each in (*self.sums, *sums):
            place = each.field, *periods.holding(each.moment, now)[:1]
            if other := merged.get(place):
                row = counters.total([other.row, each.row])
                merged[place] = Sum(min(other.moment, each.moment), each.field, row)
            else:
                merged[place] = each
        self.sums = list(merged.values())

    def absorb(self, tables: Tables, now: float) -> None:
        """Adds it all to the tables, unless they hold any of its hours."""
        batch = Batch()
        for generation, hour, changes in self.hours:
            batch.expected[HOURS.name, (generation, hour)] = None
            batch.add(HOURS, (generation, hour), [changes])
        for each in self.sums:
            rollups.add_to_sums(batch, "", each.field, each.row, each.moment, now)
        tables.apply(batch)


def horizon(now: float) -> int:
    """An hour is saved from its table, so none changes after that has expired. A day is spare."""
    return int(now - HOURLY.kept - DAY) // DAY * DAY


def read(store: BlobStore) -> Settled:
    return copies.read(store, _SUBJECT, Settled) or Settled()


def write(store: BlobStore, settled: Settled) -> None:
    copies.write(store, _SUBJECT, settled)
