"""Rebuilds a lost index from the blob store. After a fault, it goes on from where it was."""

import logging
import time
from collections.abc import Callable, Iterator

from msgspec.msgpack import encode

from compile_cache.store_format import layout
from compile_cache.store_format.inbox import UPLOAD_GRACE_SECONDS
from compile_cache.store_format.purge_rules import Rules
from compile_cache.store_format.records import PurgeRule, Withdrawals
from compile_cache_service.batching import batched, read_ahead
from compile_cache_service.cache.catalog import BATCH, LEASE_SECONDS
from compile_cache_service.cache.maintenance import summaries
from compile_cache_service.cache.maintenance.reconcile import adopt
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.blob_store import Dated
from compile_cache_service.storage.index import Change, Lease
from compile_cache_service.storage.objects import READ_BATCH
from compile_cache_service.storage.record_io import read_family
from compile_cache_service.storage.records import PinChanges, Purging, indexed

# This note holds the name of the last object that was dealt with, or one of these.
_PROGRESS = "rebuild"
_CLEARED = "cleared"
# Variants are indexed in groups of at most this size, which bounds memory.
_GROUP_BYTES = 8 << 20

log = logging.getLogger(__name__)


def rebuild(backend: Backend, should_stop: Callable[[], bool]) -> None:
    """Rebuilds the index, unless another replica is doing so."""
    lease = Lease.new(["rebuild"], LEASE_SECONDS)
    if not backend.index.acquire(lease):
        return
    try:
        if backend.index.is_complete():
            return
        for progress in _steps(backend, lease):
            if progress:
                backend.index.note(_PROGRESS, progress, lease)
            if should_stop():
                return
            backend.index.renew(lease)
        backend.index.verify()
        backend.index.note(_PROGRESS, "", lease)
        backend.index.mark_complete(lease)
        log.info("built the index from the store")
    finally:
        backend.index.release(lease)


def _steps(backend: Backend, lease: Lease) -> Iterator[str | None]:
    if not (done := backend.index.noted(_PROGRESS)):
        backend.index.clear(lease)
        yield (done := _CLEARED)
    if done == _CLEARED:
        yield from _records(backend, lease)
        yield (done := layout.MANIFESTS)
    if done.startswith(layout.MANIFESTS):
        yield from _manifests(backend, lease, done)
        yield (done := layout.BLOBS)
    yield from _blobs(backend, done)


def _records(backend: Backend, lease: Lease) -> Iterator[None]:
    index = backend.index
    for rules in read_family(backend, layout.PURGES, PurgeRule):
        for rule in rules:
            index.add_purge(rule)
        yield
    for purges in read_family(backend, layout.PURGING, Purging):
        for purge in purges:
            index.begin_purge(purge)
        yield
    for family, kind in ((layout.WITHDRAWALS, Withdrawals), (layout.PINS, PinChanges)):
        for notes in read_family(backend, family, kind):
            for note in notes:
                assert isinstance(note, Withdrawals | PinChanges)
                index.put(
                    [Change(old, old.with_note(note)) for old in index.get(note.entries)], lease
                )
                yield


def _manifests(backend: Backend, lease: Lease, after: str) -> Iterator[str | None]:
    rules, reader = Rules(backend.index.purges()), summaries.Reader(backend)
    for listed in _listing(backend, layout.MANIFESTS, after):
        group, size = [], 0
        for variant in map(indexed, reader.variants(listed)):
            group.append(variant)
            if (size := size + len(encode(variant))) > _GROUP_BYTES:
                adopt(backend, group, rules, lease)
                group, size = [], 0
            if len(group) % READ_BATCH == 0:
                yield None
        adopt(backend, group, rules, lease)
        yield listed[-1].name


def _blobs(backend: Backend, after: str) -> Iterator[str]:
    """Marks the blobs that nothing names as loose, with time for a manifest that is on its way."""
    index = backend.index
    for listed in _listing(backend, layout.BLOBS, after):
        blobs = [blob for each in listed if (blob := layout.blob_named(each.name))]
        for blob, entries in zip(blobs, index.referrers(blobs), strict=True):
            if not entries:
                written_at = backend.written_at(layout.blob_name(blob)) or time.time()
                index.set_loose([blob], written_at + UPLOAD_GRACE_SECONDS)
        yield listed[-1].name


def _listing(backend: Backend, folder: str, after: str) -> Iterator[list[Dated]]:
    """A store that cannot list in order begins the folder again, which does no harm."""
    if backend.dated:
        return read_ahead(batched(backend.dated(folder, after), BATCH))
    return batched((Dated(name, 0.0) for name in backend.store.names(folder)), BATCH)
