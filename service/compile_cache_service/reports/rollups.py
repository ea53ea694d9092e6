"""Writes the sums by time, namespace, kind and torch version."""

import re
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache, partial

from compile_cache.protocol.events import Event
from compile_cache.protocol.inventory import KINDS
from compile_cache.store_format.records import Variant
from compile_cache_service.reports import counters, periods
from compile_cache_service.reports.counters import CHANGES, COLUMN
from compile_cache_service.reports.periods import HOURLY, MINUTE, Period
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.tables import Batch, Field, Row, Table, Tables

# A field is (namespace, kind, torch version). In an hour's table the generation follows.
ALL_TIME = Table("sums/all", "+")
# When each namespace was first heard of.
NAMESPACES = Table("namespaces", "<")
# How many changes each (generation, hour) holds, and which have some that are not archived.
HOURS = Table("hours", "+")
UNSAVED_HOURS = Table("unsaved-hours", "+")
STATE = Table("state", "=")
_GENERATION = (STATE.name, ("generation",))

# The sums of all time are never dropped, so a report must not be able to add rows without end.
MAX_VERSIONS = 200
_KINDS = {*KINDS, "job"}
# No namespace or kind can be spelled so.
OTHER = "(other)"

_VERSION = re.compile(
    r"(\d{1,2}\.\d{1,3}(?:\.\d{1,2})?)(\.dev\d*|a\d)?"
    r"(\+(?:cpu|xpu|cu\d{2,3}|rocm\d\.\d{1,2}(?:\.\d)?)\Z)?",
    re.ASCII,
)


def table_of(period: Period) -> Table:
    return Table(f"sums/{period.name}", "+", period.until)


def current_generation(tables: Tables) -> str:
    """Returns the id of the tables' contents. A new generation begins when they are lost."""
    while (row := tables.get([_GENERATION])[0]) is None:
        batch = Batch()
        batch.expected[_GENERATION] = None
        batch.add(STATE, _GENERATION[1], [uuid.uuid4().hex[:16]])
        tables.apply(batch)
    return str(row[0])


def expect_generation(batch: Batch, name: str) -> None:
    batch.expected[_GENERATION] = [name]


def kind_group(kind: str) -> str:
    return kind if kind in _KINDS else OTHER


def admitted_version(tables: Tables, namespace: str, version: str) -> str:
    """Returns a version's group, or "other" if the namespace already has too many groups."""
    group, known = version_group(version), _versions_of(namespace).name
    is_known = tables.get([(known, (group,))])[0] is not None
    return group if is_known or tables.sizes([known])[0] < MAX_VERSIONS else "other"


def _versions_of(namespace: str) -> Table:
    return Table(f"torch-versions/{namespace}", ">")


@lru_cache(256)
def version_group(version: str) -> str:
    """Groups the nightly and source builds of a release, so that the groups stay few."""
    if match := _VERSION.match(version.strip().lower()):
        return match[1] + (".dev" if match[2] else "") + (match[3] or "")
    return "other" if version.strip() else "unknown"


def add_events(
    batch: Batch, generation: str, namespace: str, version: str, events: Sequence[Event], now: float
) -> None:
    """Adds events to the sums. `version` must come from `admitted_version`."""
    rows: dict[tuple[float, str], Row] = defaultdict(counters.new_row)
    for event in events:
        counters.count(rows[event.time // MINUTE * MINUTE, kind_group(event.kind)], event)
    for (minute, kind), row in rows.items():
        _add_new(batch, generation, (namespace, kind, version), row, minute, now)


def count_evictions(backend: Backend, variants: Iterable[Variant]) -> None:
    rows: dict[Field, Row] = defaultdict(counters.new_row)
    admitted = cache(partial(admitted_version, backend.events.tables))
    for variant in variants:
        manifest = variant.manifest
        version = admitted(variant.namespace, manifest.writer.torch_version)
        row = rows[variant.namespace, kind_group(manifest.kind), version]
        row[CHANGES] += 1
        row[COLUMN["evictions"]] += 1
        row[COLUMN["evicted_bytes"]] += float(manifest.blob.size)
    if rows:
        batch, generation, now = Batch(), current_generation(backend.events.tables), time.time()
        for field, row in rows.items():
            _add_new(batch, generation, field, row, now, now)
        backend.events.tables.apply(batch)


def add(batch: Batch, generation: str, field: Field, row: Row, moment: float, now: float) -> None:
    add_to_sums(batch, generation, field, row, moment, now)
    batch.add(HOURS, (generation, Period.around(moment, HOURLY).start), [row[CHANGES]])


def add_to_sums(
    batch: Batch, generation: str, field: Field, row: Row, moment: float, now: float
) -> None:
    batch.add(ALL_TIME, field, row)
    for period in periods.holding(moment, now):
        batch.add(
            table_of(period), (*field, generation) if period.resolution is HOURLY else field, row
        )
    batch.add(NAMESPACES, field[:1], [moment])
    batch.add(_versions_of(field[0]), field[2:3], [1])


def _add_new(
    batch: Batch, generation: str, field: Field, row: Row, moment: float, now: float
) -> None:
    add(batch, generation, field, row, moment, now)
    batch.add(UNSAVED_HOURS, (generation, Period.around(moment, HOURLY).start), [row[CHANGES]])
