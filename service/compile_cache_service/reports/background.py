"""Explains misses, saves the sums and forgets old events, in the background."""

import logging
import threading
import time
from collections.abc import Callable

from compile_cache_service.errors import Unavailable
from compile_cache_service.reports import arrivals, runs, snapshots
from compile_cache_service.reports.causes import ranking
from compile_cache_service.reports.explanations.nearest import NeighbourFinder
from compile_cache_service.reports.health import HealthChecks
from compile_cache_service.settings import RedisAndS3, Settings
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.event_log import PAGE
from compile_cache_service.storage.inbox import POLL_SECONDS
from compile_cache_service.storage.index import Lease
from compile_cache_service.storage.records import ChainOf
from compile_cache_service.waiting import wait_for

INTERVAL_SECONDS = 2.0
SAVE_SECONDS = 10.0
PRUNE_SECONDS = 60.0
# A Redis that comes back from an old snapshot does not look lost, so it is compared now and then.
COMPARE_SECONDS = 600.0
# How long a request waits for the thread.
_RESTORE_WAIT_SECONDS = 2.0
_EXPLAIN_WAIT_SECONDS = 0.15
_EXPLAIN_LEASE_SECONDS = 20.0
_RECEIVE_LEASE_SECONDS = 120.0

log = logging.getLogger(__name__)


class StatisticsThread:
    """The thread that keeps the reports up to date. Every worker process has one.

    Leases only keep workers from repeating each other's work. All of it is safe to do twice.
    """

    def __init__(self, backend: Backend, settings: Settings, chain_of: ChainOf) -> None:
        self._backend = backend
        self._chain_of = chain_of
        self._tables = backend.events.tables
        self._kept = settings.event_ttl_seconds
        # SQLite is as durable as the folder beside it.
        self._keeps_snapshots = isinstance(settings.storage, RedisAndS3)
        self.health = HealthChecks(backend, shared=self._keeps_snapshots)
        self._due: dict[str, float] = {}
        self._failing: set[str] = set()
        self._wanted = threading.Event()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="statistics", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._wanted.set()
        self._thread.join()
        if self._keeps_snapshots:
            self._attempt("archiving", lambda: snapshots.save(self._backend))

    def require_history(self) -> None:
        """Raises until the saved sums are restored. A dip in them would look like a reset."""
        if self._keeps_snapshots and not wait_for(
            lambda: snapshots.is_restored(self._tables), self._wanted, _RESTORE_WAIT_SECONDS
        ):
            raise Unavailable("statistics are being restored from the store; try again shortly")

    def catch_up(self) -> None:
        """Gives the latest misses a moment to be explained."""
        wait_for(lambda: not ranking.is_behind(self._tables), self._wanted, _EXPLAIN_WAIT_SECONDS)

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._wanted.clear()
            if self._keeps_snapshots:
                self._attempt("restoring", self._restore)
                self._attempt("archiving", self._save)
            self._attempt("receiving", self._receive)
            self._attempt("pruning", self._prune)
            self._attempt("explaining", self._explain)
            if self._failing:
                self._stopping.wait(0.5)
            if not self._stopping.is_set():
                self._wanted.wait(INTERVAL_SECONDS)

    def _attempt(self, task: str, work: Callable[[], None]) -> None:
        try:
            work()
            self._failing.discard(task)
        except Exception as error:
            if task not in self._failing:
                is_bug = not isinstance(error, Unavailable)
                log.warning("%s statistics failed: %s", task, error, exc_info=is_bug)
            self._failing.add(task)

    def _is_turn(self, task: str, seconds: float) -> bool:
        """Returns True for one worker of the fleet in each interval."""
        if time.monotonic() < self._due.get(task, 0.0):
            return False
        is_ours = self._backend.index.acquire(_lease(task, seconds))
        self._due[task] = time.monotonic() + seconds
        return is_ours

    def _restore(self) -> None:
        is_starting = "comparing" not in self._due
        is_due = self._is_turn("comparing", COMPARE_SECONDS)
        if is_starting or is_due or not snapshots.is_restored(self._tables):
            snapshots.restore(self._backend, self._stopping.is_set)

    def _save(self) -> None:
        if self._is_turn("archiving", SAVE_SECONDS):
            snapshots.save(self._backend)

    def _receive(self) -> None:
        if self._is_turn("polling", POLL_SECONDS):
            _receive(self._backend, self._kept)

    def _prune(self) -> None:
        if self._is_turn("pruning", min(PRUNE_SECONDS, self._kept)):
            before = time.time() - self._kept
            runs.prune(self._tables, before)
            self._tables.drop_expired()
            while self._backend.events.forget(before) == PAGE and not self._stopping.is_set():
                pass

    def _explain(self) -> None:
        index, lease = self._backend.index, _lease("explaining", _EXPLAIN_LEASE_SECONDS)
        # A partial index would make everything look new.
        if ranking.is_behind(self._tables) and index.is_complete() and index.acquire(lease):
            try:
                neighbours = NeighbourFinder(self._backend, self._chain_of)
                ranking.explain_queued(self._backend, neighbours, self._kept)
            finally:
                index.release(lease)
            self._wanted.set()


def read_inbox(backend: Backend, kept: float, chain_of: ChainOf) -> None:
    """Counts and explains all the reports that are in the store, before any thread has started."""
    _receive(backend, kept)
    backend.recency.flush_hits(chain_of)
    neighbours = NeighbourFinder(backend, chain_of)
    while ranking.is_behind(backend.events.tables):
        ranking.explain_queued(backend, neighbours, kept)


def _receive(backend: Backend, kept: float) -> None:
    if backend.index.acquire(lease := _lease("receiving", _RECEIVE_LEASE_SECONDS)):
        try:
            arrivals.admit(backend, kept, lease)
        finally:
            backend.index.release(lease)


def _lease(task: str, seconds: float) -> Lease:
    return Lease.new([f"statistics/{task}"], seconds)
