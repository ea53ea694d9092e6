"""Notes which entries are used, without making a lookup wait for the index."""

import threading
import time
from collections import Counter
from collections.abc import Iterable

from compile_cache_service.errors import Unavailable
from compile_cache_service.storage.index import Index
from compile_cache_service.storage.records import EntryId

# Bounds memory while the index is away.
MAX_PENDING = 200_000


class Recency:
    """Gathers uses in memory. The server's upkeep calls `flush` every second."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._lock = threading.Lock()
        self._used: set[EntryId] = set()
        self._hits: Counter[EntryId] = Counter()

    def touch(self, ids: Iterable[EntryId]) -> None:
        """These entries were looked up. Safe on the event loop."""
        with self._lock:
            if len(self._used) < MAX_PENDING:
                self._used.update(ids)

    def count_hits(self, ids: Iterable[EntryId]) -> None:
        """Jobs reported a hit for each of these. Safe on the event loop."""
        with self._lock:
            if len(self._hits) < MAX_PENDING:
                self._hits.update(ids)

    def flush(self) -> None:
        with self._lock:
            used, self._used = self._used, set()
            hits, self._hits = self._hits, Counter()
        try:
            if used or hits:
                self._index.note_uses(used, time.time(), hits)
        except Unavailable:
            # Not the hits, which may have been counted.
            self.touch(used)
            raise
