"""Asks the index and the store whether they work, without waiting long for either."""

import threading
import time
from collections.abc import Callable
from typing import Literal

from msgspec import structs

from compile_cache.protocol.reports import Health
from compile_cache.store_format.layout import FORMAT_MARKER
from compile_cache_service.errors import Unavailable
from compile_cache_service.reports.rollups import STATE
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.tables import Batch

TIMEOUT_SECONDS = 2.0


class _Check:
    """One health check. It runs on a thread of its own, because storage may never answer."""

    def __init__(self, role: Literal["index", "store"], name: str, ask: Callable[[], object]):
        self.done = threading.Event()
        self._start = time.monotonic()
        detail = f"{name} has not answered within {TIMEOUT_SECONDS:g} s"
        self._health = Health(role=role, name=name, ok=False, detail=detail)
        threading.Thread(target=self._run, args=[ask], name="health", daemon=True).start()

    def _run(self, ask: Callable[[], object]) -> None:
        health = Health(role=self._health.role, name=self._health.name, ok=False)
        try:
            ask()
            health.ok = True
        except Unavailable as error:
            health.detail = str(error)
        finally:
            health.seconds = round(time.monotonic() - self._start, 4)
            self._health = health
            self.done.set()

    def result(self) -> Health:
        self.done.wait(self._start + TIMEOUT_SECONDS - time.monotonic())
        return self._health


class HealthChecks:
    """Checks the index and the store. Requests share a check, so a hang costs one thread."""

    def __init__(self, backend: Backend, *, shared: bool) -> None:
        self._backend = backend
        self._names = ("Redis", "S3") if shared else ("SQLite", backend.store_name)
        self._lock = threading.Lock()
        self._index: _Check | None = None
        self._store: _Check | None = None

    def run(self) -> tuple[list[Health], bool]:
        """Returns both results, and whether the index answered at all."""
        with self._lock:
            if self._index is None or self._index.done.is_set():
                self._index = _Check("index", self._names[0], self._ask_index)
            if self._store is None or self._store.done.is_set():
                self._store = _Check("store", self._names[1], self._ask_store)
            index, store = self._index, self._store
        found = [index.result(), store.result()]
        if found[0].ok and (advice := self._backend.advice()):
            found[0] = structs.replace(found[0], detail="; ".join(advice))
        return found, index.done.is_set()

    def _ask_index(self) -> None:
        # This writes, because a Redis that is full or has become a replica still answers reads.
        batch = Batch()
        batch.add(STATE, ("checked",), [time.time()])
        self._backend.events.tables.apply(batch)

    def _ask_store(self) -> None:
        if self._backend.store.size(FORMAT_MARKER) is None and not self._backend.is_visit:
            raise Unavailable(f"the store has lost its {FORMAT_MARKER}")
