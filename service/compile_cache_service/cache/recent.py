"""Reads the newest part of the index's listings."""

from collections.abc import Sequence

from compile_cache.store_format.records import EntryId
from compile_cache_service.errors import Unavailable
from compile_cache_service.storage.index import LEASE_LOST, Index
from compile_cache_service.storage.records import Facet, time_position

_FIRST_PAGE, _LARGEST_PAGE = 64, 8192


def listed_since(
    index: Index, facets: Sequence[Facet], since: float, limit: int
) -> list[EntryId] | None:
    """Returns the entries listed under these facets since then, or None if over `limit`."""
    last = time_position(max(0.0, since))
    entries: list[EntryId] = []
    for facet in facets:
        after, size = "", _FIRST_PAGE
        while True:
            [page] = index.positions([facet], after, size)
            places = (position.partition("/") for position in page)
            recent = [EntryId.parse(entry) for at, _, entry in places if at <= last]
            entries += recent
            if len(entries) > limit:
                return None
            if len(recent) < size:
                break
            after, size = page[-1], min(4 * size, _LARGEST_PAGE)
    # What an index that was lost meanwhile has listed must not pass for everything.
    if not index.is_complete():
        raise Unavailable(LEASE_LOST)
    return entries
