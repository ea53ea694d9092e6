"""Reads a key along a chain: a job's own namespace, then those that it reads through to."""

from collections.abc import Sequence

from compile_cache.protocol.entries import Ref
from compile_cache.store_format.records import EntryId, Removal, Variant
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.records import ChainOf, Record

_SEVERITY = {"evicted": 0, "purged": 1, "quarantined": 2}


def along_chain(
    backend: Backend, chain_of: ChainOf, entries: Sequence[EntryId]
) -> list[list[Record]]:
    """Returns each entry's record in every namespace of its chain."""
    places = [[e._replace(namespace=name) for name in chain_of(e.namespace)] for e in entries]
    records = iter(backend.index.get([place for each in places for place in each]))
    return [[next(records) for _ in each] for each in places]


def records_of(backend: Backend, chain: Sequence[str], refs: Sequence[Ref]) -> list[list[Record]]:
    """Does what `along_chain` does, for keys that share one chain."""
    entries = [EntryId(ref.key, chain[0], ref.kind) for ref in refs]
    return along_chain(backend, lambda _: chain, entries)


def most_severe_removal(records: Sequence[Record]) -> Removal | None:
    """Returns the removal that a machine must hear of.

    A quarantine outranks a purge and a purge outranks an eviction, whichever came later.
    """
    removals = [record.revocation or record.removals[0] for record in records if record.removals]
    return max(removals, key=lambda r: (_SEVERITY[r.cause], r.at)) if removals else None


def is_quarantined(records: Sequence[Record]) -> bool:
    return any(record.quarantined for record in records)


def served(records: Sequence[Record]) -> list[Variant]:
    """Returns the variants that a lookup would find."""
    return [] if is_quarantined(records) else [v for record in records for v in record.variants]
