"""Follows what entries need: a graph's kernels are entries of their own."""

from collections.abc import Collection, Iterator, Sequence

from compile_cache_service.cache.catalog import BATCH, batched
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.records import EntryId, Record


def needed_by(
    backend: Backend, records: Sequence[Record], within: Collection[str] | None = None
) -> Iterator[Record]:
    """All that these need, directly or not, each once. One that is gone has no variants.

    What a namespace lacks it may have read through to, so that is sought in the others `within`.
    """
    seen = {record.id for record in records}
    level = list(records)
    while wanted := [e for e in dict.fromkeys(n for r in level for n in r.needs) if e not in seen]:
        seen.update(wanted)
        level = []
        for batch in batched(wanted, BATCH):
            for record in backend.index.get(batch):
                elsewhere = [] if record.variants else _elsewhere(backend, record.id, within)
                level += [other for other in elsewhere if other.id not in seen]
                seen.update(other.id for other in elsewhere)
                if not elsewhere:
                    level.append(record)
        yield from level


def _elsewhere(backend: Backend, entry: EntryId, within: Collection[str] | None) -> list[Record]:
    ids = [
        other
        for other in backend.index.ids(entry.key, None, BATCH)
        if other.kind == entry.kind and (within is None or other.namespace in within)
    ]
    return [record for record in backend.index.get(ids) if record.variants]
