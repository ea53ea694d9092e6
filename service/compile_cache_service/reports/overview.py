"""Reads the sums: totals, their breakdowns and their course over time."""

import time
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import Any

from compile_cache.protocol.reports import Counts, Overview, Point, Stats
from compile_cache_service.cache.scope import Scope
from compile_cache_service.reports import counters, periods
from compile_cache_service.reports.periods import HOUR, RESOLUTIONS, Period
from compile_cache_service.reports.rollups import ALL_TIME, NAMESPACES, table_of
from compile_cache_service.settings import Retention
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.tables import Field, Row, Rows

USAGE = ("entries", "variants", "stored_bytes")


def stats(backend: Backend, scope: Scope, since: float | None, limits: Retention) -> Stats:
    now = time.time()
    first = _first_period(since, now)
    tables = [table_of(period) for period in periods.cover(first, now)] if first else [ALL_TIME]
    rows = chain.from_iterable(backend.events.tables.read([table.name for table in tables]))
    return _broken_down(Stats(start=first and first.start), backend, scope, rows, limits)


def overview(backend: Backend, scope: Scope, since: float | None, limits: Retention) -> Overview:
    now = time.time()
    tables = backend.events.tables
    heard = [row[0] for field, row in tables.read([NAMESPACES.name])[0] if field[0] in scope]
    first = _first_period(since, now)
    drawn = periods.steps(first or Period.first(max(HOUR, now - min(heard, default=now)), now), now)
    all_time, *by_step = tables.read([ALL_TIME.name, *(table_of(each).name for each in drawn)])
    answer = Overview(start=first and first.start, step_seconds=drawn[0].resolution.step)
    _broken_down(answer, backend, scope, chain(*by_step) if first else all_time, limits)
    answer.has_data = bool(heard or answer.entries)
    answer.series = [_point(p, rows, scope) for p, rows in zip(drawn, by_step, strict=True)]
    return answer


def _first_period(since: float | None, now: float) -> Period | None:
    """Returns where a range begins, or None for all time and for ranges that no roll-up covers."""
    return None if since is None or since > RESOLUTIONS[-1].reach else Period.first(since, now)


def _point(period: Period, rows: Rows, scope: Scope) -> Point:
    row = counters.total(row for field, row in rows if field[0] in scope)
    return Point(time=period.start, **counters.activity(counters.brief(row)))


def _broken_down(
    answer: Stats,
    backend: Backend,
    scope: Scope,
    rows: Iterable[tuple[Field, Row]],
    limits: Retention,
) -> Stats:
    alike: dict[Field, list[Row]] = defaultdict(list)
    for field, row in rows:
        alike[field[:3]].append(row)
    sums = {field: counters.total(alike[field]) for field in sorted(alike) if field[0] in scope}
    for name, value in _fields(sums.values()).items():
        setattr(answer, name, value)
    answer.namespaces, answer.kinds, answer.torch_versions = (_by(sums, n) for n in range(3))
    for counter, amount in sorted(backend.index.usage().items()):
        if amount and counter.namespace in scope and counter.name in USAGE:
            of_kind = answer.kinds.setdefault(counter.kind, Counts())
            of_namespace = answer.namespaces.setdefault(counter.namespace, Counts())
            for counts in (answer, of_kind, of_namespace):
                setattr(counts, counter.name, getattr(counts, counter.name) + int(amount))
    for namespace, limit in limits.namespace_max_bytes.items():
        if namespace in scope:
            answer.namespaces.setdefault(namespace, Counts()).max_bytes = limit
    answer.max_bytes = limits.namespace_max_bytes.get(scope.only or "", limits.max_bytes)
    return answer


def _by(sums: dict[Field, Row], place: int) -> dict[str, Counts]:
    groups: dict[str, list[Row]] = defaultdict(list)
    for field, row in sums.items():
        groups[field[place]].append(row)
    return {name: Counts(**_fields(groups[name])) for name in sorted(groups)}


def _fields(rows: Iterable[Row]) -> dict[str, Any]:
    row = counters.total(rows)
    return {**counters.activity(counters.brief(row)), "latency": counters.latency(row)}
