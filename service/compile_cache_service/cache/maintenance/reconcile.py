"""Makes the index agree with the store's manifests, in both directions."""

import time
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Sequence

from compile_cache.store_format import layout
from compile_cache.store_format.purge_rules import Rules
from compile_cache.store_format.records import Removal, Variant, Withdrawals
from compile_cache_service.batching import batched
from compile_cache_service.cache.blobs import forget_lost
from compile_cache_service.cache.catalog import BATCH, rules_since, scan, withdraw, write_lock
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.index import Change, Lease
from compile_cache_service.storage.objects import READ_BATCH, decoded_objects
from compile_cache_service.storage.record_io import write_record
from compile_cache_service.storage.records import Record, indexed


class _Listing:
    """Remembers names in eight bytes each. A collision only puts a repair off."""

    def __init__(self) -> None:
        self._hashes = [array("q") for _ in range(256)]

    def add(self, names: Iterable[str]) -> None:
        for number in map(hash, names):
            self._hashes[number & 255].append(number)

    def seal(self) -> None:
        for hashes in self._hashes:
            hashes[:] = array("q", sorted(hashes))

    def __contains__(self, name: str) -> bool:
        hashes = self._hashes[(number := hash(name)) & 255]
        return number in hashes[(place := bisect_left(hashes, number)) : place + 1]


def reconcile(
    backend: Backend, namespace: str | None, lease: Lease, dry_run: bool
) -> tuple[int, int]:
    """Returns how many manifests the index gained, and how many were deleted or found lost."""
    recovered = deleted = 0
    listing, folder = _Listing(), f"{namespace}/" if namespace else ""

    def repair(names: list[str]) -> None:
        nonlocal recovered, deleted
        gained, gone = settle(backend, names, lease, dry_run)
        recovered, deleted = recovered + gained, deleted + gone

    for names in batched(backend.store.names(layout.MANIFESTS + folder), BATCH):
        listing.add(names)
        repair(_unindexed(backend, names))
    for names in batched(backend.store.names(layout.BLOBS + folder), BATCH):
        backend.index.renew(lease)
        listing.add(names)
    listing.seal()
    for records in scan(backend):
        variants = [v for r in records if namespace in (None, r.id.namespace) for v in r.variants]
        repair([name for name in map(layout.manifest_name, variants) if name not in listing])
        for blob in {variant.blob_id for variant in variants}:
            if layout.blob_name(blob) not in listing and not dry_run:
                deleted += forget_lost(backend, blob)
    return recovered, deleted


def _unindexed(backend: Backend, names: list[str]) -> list[str]:
    entries = {name: entry for name in names if (entry := layout.entry_named(name))}
    records = backend.index.get(list(set(entries.values())))
    known = {layout.manifest_name(variant) for record in records for variant in record.variants}
    return [name for name in entries if name not in known]


def settle(
    backend: Backend, names: Iterable[str], lease: Lease, dry_run: bool = False
) -> tuple[int, int]:
    """Reads these manifests under their entries' locks, as most are only on their way in or out."""
    recovered = deleted = 0
    backend.index.renew(lease)
    entries = {name: entry for name in names if (entry := layout.entry_named(name))}
    for batch in batched(entries, READ_BATCH):
        ids = list({entries[name] for name in batch})
        with write_lock(backend, ids) as of_entries:
            [found] = decoded_objects(backend.store, batch, Variant)
            stored = {
                name: it for name, it in found.items() if it and layout.manifest_name(it) == name
            }
            records = backend.index.get(ids)
            deleted += _drop(backend, records, {*batch} - {*stored}, of_entries, dry_run)
            known = [variant for record in records for variant in record.variants]
            new = [variant for variant in stored.values() if indexed(variant) not in known]
            gained = _take(backend, new, of_entries, dry_run) if new else 0
        recovered, deleted = recovered + gained, deleted + len(new) - gained
        backend.index.renew(lease)
    return recovered, deleted


def _drop(
    backend: Backend, records: list[Record], absent: set[str], lease: Lease, dry_run: bool
) -> int:
    """Takes variants whose manifests are gone out of the index, and counts them."""
    losses = [(r, [v for v in r.variants if layout.manifest_name(v) in absent]) for r in records]
    explained, lost = [], []
    for record, gone in losses:
        if gone and any(removal.at >= gone[0].stored_at for removal in record.removals):
            explained.append(Change(record, record.without(gone)))
        elif gone:
            lost.append((record, gone))
    if not dry_run:
        if explained:
            backend.index.put(explained, lease)
        removal = Removal("evicted", time.time(), "its manifest was lost from the store")
        withdraw(backend, lost, removal, lease, are_deleted=True)
    return sum(len(gone) for _, gone in losses)


def _take(backend: Backend, variants: list[Variant], lease: Lease, dry_run: bool) -> int:
    with write_lock(backend, {variant.blob_id for variant in variants}):
        whole = [
            variant
            for variant in variants
            if backend.store.size(layout.blob_name(variant.blob_id)) == variant.manifest.blob.size
        ]
        rules = rules_since(backend, (variant.stored_at for variant in whole))
        if dry_run:
            records = backend.index.get([variant.entry_id for variant in whole])
            return sum(
                not (rules.covering(r.id, v.origin, v.stored_at) or r.was_quarantined(v))
                for r, v in zip(records, whole, strict=True)
            )
        backend.store.delete([layout.manifest_name(v) for v in variants if v not in whole])
        return adopt(backend, whole, rules, lease)


def adopt(backend: Backend, variants: Sequence[Variant], rules: Rules, lease: Lease) -> int:
    """Indexes manifests, but deletes those that a purge or quarantine missed. Counts the former.

    A purge misses a manifest if it is interrupted, or if the manifest's writer died before it
    reached the index.
    """
    before = {old.id: old for old in backend.index.get([v.entry_id for v in variants])}
    after = dict(before)
    to_delete, notes = [], []
    for variant in variants:
        entry = variant.entry_id
        if rule := rules.covering(entry, variant.origin, variant.stored_at):
            notes.append(Withdrawals(Removal("purged", rule.at), [entry]))
            after[entry] = after[entry].with_removal(notes[-1].removal)
        if rule or after[entry].was_quarantined(variant):
            to_delete.append(layout.manifest_name(variant))
        else:
            after[entry] = after[entry].with_variant(indexed(variant))
    if notes:
        write_record(backend, layout.WITHDRAWALS, time.time(), notes)
    if to_delete:
        backend.index.renew(lease)
        backend.store.delete(to_delete)
    backend.index.put([Change(before[entry], new) for entry, new in after.items()], lease)
    return len(variants) - len(to_delete)
