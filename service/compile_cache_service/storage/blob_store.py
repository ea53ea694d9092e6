"""The interface of the durable store, which is the truth about what the cache holds."""

from collections.abc import Generator, Iterator, Sequence
from typing import IO, NamedTuple, Protocol

CHUNK_BYTES = 1 << 20
# Blobs up to this size are read whole, and kept in the hot tier.
SMALL_BLOB_BYTES = 512 << 10


class Download(NamedTuple):
    """An object that is being read."""

    size: int
    chunks: Generator[bytes, None, None]


class Dated(NamedTuple):
    name: str
    written_at: float


class BlobStore(Protocol):
    """Stores bytes by name. An absent object gives None, and every failure raises `Unavailable`."""

    def put(self, name: str, content: IO[bytes]) -> None:
        """Writes a seekable file from its start. Readers see all of the old or all of the new."""

    def size(self, name: str) -> int | None: ...

    def open(self, name: str) -> Download | None: ...

    def read_many(self, names: Sequence[str]) -> list[bytes | None]:
        """Reads small objects whole."""

    def read_cached(self, names: Sequence[str]) -> list[bytes | None]:
        """Reads the small objects that need no request to S3. None does not mean absent here."""

    def delete(self, names: Sequence[str]) -> None:
        """Deletes any number of objects, and ignores those that are absent."""

    def names(self, folder: str) -> Iterator[str]:
        """Yields every name below `folder`, in any order. A bucket takes any prefix."""
