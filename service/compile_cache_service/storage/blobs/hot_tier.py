"""A blob store that keeps the small blobs of another in Redis."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO

from compile_cache.protocol.names import digest_of
from compile_cache_service.errors import Unavailable
from compile_cache_service.storage.blob_store import SMALL_BLOB_BYTES, BlobStore, Download
from compile_cache_service.storage.redis.lru import RedisLru


class HotTier:
    """Caches another store's small blobs in Redis. It keeps only bytes that match their digest."""

    def __init__(self, cold: BlobStore, hot: RedisLru) -> None:
        self._cold = cold
        self._hot = hot

    def put(self, name: str, content: IO[bytes]) -> None:
        start = content.read(SMALL_BLOB_BYTES + 1)
        content.seek(0)
        self._cold.put(name, content)
        self._hot.forget([name])
        # What one machine has just compiled, the rest of its fleet is about to ask for.
        self._admit({name: start})

    def size(self, name: str) -> int | None:
        # Publishes rely on this, so it looks only at the durable copy.
        return self._cold.size(name)

    def open(self, name: str) -> Download | None:
        [content] = self.read_cached([name])
        if content is None:
            found = self._cold.open(name)
            if found is None or found.size > SMALL_BLOB_BYTES:
                return found
            content = b"".join(found.chunks)
            self._admit({name: content})
        return Download(len(content), (chunk for chunk in [content]))

    def read_many(self, names: Sequence[str]) -> list[bytes | None]:
        found = dict(zip(names, self.read_cached(names), strict=True))
        absent = [name for name, content in found.items() if content is None]
        fetched = dict(zip(absent, self._cold.read_many(absent), strict=True))
        self._admit(fetched)
        found.update(fetched)
        return [found[name] for name in names]

    def delete(self, names: Sequence[str]) -> None:
        self._cold.delete(names)
        self._hot.forget(names)

    def names(self, folder: str) -> Iterator[str]:
        return self._cold.names(folder)

    def read_cached(self, names: Sequence[str]) -> list[bytes | None]:
        return self._hot.use(names)

    def _admit(self, candidates: dict[str, bytes | None]) -> None:
        sound = {
            name: content
            for name, content in candidates.items()
            if content and len(content) <= SMALL_BLOB_BYTES and name.endswith(digest_of(content))
        }
        with suppress(Unavailable):
            self._hot.put(sound)
