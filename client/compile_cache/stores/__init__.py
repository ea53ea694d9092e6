"""Folders and buckets, as a job or `cachectl` reaches them without a server."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from compile_cache.store_format.records import Stat
from compile_cache.stores.folder import Folder


class Store(Protocol):
    """Keeps bytes by name. Every failure is a ServerError, and a lack of rights a ServerDenial."""

    def get(self, name: str) -> bytes | None: ...

    def stat(self, name: str) -> Stat | None: ...

    def put(self, name: str, data: bytes) -> None:
        """Writes so that readers see all of the old or all of the new."""

    def delete(self, name: str) -> None:
        """Ignores an object that is absent."""

    def names(self, prefix: str, after: str = "") -> Iterator[str]:
        """Yields the names that begin with `prefix` and sort after `after`, in any order."""


def open_store(location: str, *, may_create: bool = False) -> Store:
    """Opens a folder or a bucket, which may take an import. `may_create` is for a folder."""
    scheme, _, rest = location.partition("://")
    if location.startswith("/"):
        return Folder(Path(location), may_create=may_create)
    if scheme == "s3":
        from compile_cache.stores.s3 import S3Bucket

        return S3Bucket(*rest.partition("/")[::2])
    from compile_cache.stores.clouds import CloudBucket

    return CloudBucket(location)
