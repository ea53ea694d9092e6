"""Lists entries in any column's order, with their number.

The index orders entries only by age. For another order, a worker reads every match once, and keeps
the columns for a while. The page itself is always read afresh.
"""

import threading
import time
from dataclasses import replace
from itertools import islice
from operator import itemgetter
from typing import Any

from compile_cache.protocol.inventory import SORTS, EntryPage
from compile_cache.store_format.records import EntryId, fold_label
from compile_cache_service.batching import batched
from compile_cache_service.cache.admin.inventory import rows
from compile_cache_service.cache.catalog import BATCH, scan
from compile_cache_service.cache.search import Query, matches
from compile_cache_service.errors import Invalid, TooLarge
from compile_cache_service.storage.backend import Backend

MAX_SORTED = 250_000
# Columns are kept for this many times as long as they took to read, if they are this many.
_KEPT_FACTOR, _WORTH_KEEPING = 30, 5000

# An entry's id, and then a value for each of SORTS.
Columns = list[tuple[Any, ...]]


class Sorter:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: tuple[Query, float, Columns | None] | None = None

    def page(
        self, backend: Backend, query: Query, order: str, offset: int, limit: int
    ) -> EntryPage:
        if (column := order.removeprefix("-")) not in SORTS:
            raise Invalid(f"'sort' must be one of {', '.join(SORTS)}, with a minus for descending")
        total, is_by_age = _counted(backend, query), order == "-stored" and not query.key
        columns = None
        if total is None or not is_by_age:
            if (total or 0) <= MAX_SORTED:
                columns = self._columns(backend, query)
            if columns is None and not is_by_age:
                raise TooLarge(f"at most {MAX_SORTED:,} entries can be sorted; narrow the search")
        if columns is None:
            records = list(islice(matches(backend, query), offset, offset + limit))
        else:
            by = itemgetter(1 + SORTS.index(column))
            chosen = sorted(columns, key=by, reverse=order != column)[offset : offset + limit]
            found = backend.index.get([EntryId.parse(each[0]) for each in chosen])
            records, total = [it for it in found if it.variants], len(columns)
        return EntryPage(entries=rows(backend, records), total=total)

    def forget(self) -> None:
        self._kept = None

    def _columns(self, backend: Backend, query: Query) -> Columns | None:
        with self._lock:
            if (kept := self._kept) and kept[0] == query and time.monotonic() < kept[1]:
                return kept[2]
            start, columns = time.monotonic(), _read(backend, query)
            if columns is None or len(columns) >= _WORTH_KEEPING:
                self._kept = query, start + _KEPT_FACTOR * (time.monotonic() - start), columns
            return columns


def _counted(backend: Backend, query: Query) -> int | None:
    """Returns the number of matches, if the index keeps it."""
    if replace(query, namespaces=None, kind=None) != Query():
        return None
    return round(
        sum(
            count
            for (namespace, kind, name), count in backend.index.usage().items()
            if name == "entries" and query.kind in (None, kind)
            if query.namespaces is None or namespace in query.namespaces
        )
    )


def _read(backend: Backend, query: Query) -> Columns | None:
    columns: Columns = []
    everything = ([it for it in records if it.variants] for records in scan(backend))
    for records in everything if query == Query() else batched(matches(backend, query), BATCH):
        for it, use in zip(records, backend.index.uses([it.id for it in records]), strict=True):
            newest = it.variants[0]
            name = fold_label(newest.manifest.function)
            sizes = len(it.variants), it.stored_bytes, it.compile_seconds
            columns.append((str(it.id), newest.stored_at, name, *sizes, use.hits, use.at or 0.0))
        if len(columns) > MAX_SORTED:
            return None
    return columns
