"""Rebuilds a lost index from the blob store, and repairs one that lacks some manifests."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence

from compile_cache_service.batching import batched
from compile_cache_service.cache.blobs import UPLOAD_GRACE_SECONDS
from compile_cache_service.cache.catalog import BATCH, LEASE_SECONDS, indexed, write_lock
from compile_cache_service.cache.purge_rules import Rules
from compile_cache_service.storage import layout
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.index import Change, Lease
from compile_cache_service.storage.record_io import (
    READ_BATCH,
    read_family,
    read_objects,
    write_record,
)
from compile_cache_service.storage.records import (
    PinChanges,
    PurgeRule,
    Record,
    Removal,
    Variant,
    Withdrawals,
)

log = logging.getLogger(__name__)


def rebuild(backend: Backend, should_stop: Callable[[], bool]) -> None:
    """Rebuilds the index, unless another replica is doing so. It may be interrupted and rerun."""
    lease = Lease.new(["rebuild"], LEASE_SECONDS)
    if not backend.index.acquire(lease):
        return
    try:
        if backend.index.is_complete():
            return
        for _ in _steps(backend, lease):
            if should_stop():
                return
            backend.index.renew(lease)
        backend.index.verify()
        backend.index.mark_complete(lease)
        log.info("built the index from the store")
    finally:
        backend.index.release(lease)


def _steps(backend: Backend, lease: Lease) -> Iterator[None]:
    index = backend.index
    index.clear(lease)
    for batch in read_family(backend, layout.PURGES, PurgeRule):
        for rule in batch:
            index.add_purge(rule)
        yield
    for notes in read_family(backend, layout.WITHDRAWALS, Withdrawals):
        for note in notes:
            records = index.get(note.entries)
            index.put([Change(old, old.with_removal(note.removal)) for old in records], lease)
            yield
    for pins in read_family(backend, layout.PINS, PinChanges):
        for pin in pins:
            index.put(
                [Change(old, old.with_pin(pin.state)) for old in index.get(pin.entries)], lease
            )
            yield
    rules = Rules(index.purges())
    for variants in read_family(backend, layout.MANIFESTS, Variant):
        _adopt(backend, variants, rules, lease)
        yield
    for names in batched(backend.store.names(layout.BLOBS), BATCH):
        blobs = [blob for blob in map(layout.blob_named, names) if blob]
        users = zip(blobs, index.referrers(blobs), strict=True)
        unnamed = [blob for blob, entries in users if not entries]
        index.set_loose(unnamed, time.time() + UPLOAD_GRACE_SECONDS)
        yield


def _adopt(backend: Backend, variants: Sequence[Variant], rules: Rules, lease: Lease) -> int:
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
        if rule or _was_quarantined(after[entry], variant):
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


def _was_quarantined(record: Record, variant: Variant) -> bool:
    return any(r.cause == "quarantined" and r.at > variant.stored_at for r in record.removals)


def reconcile(
    backend: Backend, namespace: str | None, lease: Lease, dry_run: bool
) -> tuple[int, int]:
    """Indexes or deletes the manifests that a complete index lacks, and returns both counts."""
    recovered = deleted = 0
    folder = f"{layout.MANIFESTS}{namespace}/" if namespace else layout.MANIFESTS
    for names in batched(backend.store.names(folder), BATCH):
        backend.index.renew(lease)
        for unindexed in batched(_unindexed(backend, names), READ_BATCH):
            with write_lock(
                backend, filter(None, map(layout.entry_named, unindexed))
            ) as of_entries:
                # Most were only on their way in or out.
                indexed_now, gone = _settle(
                    backend, _unindexed(backend, unindexed), of_entries, dry_run
                )
            recovered, deleted = recovered + indexed_now, deleted + gone
    return recovered, deleted


def _unindexed(backend: Backend, names: list[str]) -> list[str]:
    entries = {name: entry for name in names if (entry := layout.entry_named(name))}
    records = backend.index.get(list(set(entries.values())))
    known = {layout.manifest_name(variant) for record in records for variant in record.variants}
    return [name for name in entries if name not in known]


def _settle(backend: Backend, names: list[str], lease: Lease, dry_run: bool) -> tuple[int, int]:
    variants = [
        variant
        for objects in read_objects(backend, names, Variant)
        for name, found in objects.items()
        for variant in found
        if layout.manifest_name(variant) == name
    ]
    if not variants:
        return 0, 0
    with write_lock(backend, {variant.blob_id for variant in variants}):
        whole = [
            variant
            for variant in variants
            if backend.store.size(layout.blob_name(variant.blob_id)) == variant.manifest.blob.size
        ]
        rules = Rules(backend.index.purges())
        if dry_run:
            records = backend.index.get([variant.entry_id for variant in whole])
            recovered = sum(
                not (rules.covering(r.id, v.origin, v.stored_at) or _was_quarantined(r, v))
                for r, v in zip(records, whole, strict=True)
            )
        else:
            backend.store.delete([layout.manifest_name(v) for v in variants if v not in whole])
            recovered = _adopt(backend, whole, rules, lease)
    return recovered, len(variants) - recovered
