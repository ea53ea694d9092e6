"""Reads what writers without an index have left in the store; see `store_format.inbox`."""

import io
import time
from collections.abc import Iterator, Sequence

from compile_cache.store_format import layout
from compile_cache.store_format.inbox import UPLOAD_GRACE_SECONDS, Notice, Posted, as_object
from compile_cache.store_format.records import BlobId
from compile_cache_service.storage.blob_store import BlobStore
from compile_cache_service.storage.objects import decoded_objects

# One replica looks into the inbox this often.
POLL_SECONDS = 5.0


def post(store: BlobStore, content: Notice | Posted) -> None:
    name, data = as_object(content)
    store.put(name, io.BytesIO(data))


class Inbox:
    """A server deletes what it has dealt with. A visit leaves it for the server, and remembers."""

    def __init__(self, store: BlobStore, *, is_visit: bool) -> None:
        self._store = store
        self._is_visit = is_visit
        self._done: set[str] = set()
        # A visit's index is new, so it has seen all that is older.
        self._notices_since = time.time() - UPLOAD_GRACE_SECONDS if is_visit else 0.0

    def notices(self) -> Iterator[dict[str, Notice | None]]:
        """Yields batches in order of time. None stands for an object that is damaged or gone."""
        names = self._names(layout.NOTICES, self._notices_since)
        return decoded_objects(self._store, names, Notice)

    def reports(self, kept_seconds: float) -> Iterator[dict[str, Posted | None]]:
        names = self._names(layout.REPORTS, time.time() - kept_seconds if self._is_visit else 0.0)
        return decoded_objects(self._store, names, Posted)

    def awaited(self) -> set[BlobId]:
        """Returns the blobs that a manifest may be about to name."""
        names = self._names(layout.NOTICES, time.time() - UPLOAD_GRACE_SECONDS)
        return {
            BlobId(notice.namespace, digest)
            for batch in decoded_objects(self._store, names, Notice)
            for notice in filter(None, batch.values())
            for digest in notice.uploads
        }

    def post(self, content: Notice | Posted) -> None:
        post(self._store, content)

    def done(self, names: Sequence[str]) -> None:
        if self._is_visit:
            self._done.update(names)
        else:
            self._store.delete(names)

    def _names(self, family: str, since: float) -> list[str]:
        names = (name for name in self._store.names(family) if name not in self._done)
        return sorted(name for name in names if layout.time_of_record(name) >= since)
