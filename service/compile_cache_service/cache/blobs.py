"""The life of a blob: upload, download, loss and collection.

A blob is "loose" from its upload until a variant names it, and again once a variant stops naming
it. Only loose blobs are collected, and under the same lease that a publish holds from seeing the
blob to naming it.
"""

import hashlib
import tempfile
import time
from typing import IO

from compile_cache.protocol.limits import MAX_BLOB_BYTES, MIB
from compile_cache_service.cache.catalog import BATCH, exclusive, withdraw
from compile_cache_service.errors import Invalid, NotFound, TooLarge
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.blob_store import Download
from compile_cache_service.storage.failures import unavailable_on
from compile_cache_service.storage.layout import blob_name
from compile_cache_service.storage.records import BlobId, Removal

# How long an uploaded blob waits for its manifest.
UPLOAD_GRACE_SECONDS = 3600.0


class Upload:
    """Holds a blob aside, on disk if it is large, until its digest is known to be right."""

    def __init__(self, backend: Backend, blob: BlobId) -> None:
        self._backend = backend
        self._blob = blob
        self._hash = hashlib.sha256()
        self._file: IO[bytes] = tempfile.SpooledTemporaryFile(MIB, dir=backend.scratch)  # noqa: SIM115

    def write(self, chunk: bytes) -> None:
        if self._file.tell() + len(chunk) > MAX_BLOB_BYTES:
            raise TooLarge(f"a blob may have at most {MAX_BLOB_BYTES} bytes")
        self._hash.update(chunk)
        with unavailable_on("the folder for uploads", OSError):
            self._file.write(chunk)

    def commit(self) -> None:
        actual = f"sha256-{self._hash.hexdigest()}"
        if actual != self._blob.digest:
            raise Invalid(f"the body's digest is {actual}, not {self._blob.digest}")
        with unavailable_on("the folder for uploads", OSError):
            self._file.seek(0)
        with exclusive(self._backend, [self._blob]):
            self._backend.index.set_loose([self._blob], time.time() + UPLOAD_GRACE_SECONDS)
        self._backend.blobs.put(blob_name(self._blob), self._file)

    def close(self) -> None:
        self._file.close()


def download(backend: Backend, blob: BlobId) -> Download:
    found = backend.blobs.open(blob_name(blob))
    if found is None:
        forget_lost(backend, blob)
        raise NotFound(f"the namespace {blob.namespace} has no blob {blob.digest}")
    return found


def forget_lost(backend: Backend, blob: BlobId) -> None:
    """Drops the variants that name a blob which is gone or cut short."""
    [entries] = backend.index.referrers([blob])
    if not entries:
        return
    with exclusive(backend, [blob, *entries]) as lease:
        # It may have been uploaded again since the caller looked.
        size = backend.blobs.size(blob_name(blob))
        doomed = []
        for record in backend.index.get(entries):
            lost = [
                v for v in record.variants if v.blob_id == blob and v.manifest.blob.size != size
            ]
            if lost:
                doomed.append((record, lost))
        removal = Removal("evicted", time.time(), "its blob was lost from the store")
        withdraw(backend, doomed, removal, lease)


def collect(backend: Backend) -> None:
    """Deletes the loose blobs that are due and that nothing names."""
    index = backend.index
    now = time.time()
    while candidates := index.loose(now, BATCH):
        with exclusive(backend, candidates) as lease:
            times = zip(candidates, index.due_times(candidates), strict=True)
            due = [blob for blob, due_at in times if due_at is not None and due_at <= now]
            users = zip(due, index.referrers(due), strict=True)
            unnamed = [blob_name(blob) for blob, entries in users if not entries]
            # An index lost meanwhile would have made every blob look unnamed.
            index.renew(lease)
            backend.blobs.delete(unnamed)
            index.clear_loose(due)
