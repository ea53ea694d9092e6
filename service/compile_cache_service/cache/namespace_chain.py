"""What one key's records mean together: a namespace's own, then those that it trusts."""

from collections.abc import Sequence

from compile_cache.protocol.entries import Ref
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.records import ChainOf, EntryId, Record, Removal, Variant

_SEVERITY = {"evicted": 0, "purged": 1, "quarantined": 2}


def along_chain(
    backend: Backend, chain_of: ChainOf, entries: Sequence[EntryId]
) -> list[list[Record]]:
    places = [[e._replace(namespace=name) for name in chain_of(e.namespace)] for e in entries]
    records = iter(backend.index.get([place for each in places for place in each]))
    return [[next(records) for _ in each] for each in places]


def records_of(backend: Backend, chain: Sequence[str], refs: Sequence[Ref]) -> list[list[Record]]:
    """`along_chain`, for keys of one namespace."""
    entries = [EntryId(ref.key, chain[0], ref.kind) for ref in refs]
    return along_chain(backend, lambda _: chain, entries)


def most_severe_removal(records: Sequence[Record]) -> Removal | None:
    """No later removal may hide a quarantine, nor an eviction a purge, from a machine's copy."""
    removals = [record.revocation or record.removals[0] for record in records if record.removals]
    return max(removals, key=lambda r: (_SEVERITY[r.cause], r.at)) if removals else None


def is_quarantined(records: Sequence[Record]) -> bool:
    return any(record.quarantined for record in records)


def served(records: Sequence[Record]) -> list[Variant]:
    """What a lookup would find."""
    return [] if is_quarantined(records) else [v for record in records for v in record.variants]
