"""The life of a blob: upload, download, loss and collection.

A blob is "loose" from its upload until a variant names it, and again once a variant stops naming
it. Only loose blobs are collected, and under the same lease that a publish holds from seeing the
blob to naming it.
"""

import hashlib
import logging
import os
import shutil
import tempfile
import time
from contextlib import suppress
from typing import IO

from compile_cache.protocol.limits import MAX_BLOB_BYTES, MIB
from compile_cache.store_format.inbox import UPLOAD_GRACE_SECONDS
from compile_cache.store_format.layout import BLOBS, blob_name, blob_named
from compile_cache.store_format.records import BlobId, Removal
from compile_cache_service.batching import batched
from compile_cache_service.cache.catalog import BATCH, withdraw, write_lock
from compile_cache_service.errors import Invalid, NotFound, StorageFull, TooLarge
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.blob_store import Download
from compile_cache_service.storage.failures import unavailable_on
from compile_cache_service.storage.index import Lease

# Uploads leave this much of a disk free, as a purge or an eviction must write before it deletes.
SPARE_DISK_BYTES = 64 * MIB

log = logging.getLogger(__name__)


class Upload:
    """Holds a blob aside, on disk if it is large, until its digest is known to be right."""

    def __init__(self, backend: Backend, blob: BlobId) -> None:
        self._backend = backend
        self._blob = blob
        self._hash = hashlib.sha256()
        self._file: IO[bytes] = tempfile.SpooledTemporaryFile(MIB, dir=backend.scratch)  # noqa: SIM115

    def write(self, chunk: bytes) -> None:
        size = self._file.tell() + len(chunk)
        if size > MAX_BLOB_BYTES:
            raise TooLarge(f"a blob may have at most {MAX_BLOB_BYTES} bytes")
        if size >= MIB:
            self._backend.upload_budget.grow(self, size)
        self._hash.update(chunk)
        with unavailable_on("the folder for uploads", OSError):
            self._file.write(chunk)

    def commit(self, backend: Backend | None = None) -> None:
        """It may be tried again, on the back end that stands in for the first."""
        backend = backend or self._backend
        actual = f"sha256-{self._hash.hexdigest()}"
        if actual != self._blob.digest:
            raise Invalid(f"the body's digest is {actual}, not {self._blob.digest}")
        with unavailable_on("the folder for uploads", OSError):
            size = self._file.seek(0, os.SEEK_END)
            self._file.seek(0)
            if self._backend.scratch:
                _require_room(self._backend.scratch, size)
        backend.require_room(self._blob.namespace)
        with write_lock(backend, [self._blob]):
            backend.index.set_loose([self._blob], time.time() + UPLOAD_GRACE_SECONDS)
        backend.blobs.put(blob_name(self._blob), self._file)

    def close(self) -> None:
        # Closing flushes, which fails again on a full disk.
        with suppress(OSError):
            self._file.close()
        self._backend.upload_budget.release(self)


def _require_room(data_folder: str, size: int) -> None:
    total, _, free = shutil.disk_usage(data_folder)
    if free - size < min(SPARE_DISK_BYTES, total // 20):
        raise StorageFull("the data folder's disk is nearly full; purge, or set --max-size")


def download(backend: Backend, blob: BlobId) -> Download:
    # The tiers of one replica may still hold a blob that another has deleted.
    [entries] = backend.index.referrers([blob])
    found = (backend.blobs if entries else backend.store).open(blob_name(blob))
    if found is None:
        forget_lost(backend, blob)
        raise NotFound(f"the namespace {blob.namespace} has no blob {blob.digest}")
    return found


def is_damaged(backend: Backend, blob: BlobId) -> bool:
    """Says whether the stored blob differs from its digest. An absent blob is not damaged."""
    found = backend.store.open(blob_name(blob))
    if found is None:
        return False
    digest = hashlib.sha256()
    for chunk in found.chunks:
        digest.update(chunk)
    return blob.digest != f"sha256-{digest.hexdigest()}"


def forget_lost(backend: Backend, blob: BlobId) -> int:
    """Drops the variants that name a blob which is gone or cut short, and counts them."""
    [entries] = backend.index.referrers([blob])
    if not entries:
        return 0
    with write_lock(backend, [blob, *entries]) as lease:
        # It may have been uploaded again since the caller looked.
        size = backend.blobs.size(blob_name(blob))
        to_remove = []
        for record in backend.index.get(entries):
            lost = [
                v for v in record.variants if v.blob_id == blob and v.manifest.blob.size != size
            ]
            if lost:
                to_remove.append((record, lost))
        removal = Removal("evicted", time.time(), "its blob was lost from the store")
        withdraw(backend, to_remove, removal, lease)
    if to_remove:
        log.warning("a variant was dropped, because its blob was lost from the store: %s", blob)
    return sum(len(lost) for _, lost in to_remove)


def collect(backend: Backend) -> int:
    """Deletes the loose blobs that are due and that nothing names, and counts them."""
    deleted = 0
    now = time.time()
    while candidates := backend.index.loose(now, BATCH):
        deleted += _delete_unwanted(backend, candidates, now)
    return deleted


def sweep(backend: Backend, namespace: str | None, lease: Lease, dry_run: bool) -> int:
    """Lists the store for blobs that nothing names or awaits, deletes them and counts them.

    A server that dies at the wrong moment leaves such a blob, which the index never knew as loose.
    """
    deleted = 0
    now = time.time()
    for names in batched(
        backend.store.names(f"{BLOBS}{namespace}/" if namespace else BLOBS), BATCH
    ):
        backend.index.renew(lease)
        if orphans := _unwanted(backend, list(filter(None, map(blob_named, names))), now):
            deleted += len(orphans) if dry_run else _delete_unwanted(backend, orphans, now)
    return deleted


def _unwanted(backend: Backend, blobs: list[BlobId], now: float) -> list[BlobId]:
    states = zip(blobs, backend.index.due_times(blobs), backend.index.referrers(blobs), strict=True)
    return [blob for blob, due_at, entries in states if not entries and (due_at or 0.0) <= now]


def _delete_unwanted(backend: Backend, blobs: list[BlobId], now: float) -> int:
    index = backend.index
    with write_lock(backend, blobs) as lease:
        # A notice goes only after its manifest is indexed, so the notices are read first.
        awaited = backend.inbox.awaited()
        unwanted = [blob for blob in _unwanted(backend, blobs, now) if blob not in awaited]
        times = zip(blobs, index.due_times(blobs), strict=True)
        due = [blob for blob, due_at in times if due_at is not None and due_at <= now]
        # An index that was lost meanwhile, in whole or part, would have made blobs look unnamed.
        index.verify()
        index.renew(lease)
        backend.blobs.delete([blob_name(blob) for blob in unwanted])
        index.clear_loose(due)
    return len(unwanted)
