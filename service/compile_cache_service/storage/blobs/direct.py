"""A blob store in any folder or bucket that a job can name. It reads objects whole."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from compile_cache.errors import ServerDenial, ServerError
from compile_cache.stores import open_store
from compile_cache.stores.request_pool import RequestPool
from compile_cache_service.errors import Refused, Unavailable
from compile_cache_service.storage.blob_store import CHUNK_BYTES, Download


class DirectStore:
    def __init__(self, location: str, *, may_create: bool) -> None:
        self._location = location
        self._pool = RequestPool()
        with self._errors():
            self._store = open_store(location, may_create=may_create)

    def put(self, name: str, content: IO[bytes]) -> None:
        with self._errors():
            self._store.put(name, content.read())

    def size(self, name: str) -> int | None:
        with self._errors():
            found = self._store.stat(name)
        return found and found.size

    def written_at(self, name: str) -> float | None:
        with self._errors():
            found = self._store.stat(name)
        return found and found.written_at

    def open(self, name: str) -> Download | None:
        [data] = self.read_many([name])
        if data is None:
            return None
        starts = range(0, len(data), CHUNK_BYTES)
        return Download(len(data), (data[start : start + CHUNK_BYTES] for start in starts))

    def read_many(self, names: Sequence[str]) -> list[bytes | None]:
        with self._errors():
            return self._pool.map(self._store.get, names)

    def read_cached(self, names: Sequence[str]) -> list[bytes | None]:
        return [None] * len(names)

    def delete(self, names: Sequence[str]) -> None:
        with self._errors():
            self._pool.map(self._store.delete, names)

    def names(self, folder: str) -> Iterator[str]:
        with self._errors():
            yield from self._store.names(folder)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except ServerError as error:
            kind = Refused if isinstance(error, ServerDenial) else Unavailable
            raise kind(f"the store at {self._location} failed: {error}") from None
