"""The contract of the durable store, which is the truth about what the cache holds."""

from collections.abc import Generator, Iterator, Sequence
from typing import IO, NamedTuple, Protocol

CHUNK_BYTES = 1 << 20
# Blobs up to this size are read whole, and kept in the hot tier.
SMALL_BLOB_BYTES = 512 << 10


class Download(NamedTuple):
    size: int
    chunks: Generator[bytes, None, None]


class BlobStore(Protocol):
    """Named bytes. An absent object is None; every failure raises `Unavailable`."""

    def put(self, name: str, content: IO[bytes]) -> None:
        """Writes a seekable file that is at its start. Readers see the old or the new, whole."""

    def size(self, name: str) -> int | None: ...

    def open(self, name: str) -> Download | None: ...

    def read_many(self, names: Sequence[str]) -> list[bytes | None]:
        """Reads small objects whole."""

    def read_cached(self, names: Sequence[str]) -> list[bytes | None]:
        """The small objects that take no wait on S3. None here does not mean absent."""

    def delete(self, names: Sequence[str]) -> None:
        """Any number of names; absent ones are ignored."""

    def names(self, folder: str) -> Iterator[str]:
        """Every name below `folder`, which ends with a slash, in any order."""
