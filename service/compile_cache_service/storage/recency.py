"""Notes which entries are used, without making a lookup wait for the index."""

import threading
import time
from collections import Counter
from collections.abc import Iterable

from compile_cache.store_format.records import EntryId
from compile_cache_service.errors import Unavailable
from compile_cache_service.storage.index import Index
from compile_cache_service.storage.records import ChainOf

# Bounds memory while the index is away.
MAX_PENDING = 200_000


class Recency:
    """Gathers uses and hits in memory, until a maintenance thread flushes them each second."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._lock = threading.Lock()
        self._used: set[EntryId] = set()
        self._hits: Counter[EntryId] = Counter()

    def touch(self, ids: Iterable[EntryId]) -> None:
        """Notes that these entries were looked up. It is safe to call on the event loop."""
        with self._lock:
            if len(self._used) < MAX_PENDING:
                self._used.update(ids)

    def count_hits(self, ids: Iterable[EntryId]) -> None:
        """Counts a reported hit for each of these entries. It is safe to call on the event loop."""
        with self._lock:
            if len(self._hits) < MAX_PENDING:
                self._hits.update(ids)

    def flush(self) -> None:
        with self._lock:
            used, self._used = self._used, set()
        try:
            if used:
                self._index.note_uses(used, time.time(), {})
        except Unavailable:
            self.touch(used)
            raise

    def flush_hits(self, chain_of: ChainOf) -> None:
        """Credits each hit to the entry that served it, which may be in a trusted namespace."""
        with self._lock:
            reported, self._hits = self._hits, Counter()
        hits: Counter[EntryId] = Counter()
        inherited = {}
        for entry, count in reported.items():
            if len(chain := chain_of(entry.namespace)) == 1:
                hits[entry] += count
            else:
                inherited[entry] = [entry._replace(namespace=namespace) for namespace in chain]
        ids = [home for homes in inherited.values() for home in homes]
        stored = {home for home, use in zip(ids, self._index.uses(ids), strict=True) if use.at}
        for entry, homes in inherited.items():
            hits[next((home for home in homes if home in stored), entry)] += reported[entry]
        if hits:
            self._index.note_uses((), time.time(), hits)
