"""Tells a visit that a server has used the store, and so holds its reports and times of use."""

import io
import time
from contextlib import suppress

from compile_cache.store_format import layout
from compile_cache_service.storage.blob_store import BlobStore

MARK_SECONDS = 600.0


def mark(store: BlobStore) -> None:
    store.put(layout.SERVED, io.BytesIO(b"%d" % time.time()))


def served_until(store: BlobStore) -> float:
    """Returns a time by which the last server had stopped, which may lie ahead, or 0."""
    with suppress(ValueError):
        return int(store.read_many([layout.SERVED])[0] or b"") + 2 * MARK_SECONDS
    return 0.0
