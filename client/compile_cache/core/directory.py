"""Knows which keys a distant server lacks, so that misses need not wait for its answers."""

import threading
import time
from contextlib import suppress

from compile_cache.backends.base import Backend
from compile_cache.log import logger
from compile_cache.protocol.directory import PREFIX_BYTES, DirectoryRequest, prefix_of
from compile_cache.protocol.entries import Ref

# A server is distant once this many misses in a row have each taken this long.
_SLOW_MISSES, _SLOW_SECONDS = 3, 0.025
_REFRESH_SECONDS = 1.0
# What another machine has published is seen this much later at most.
_FRESH_SECONDS = 2.5
# Refreshing stops when no key has been asked about for this long.
_IDLE_SECONDS = 20.0


class KeyDirectory:
    """Keeps a list of the server's key prefixes fresh, once misses have proved slow."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._prefixes: set[bytes] = set()
        self._listed_at: float | None = None
        self._wanted_at = 0.0
        self._slow_misses = 0
        self._is_refreshing = False
        self._is_refused = False  # the server lacks the route, or has too many keys to list

    def note_miss(self, seconds: float) -> None:
        self._slow_misses = self._slow_misses + 1 if seconds > _SLOW_SECONDS else 0
        if self._slow_misses >= _SLOW_MISSES and not (self._is_refreshing or self._is_refused):
            self._wanted_at = time.monotonic()
            with suppress(RuntimeError):  # Python refuses new threads during exit
                threading.Thread(target=self._run, name="compile-cache-keys", daemon=True).start()
                self._is_refreshing = True

    def lacks(self, ref: Ref) -> bool:
        """Returns True only if a recent listing shows that the server lacks the key."""
        self._wanted_at = now = time.monotonic()
        is_fresh = self._listed_at is not None and now - self._listed_at < _FRESH_SECONDS
        return is_fresh and prefix_of(ref.key) not in self._prefixes

    def note_stored(self, ref: Ref) -> None:
        self._prefixes.add(prefix_of(ref.key))

    def _run(self) -> None:
        try:
            while not self._is_refused and time.monotonic() - self._wanted_at < _IDLE_SECONDS:
                self._refresh()
                time.sleep(_REFRESH_SECONDS)
        except Exception as error:  # the job's own lookups will meet any fault, and report it
            logger.debug("the server's keys could not be listed", exc_info=error)
            self._is_refused = self._listed_at is None
        finally:
            self._is_refreshing = False

    def _refresh(self) -> None:
        asked_at = time.monotonic()
        within = None if self._listed_at is None else asked_at - self._listed_at
        if (listed := self._backend.directory(DirectoryRequest(within)).prefixes) is None:
            self._is_refused = True
            return
        starts = range(0, len(listed), PREFIX_BYTES)
        self._prefixes.update(listed[start : start + PREFIX_BYTES] for start in starts)
        self._listed_at = asked_at
