"""A blob store for a writer that does not share the servers' index, and so leaves them notices."""

from collections.abc import Iterator, Sequence
from typing import IO

from compile_cache.store_format import layout
from compile_cache.store_format.inbox import Notice
from compile_cache_service.storage.blob_store import BlobStore, Download
from compile_cache_service.storage.inbox import post

_INDEXED = (layout.MANIFESTS, layout.WITHDRAWALS, layout.PURGES, layout.PINS, layout.PURGING)


class Announcing:
    def __init__(self, store: BlobStore, notices: BlobStore | None = None) -> None:
        self._store = store
        self._notices = notices or store

    def put(self, name: str, content: IO[bytes]) -> None:
        if blob := layout.blob_named(name):
            post(self._notices, Notice(blob.namespace, {blob.digest: []}))
        self._store.put(name, content)
        if name.startswith(_INDEXED):
            post(self._notices, Notice(changed=[name]))

    def delete(self, names: Sequence[str]) -> None:
        self._store.delete(names)
        if gone := [name for name in names if name.startswith(layout.MANIFESTS)]:
            post(self._notices, Notice(changed=gone))

    def size(self, name: str) -> int | None:
        return self._store.size(name)

    def open(self, name: str) -> Download | None:
        return self._store.open(name)

    def read_many(self, names: Sequence[str]) -> list[bytes | None]:
        return self._store.read_many(names)

    def read_cached(self, names: Sequence[str]) -> list[bytes | None]:
        return self._store.read_cached(names)

    def names(self, folder: str) -> Iterator[str]:
        return self._store.names(folder)
