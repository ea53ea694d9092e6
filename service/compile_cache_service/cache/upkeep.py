"""The server's background thread: it rebuilds a lost index and collects loose blobs."""

import logging
import threading
import time

from compile_cache_service.cache.blobs import collect
from compile_cache_service.cache.rebuild import rebuild
from compile_cache_service.errors import Unavailable
from compile_cache_service.storage.backend import Backend

INTERVAL_SECONDS = 30.0
# A small index is back within this, and then no client notices its loss.
REBUILD_WAIT_SECONDS = 0.5

log = logging.getLogger(__name__)


class Upkeep:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._wanted = threading.Event()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="upkeep")
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._wanted.set()
        self._thread.join()

    def require_index(self) -> None:
        """A partial index would hide purges and quarantines, so nothing is served from one."""
        deadline = time.monotonic() + REBUILD_WAIT_SECONDS
        while not self._backend.index.is_complete():
            if time.monotonic() > deadline:
                raise Unavailable("the index is being rebuilt from the store; try again shortly")
            self._wanted.set()
            time.sleep(0.02)

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                if not self._backend.index.is_complete():
                    rebuild(self._backend, self._stopping.is_set)
                else:
                    collect(self._backend)
            except Unavailable as error:
                log.warning("upkeep will be tried again: %s", error)
                self._stopping.wait(1.0)
            except Exception:
                log.exception("upkeep will be tried again")
                self._stopping.wait(INTERVAL_SECONDS)
            self._wanted.wait(INTERVAL_SECONDS)
            self._wanted.clear()
