"""Lists the keys that a lookup could find, in a form small enough to send whole."""

import time
from collections.abc import Sequence

from compile_cache.protocol.directory import MAX_KEYS, Directory, prefix_of
from compile_cache_service.cache.recent import listed_since
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.records import Facet

# An entry is dated before it is written, by the clock of whichever replica took it.
_MARGIN_SECONDS = 60.0


def directory(backend: Backend, chain: Sequence[str], within_seconds: float | None) -> Directory:
    if backend.is_fallback:
        return Directory(None)
    facets = [Facet("namespace", namespace) for namespace in chain]
    if within_seconds is None and backend.index.count(facets, MAX_KEYS + 1) > MAX_KEYS:
        return Directory(None)
    since = 0.0 if within_seconds is None else time.time() - within_seconds - _MARGIN_SECONDS
    entries = listed_since(backend.index, facets, since, MAX_KEYS)
    return Directory(None if entries is None else b"".join(prefix_of(it.key) for it in entries))
