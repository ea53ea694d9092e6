"""Lists entries in any column's order, with their number.

The index orders entries only by age, but gives any one whole column quickly. A search
must read each of its matches, so a worker keeps the columns of a large one for a while. It keeps a
whole column too, but only for the pages after the first.
"""

import heapq
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from compile_cache.protocol.inventory import SORTS, EntryPage
from compile_cache.store_format.records import EntryId
from compile_cache_service.batching import batched
from compile_cache_service.cache.admin.inventory import rows
from compile_cache_service.cache.catalog import BATCH
from compile_cache_service.cache.search import Query, matches
from compile_cache_service.errors import Invalid, TooLarge
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.records import Record

MAX_SORTED = 250_000
# Columns are kept for this many times as long as they took to read, if they are this long.
_KEPT_FACTOR, _WORTH_KEEPING = 30, 5000

# A value for each entry's id.
Column = dict[str, Any]


class Sorter:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: tuple[object, float, dict[str, Column] | None] | None = None

    def page(
        self, backend: Backend, query: Query, order: str, offset: int, limit: int
    ) -> EntryPage:
        if (name := order.removeprefix("-")) not in SORTS:
            raise Invalid(f"'sort' must be one of {', '.join(SORTS)}, with a minus for descending")
        counts, is_by_age = _counted(backend, query), order == "-stored" and not query.key
        total = None if counts is None else sum(counts.values())
        columns = None
        if counts is None:
            columns = self._columns(query, lambda: _read(backend, matches(backend, query)))
        elif not is_by_age and sum(counts.values()) <= MAX_SORTED:
            if not offset:
                self.forget()
            columns = self._columns(
                (query, name), lambda: {name: _whole_column(backend, counts, query.kind, name)}
            )
        if columns is not None:
            column = columns[name]
            first = heapq.nsmallest if order == name else heapq.nlargest
            chosen = first(offset + limit, zip(column.values(), column, strict=True))[offset:]
            found = backend.index.get([EntryId.parse(entry) for _, entry in chosen])
            records, total = [it for it in found if it.variants], len(column)
        elif is_by_age:
            records = list(islice(matches(backend, query), offset, offset + limit))
        else:
            raise TooLarge(f"at most {MAX_SORTED:,} entries can be sorted; narrow the search")
        return EntryPage(entries=rows(backend, records), total=total)

    def forget(self) -> None:
        self._kept = None

    def _columns(
        self, subject: object, read: Callable[[], dict[str, Column] | None]
    ) -> dict[str, Column] | None:
        with self._lock:
            if (kept := self._kept) and kept[0] == subject and time.monotonic() < kept[1]:
                return kept[2]
            start, columns = time.monotonic(), read()
            if columns is None or max(map(len, columns.values())) >= _WORTH_KEEPING:
                self._kept = subject, start + _KEPT_FACTOR * (time.monotonic() - start), columns
            return columns


def _counted(backend: Backend, query: Query) -> Mapping[str, int] | None:
    """Returns the number of matches in each namespace, if the index keeps it."""
    if replace(query, namespaces=None, kind=None) != Query():
        return None
    counts: dict[str, int] = {}
    for (namespace, kind, name), count in backend.index.usage().items():
        is_seen = query.namespaces is None or namespace in query.namespaces
        if name == "entries" and count and is_seen and query.kind in (None, kind):
            counts[namespace] = counts.get(namespace, 0) + round(count)
    return counts


def _whole_column(
    backend: Backend, namespaces: Collection[str], kind: str | None, name: str
) -> Column:
    column = backend.index.column(namespaces, name)
    if kind:
        column = {entry: it for entry, it in column.items() if entry.endswith(f"/{kind}")}
    for entries in batched([entry for entry, it in column.items() if it is None], BATCH):
        for record in backend.index.get(list(map(EntryId.parse, entries))):
            if record.variants:
                column[str(record.id)] = getattr(record.columns, name)
            else:
                del column[str(record.id)]
    return column


def _read(backend: Backend, found: Iterable[Record]) -> dict[str, Column] | None:
    columns: dict[str, Column] = {name: {} for name in SORTS}
    for records in batched(found, BATCH):
        for record, use in zip(records, backend.index.uses([it.id for it in records]), strict=True):
            entry = str(record.id)
            for name, value in record.columns._asdict().items():
                columns[name][entry] = value
            columns["hits"][entry], columns["used"][entry] = use.hits, use.at or 0.0
        if len(columns["name"]) > MAX_SORTED:
            return None
    return columns
