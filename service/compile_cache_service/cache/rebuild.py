"""Fills a new or lost index from the blob store."""

import logging
import time
import uuid
from collections.abc import Callable, Iterator
from typing import TypeVar

import msgspec

from compile_cache_service.cache.blobs import UPLOAD_GRACE_SECONDS
from compile_cache_service.cache.catalog import BATCH, batched, indexed
from compile_cache_service.storage import layout
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.index import Change, Lease
from compile_cache_service.storage.records import PurgeRule, Variant, Withdrawals

# Objects read at once; few enough that their parts are a modest amount of memory.
READ_BATCH = 128
LEASE_SECONDS = 30.0

T = TypeVar("T")
log = logging.getLogger(__name__)


def rebuild(backend: Backend, should_stop: Callable[[], bool]) -> None:
    """Does nothing if another replica is at it. An interrupted rebuild can be run again."""
    lease = Lease(["rebuild"], uuid.uuid4().hex, LEASE_SECONDS)
    if not backend.index.acquire(lease):
        return
    try:
        if backend.index.is_complete():
            return
        for _ in _steps(backend, lease):
            if should_stop():
                return
            backend.index.renew(lease)
        backend.index.mark_complete(lease)
        log.info("built the index from the store")
    finally:
        backend.index.release(lease)


def _steps(backend: Backend, lease: Lease) -> Iterator[None]:
    index = backend.index
    for rules in _read_all(backend, layout.PURGES, PurgeRule):
        for rule in rules:
            index.add_purge(rule)
        yield
    for notes in _read_all(backend, layout.WITHDRAWALS, Withdrawals):
        for note in notes:
            records = index.get(note.entries)
            index.put([Change(old, old.with_removal(note.removal)) for old in records], lease)
            yield
    for variants in _read_all(backend, layout.MANIFESTS, Variant):
        before = {old.id: old for old in index.get([variant.entry_id for variant in variants])}
        after = dict(before)
        for variant in variants:
            after[variant.entry_id] = after[variant.entry_id].with_variant(indexed(variant))
        index.put([Change(before[entry], new) for entry, new in after.items()], lease)
        yield
    for names in batched(backend.store.names(layout.BLOBS), BATCH):
        blobs = [blob for blob in map(layout.blob_named, names) if blob]
        users = zip(blobs, index.referrers(blobs), strict=True)
        unnamed = [blob for blob, entries in users if not entries]
        index.set_loose(unnamed, time.time() + UPLOAD_GRACE_SECONDS)
        yield


def _read_all(backend: Backend, folder: str, kind: type[T]) -> Iterator[list[T]]:
    for names in batched(backend.store.names(folder), READ_BATCH):
        decoded = []
        for name, content in zip(names, backend.store.read_many(names), strict=True):
            try:
                if content is not None:
                    decoded.append(msgspec.msgpack.decode(content, type=kind))
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                log.warning("skipped the damaged object %r: %s", name, error)
        yield decoded
