"""Finds stored entries by key, function, job, kind, namespace, writer and pin.

The index lists entries by each of these. A search walks the shortest listing that one of its
filters offers, and checks the other filters on each record.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from compile_cache.store_format.records import EntryId
from compile_cache_service.cache.catalog import BATCH
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.index import Index
from compile_cache_service.storage.records import PINNED, SEARCHABLE, Facet, Record

# Text that more functions or jobs than this contain is common enough to be found by walking.
MAX_MERGED_FACETS = 1000
# Counting stops here, because longer listings are all about as slow to walk.
_LONG = 20_000
# Reading this many records takes about as long as reading a large cache's listings.
_FEW = 3000
_POSITIONS_PER_ROUND = 8000
_LIKE_A_KEY = re.compile(r"[0-9a-f]{6,64}")


@dataclass(frozen=True, kw_only=True)
class Query:
    """The filters of a search. Text has been through `fold_label`, and None matches anything."""

    key: str | None = None
    namespaces: Collection[str] | None = None
    kind: str | None = None
    job: str | None = None
    writer: str | None = None
    pinned: bool | None = None
    # `function` matches any part of a function's name. `text` matches a job's name too.
    function: str | None = None
    text: str | None = None
    job_contains: str | None = None

    @property
    def exact_facets(self) -> list[Facet]:
        facets = [
            Facet("kind", self.kind or ""),
            Facet("job", self.job or ""),
            Facet("writer", self.writer or ""),
        ]
        return [facet for facet in facets if facet.value]

    @property
    def searches(self) -> list[tuple[tuple[str, ...], str]]:
        """Returns each text to search for, with the fields of which one must contain it."""
        wanted = [
            (("function",), self.function),
            (SEARCHABLE, self.text),
            (("job",), self.job_contains),
        ]
        return [(fields, text) for fields, text in wanted if text]

    def admits(self, record: Record) -> bool:
        needs_facets = self.job or self.writer or self.searches
        facets = record.facets if needs_facets else {Facet("kind", record.id.kind)}
        return (
            bool(record.variants)
            and (self.namespaces is None or record.id.namespace in self.namespaces)
            and self.pinned in (None, record.pinned)
            and facets.issuperset(self.exact_facets)
            and all(
                any(facet.field in fields and text in facet.value for facet in facets)
                for fields, text in self.searches
            )
        )


def matches(backend: Backend, query: Query) -> Iterator[Record]:
    for batch in walk(backend, query, "", BATCH):
        yield from (record for _, record in batch if record)


def walk(
    backend: Backend, query: Query, after: str, first_batch: int
) -> Iterator[list[tuple[str, Record | None]]]:
    """Yields batches of cursors in order, each with its record if that matches the query."""
    index = backend.index
    query = _as_meant(index, query)
    if query.key:
        pages = _by_key(index, query.key, after, first_batch)
    else:
        pages = _by_age(index, _shortest_listing(index, query), after, first_batch)
    for cursors in pages:
        records = index.get([entry_at(cursor) for cursor in cursors])
        yield [
            (cursor, record if query.admits(record) else None)
            for cursor, record in zip(cursors, records, strict=True)
        ]


def entry_at(cursor: str) -> EntryId:
    """Returns the entry of a cursor, which is an entry's id or a position that ends with one."""
    return EntryId(*cursor.split("/")[-3:])


def _by_key(index: Index, prefix: str, after: str, size: int) -> Iterator[list[str]]:
    last = entry_at(after) if after else None
    if last and not last.key.startswith(prefix):
        return
    while ids := index.ids(prefix, last, size):
        yield [str(entry) for entry in ids]
        last, size = ids[-1], BATCH // 4


def _by_age(index: Index, facets: list[Facet], after: str, size: int) -> Iterator[list[str]]:
    while facets:
        share = max(2, min(size, _POSITIONS_PER_ROUND // len(facets)))
        pages = index.positions(facets, after, share)
        # Past the end of a full page, that facet may have more that come first.
        frontier = min((page[-1] for page in pages if len(page) == share), default=None)
        merged = sorted({p for page in pages for p in page if frontier is None or p <= frontier})
        while merged:
            yield merged[:size]
            merged, size = merged[size:], BATCH // 4
        if frontier is None:
            return
        after = frontier
        facets = [f for f, page in zip(facets, pages, strict=True) if page and page[-1] >= after]


def listed(index: Index, query: Query, limit: int) -> set[str] | None:
    """Returns the matches' ids from the listings alone. They may be of any namespace and kind.

    Returns None if the matches are few enough to walk, or if a listing is longer than `limit`.
    """
    query = _as_meant(index, query)
    if query.key or index.count(_shortest_listing(index, query), _FEW) < _FEW:
        return None
    filters = _listings(index, replace(query, namespaces=None, kind=None), limit)
    filters = filters or [_shortest_listing(index, query)]
    found = [None if it is None else index.members(it, limit) for it in filters]
    if None in found:
        return None
    ids = set.intersection(*(it or set() for it in found))
    if query.pinned is False:
        return None if (pinned := index.members([PINNED], limit)) is None else ids - pinned
    return ids


def _as_meant(index: Index, query: Query) -> Query:
    text = query.text
    if text and not query.key and _LIKE_A_KEY.fullmatch(text) and index.ids(text, None, 1):
        return replace(query, key=text, text=None)
    return query


def _listings(index: Index, query: Query, max_facets: int) -> list[list[Facet] | None]:
    """Returns, for each filter, the facets that list its matches, or None if they are too many."""
    choices: list[list[Facet] | None] = [[facet] for facet in query.exact_facets]
    if query.pinned:
        choices.append([PINNED])
    for fields, text in query.searches:
        found = [index.facets_containing(field, text, max_facets) for field in fields]
        choices.append(None if None in found else [it for facets in found for it in facets or ()])
    if query.namespaces is not None:
        choices.append([Facet("namespace", namespace) for namespace in query.namespaces])
    return choices


def _shortest_listing(index: Index, query: Query) -> list[Facet]:
    """Returns the facets with the fewest entries that between them list every match."""
    choices = [it for it in _listings(index, query, MAX_MERGED_FACETS) if it is not None]
    if not choices:
        return [Facet("kind", kind) for kind in {counter.kind for counter in index.usage()}]
    if len(choices) == 1:
        return choices[0]
    return min(choices, key=lambda facets: index.count(facets, _LONG))
