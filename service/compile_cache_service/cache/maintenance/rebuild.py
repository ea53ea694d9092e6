"""Rebuilds a lost index from the blob store."""

import logging
import time
from collections.abc import Callable, Iterator

from compile_cache.store_format import layout
from compile_cache.store_format.inbox import UPLOAD_GRACE_SECONDS
from compile_cache.store_format.purge_rules import Rules
from compile_cache.store_format.records import PurgeRule, Variant, Withdrawals
from compile_cache_service.batching import batched
from compile_cache_service.cache.catalog import BATCH, LEASE_SECONDS
from compile_cache_service.cache.maintenance.reconcile import adopt
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.index import Change, Lease
from compile_cache_service.storage.record_io import read_family
from compile_cache_service.storage.records import PinChanges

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
        adopt(backend, variants, rules, lease)
        yield
    for names in batched(backend.store.names(layout.BLOBS), BATCH):
        blobs = [blob for blob in map(layout.blob_named, names) if blob]
        users = zip(blobs, index.referrers(blobs), strict=True)
        unnamed = [blob for blob, entries in users if not entries]
        for blob in unnamed:
            written_at = backend.written_at(layout.blob_name(blob)) or time.time()
            index.set_loose([blob], written_at + UPLOAD_GRACE_SECONDS)
        yield
