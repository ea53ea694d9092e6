"""Lists entries in any column's order, with their number.

The index orders entries only by age, but gives any one whole column quickly, and the ids that a
search matches. A worker keeps a long column for a while, for the pages after the first.
"""

import heapq
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from compile_cache.protocol.inventory import SORTS, EntryPage
from compile_cache.store_format.records import EntryId
from compile_cache_service.batching import batched
from compile_cache_service.cache.admin.inventory import rows
from compile_cache_service.cache.catalog import BATCH
from compile_cache_service.cache.search import Query, listed, matches
from compile_cache_service.errors import Invalid, TooLarge
from compile_cache_service.storage.backend import Backend

MAX_SORTED = 250_000
# Columns are kept for this many times as long as they took to read, if they are this long.
_KEPT_FACTOR, _WORTH_KEEPING = 30, 5000
# A column that took this long is kept for first pages too, which the dashboard keeps asking for.
_SLOW_SECONDS = 1.0

# A value for each entry's id.
Column = dict[str, Any]


class _Kept(NamedTuple):
    subject: object
    read_at: float
    seconds: float
    column: Column | None


class Sorter:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: _Kept | None = None

    def page(
        self, backend: Backend, query: Query, order: str, offset: int, limit: int
    ) -> EntryPage:
        if (name := order.removeprefix("-")) not in SORTS:
            raise Invalid(f"'sort' must be one of {', '.join(SORTS)}, with a minus for descending")
        counts = _counted(backend, query)
        is_search = replace(query, namespaces=None, kind=None) != Query()
        is_by_age = order == "-stored" and not query.key
        column, total = None, None if is_search else sum(counts.values())
        if is_search or not is_by_age:
            read = partial(_of_search if is_search else _of_all, backend, query, counts, name)
            column = self._column((query, name), read, is_first_page=not offset)
        if column is not None:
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

    def _column(
        self, subject: object, read: Callable[[], Column | None], *, is_first_page: bool
    ) -> Column | None:
        with self._lock:
            if (kept := self._kept) and kept.subject == subject:
                is_young = time.monotonic() < kept.read_at + _KEPT_FACTOR * kept.seconds
                if is_young and (kept.seconds > _SLOW_SECONDS or not is_first_page):
                    return kept.column
            start, column = time.monotonic(), read()
            if column is None or len(column) >= _WORTH_KEEPING:
                self._kept = _Kept(subject, start, time.monotonic() - start, column)
            return column


def _counted(backend: Backend, query: Query) -> Mapping[str, int]:
    """Returns the number of entries of the query's kind in each of its namespaces."""
    counts: dict[str, int] = {}
    for (namespace, kind, name), count in backend.index.usage().items():
        is_seen = query.namespaces is None or namespace in query.namespaces
        if name == "entries" and count and is_seen and query.kind in (None, kind):
            counts[namespace] = counts.get(namespace, 0) + round(count)
    return counts


def _of_all(backend: Backend, query: Query, counts: Mapping[str, int], name: str) -> Column | None:
    if sum(counts.values()) > MAX_SORTED:
        return None
    column = backend.index.column(counts, name)
    if query.kind:
        column = {entry: it for entry, it in column.items() if entry.endswith(f"/{query.kind}")}
    for entries in batched([entry for entry, it in column.items() if it is None], BATCH):
        for record in backend.index.get(list(map(EntryId.parse, entries))):
            if record.variants:
                column[str(record.id)] = getattr(record.columns, name)
            else:
                del column[str(record.id)]
    return column


def _of_search(
    backend: Backend, query: Query, counts: Mapping[str, int], name: str
) -> Column | None:
    can_read_all = sum(counts.values()) <= MAX_SORTED
    if can_read_all and (ids := listed(backend.index, query, MAX_SORTED)) is not None:
        whole = (_of_all(backend, query, counts, name) if ids else None) or {}
        return {entry: value for entry, value in whole.items() if entry in ids}
    column: Column = {}
    for records in batched(matches(backend, query), BATCH):
        for record, use in zip(records, backend.index.uses([it.id for it in records]), strict=True):
            values = {"hits": use.hits, "used": use.at or 0.0, **record.columns._asdict()}
            column[str(record.id)] = values[name]
        if len(column) > MAX_SORTED:
            return None
    return column
