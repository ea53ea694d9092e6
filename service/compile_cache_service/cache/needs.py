"""Follows what entries need: a graph's kernels are entries of their own."""

from collections.abc import Iterator, Sequence

from compile_cache_service.batching import batched
from compile_cache_service.cache.catalog import BATCH
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.records import ChainOf, Record


def needed_by(backend: Backend, records: Sequence[Record], chain_of: ChainOf) -> Iterator[Record]:
    """Yields everything that these entries need, once each. A missing entry has no variants."""
    seen = {record.id for record in records}
    level = list(records)
    while wanted := list(dict.fromkeys(need for record in level for need in record.needs)):
        level = []
        for batch in batched(wanted, BATCH):
            homes = [[e._replace(namespace=name) for name in chain_of(e.namespace)] for e in batch]
            read = {r.id: r for r in backend.index.get([entry for ids in homes for entry in ids])}
            for ids in homes:
                stored = [entry for entry in ids if read[entry].variants]
                level += [read[entry] for entry in stored or ids[:1] if entry not in seen]
                seen.update(stored or ids[:1])
        yield from level
