"""Stands in for the index while Redis is away, or is being filled again.

Records are read from the store, which is the truth, and leases hold only within this process.
Writes go to the store with a notice, from which the index learns of them when it is back.
"""

import dataclasses
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from compile_cache.protocol.limits import MAX_VARIANTS
from compile_cache.store_format import layout
from compile_cache.store_format.records import BlobId, EntryId, PurgeRule, Variant
from compile_cache.stores.history import History
from compile_cache.stores.request_pool import RequestPool
from compile_cache_service.batching import in_parallel
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.blob_store import BlobStore
from compile_cache_service.storage.blobs.announcing import Announcing
from compile_cache_service.storage.index import Change, Lease, Looked
from compile_cache_service.storage.objects import decoded_objects
from compile_cache_service.storage.records import Record, indexed
from compile_cache_service.storage.sqlite.index import SqliteIndex

_THREADS = 64
# A quarantine that another replica takes meanwhile is seen this soon.
_FRESH_SECONDS = 1.0


class Fallback:
    """Makes the stand-in when it is first needed, and drops what it holds when it no longer is."""

    def __init__(self, store: BlobStore, blobs: BlobStore) -> None:
        self._store, self._blobs = store, blobs
        self._threads = ThreadPoolExecutor(_THREADS, "fallback")
        self._pool = RequestPool()
        self._lock = threading.Lock()
        self._made: Backend | None = None

    def instead_of(self, backend: Backend) -> Backend:
        with self._lock:
            self._made = self._made or dataclasses.replace(
                backend,
                store=Announcing(self._store),
                blobs=Announcing(self._blobs, self._store),
                index=_StoreIndex(self._store, self._threads, self._pool),
                is_fallback=True,
                require_room=lambda namespace: None,
            )
            return self._made

    def forget(self) -> None:
        self._made = None


class _Records:
    """Gives `History` the store's records."""

    def __init__(self, store: BlobStore) -> None:
        self._store = store

    def get(self, name: str) -> bytes | None:
        return self._store.read_many([name])[0]

    def names(self, prefix: str, after: str = "") -> Iterator[str]:
        return (name for name in self._store.names(prefix) if name > after)


class _StoreIndex(SqliteIndex):
    """Answers what jobs ask. It cannot list, so operators' requests wait for the real index."""

    def __init__(self, store: BlobStore, threads: ThreadPoolExecutor, pool: RequestPool) -> None:
        super().__init__(None)
        self._store, self._threads = store, threads
        self._history = History(_Records(store), pool, _FRESH_SECONDS, keeps_evictions=False)

    def is_complete(self) -> bool:
        return True

    def get(self, ids: Sequence[EntryId]) -> list[Record]:
        self._history.refresh()
        return in_parallel(self._threads, self._record, ids)

    def look_up(self, ids: Sequence[EntryId], max_bytes: int) -> Looked:
        records = self.get(ids[: 2 * _THREADS])
        return Looked(records, sum(record.size for record in records), [])

    def may_be_revoked(self, ids: Sequence[EntryId]) -> list[bool]:
        self._history.refresh()
        return [bool(self._history.removals(entry)) for entry in ids]

    def put(self, changes: Sequence[Change], lease: Lease) -> None:
        for before, after in changes:
            if after.removals != before.removals:
                self._history.expire()

    def purges(self, since: float = 0.0) -> list[PurgeRule]:
        self._history.refresh()
        return self._history.rules(since)

    def due_times(self, blobs: Sequence[BlobId]) -> list[float | None]:
        """Any blob may be there, as another process may have taken its upload."""
        return [0.0] * len(blobs)

    def _record(self, entry: EntryId) -> Record:
        record = Record(entry)
        for removal in self._history.removals(entry):
            record = record.with_removal(removal)
        names = list(self._store.names(layout.manifest_prefix(entry)))[: 2 * MAX_VARIANTS]
        for batch in decoded_objects(self._store, names, Variant):
            for name, it in batch.items():
                is_sound = (
                    it and layout.manifest_name(it) == name and not record.was_quarantined(it)
                )
                if it and is_sound and not self._history.is_purged(entry, it.origin, it.stored_at):
                    record = record.with_variant(indexed(it))
        return record
