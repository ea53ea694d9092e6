"""The server's background work: it watches the index, rebuilds it, evicts and collects."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from compile_cache.protocol.inventory import Collect
from compile_cache_service.cache.catalog import holding
from compile_cache_service.cache.maintenance import arrivals, summaries
from compile_cache_service.cache.maintenance.eviction import is_over_a_limit
from compile_cache_service.cache.maintenance.gc import GarbageCollector
from compile_cache_service.cache.maintenance.outage import Outage
from compile_cache_service.cache.maintenance.rebuild import rebuild
from compile_cache_service.errors import Busy, IndexAway, Rebuilding, Unavailable
from compile_cache_service.storage import presence
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.inbox import POLL_SECONDS
from compile_cache_service.storage.index import Lease
from compile_cache_service.waiting import wait_for

TICK_SECONDS = 1.0
INTERVAL_SECONDS = 30.0
# The steps that list the whole store run on one replica, this often.
FULL_GC_INTERVAL_SECONDS = 6 * 3600.0
# The first waits, so that a server which keeps restarting does not keep listing the store.
FULL_GC_DELAY_SECONDS = 600.0
# A small index is back within this, and then no client notices its loss.
REBUILD_WAIT_SECONDS = 0.5
# Every step can be cut off anywhere, so a shutdown waits no longer than this for one.
STOP_SECONDS = 5.0
SUMMARY_SECONDS = 10.0
_CATCH_UP_ROUNDS = 5

T = TypeVar("T")

log = logging.getLogger(__name__)


class MaintenanceThreads:
    """Watches the index, rebuilds it when it is lost, evicts entries and collects garbage.

    Each kind of work has its own thread, so that a long one delays no other.
    """

    def __init__(self, collector: GarbageCollector, *other_work: Callable[[], None]) -> None:
        self._collector = collector
        self._backend = collector.backend
        retention = collector.retention
        ttls = [retention.ttl_seconds, *retention.namespace_ttl_seconds.values()]
        self._interval = min([INTERVAL_SECONDS, *(ttl / 4 for ttl in ttls if ttl is not None)])
        self._next_round = 0.0
        self._is_held_by_pins = False
        self._next_full_gc = time.monotonic() + FULL_GC_DELAY_SECONDS
        self._has_turn = False
        self._wanted = threading.Event()
        self._stopping = threading.Event()
        self._next_inbox = self._next_summary = self._next_rebuild = self._next_mark = 0.0
        self._advice: list[str] = []
        self.outage = Outage(self._backend)
        steady = [self._watch, self._read_inbox, *other_work]
        if not self._backend.is_visit:  # which collects only when it is told to
            steady += [self._evict, self._run_full_gc, self._summarise, self._mark]
        jobs = [(self._restore, self._wanted), *((work, self._stopping) for work in steady)]
        self._threads = [
            threading.Thread(target=self._repeat, args=job, name="maintenance", daemon=True)
            for job in jobs
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._wanted.set()
        deadline = time.monotonic() + STOP_SECONDS
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))
        with suppress(Unavailable):
            self._flush_uses()

    def require_index(self) -> None:
        """Raises unless the index is complete. A partial one would hide purges and quarantines."""
        if not wait_for(self._backend.index.is_complete, self._wanted, REBUILD_WAIT_SECONDS):
            raise Rebuilding

    def serve(self, work: Callable[[Backend], T], *, checks_index: bool = False) -> T:
        """Does a job's request, from the store if need be. It may be begun more than once."""
        backend = self._backend
        if not self.outage.cause:
            try:
                if checks_index:
                    with suppress(Rebuilding):
                        return work(backend)
                self.require_index()
                return work(backend)
            except Unavailable as error:
                if backend.fallback is None or not (
                    isinstance(error, IndexAway) or self._is_lost()
                ):
                    raise
                self.outage.begin(str(error))
        assert backend.fallback
        return work(backend.fallback.instead_of(backend))

    def _is_lost(self) -> bool:
        with suppress(Unavailable):
            return not self._backend.index.is_complete()
        return True

    def _repeat(self, work: Callable[[], None], wake: threading.Event) -> None:
        last_complaint = ""
        while not self._stopping.is_set():
            try:
                with suppress(Busy):
                    work()
                last_complaint = ""
            except Unavailable as error:
                if str(error) != last_complaint:
                    log.warning("maintenance failed and will be tried again: %s", error)
                last_complaint = str(error)
                self._stopping.wait(TICK_SECONDS)
                continue
            except Exception:
                if not self._stopping.is_set():  # Storage closes under a step that was cut off.
                    log.exception("maintenance failed and will be tried again")
                self._stopping.wait(INTERVAL_SECONDS)
            wake.wait(TICK_SECONDS)

    def _watch(self) -> None:
        with self.outage.asking():
            self._backend.index.verify()
        advice = self._backend.advice()
        for line in set(advice) - set(self._advice):
            log.warning("%s", line)
        self._advice = advice
        self._backend.tidy()
        self._flush_uses()

    def _mark(self) -> None:
        if time.monotonic() >= self._next_mark:
            presence.mark(self._backend.store)
            self._next_mark = time.monotonic() + presence.MARK_SECONDS

    def _flush_uses(self) -> None:
        self._backend.recency.flush()
        self._backend.recency.flush_hits(self._collector.chain_of)

    def _restore(self) -> None:
        self._wanted.clear()
        # In a Redis that is too small and evicts, each rebuild would undo itself.
        is_hopeless = time.monotonic() < self._next_rebuild and self._backend.advice()
        if not is_hopeless and not self._backend.index.is_complete():
            try:
                rebuild(self._backend, self._stopping.is_set)
            except Unavailable:
                self._next_rebuild = time.monotonic() + INTERVAL_SECONDS
                raise

    def _read_inbox(self) -> None:
        index = self._backend.index
        if self.outage.cause and index.is_complete():
            # What was published or quarantined meanwhile must be in the index before it serves.
            for _ in range(_CATCH_UP_ROUNDS):
                began = time.monotonic()
                arrivals.admit(self._backend)
                if time.monotonic() - began < TICK_SECONDS:
                    break
            self.outage.end()
            arrivals.admit(self._backend)
        elif time.monotonic() >= self._next_inbox and index.is_complete():
            if index.acquire(Lease.new(["chore/inbox/turn"], POLL_SECONDS - TICK_SECONDS)):
                arrivals.admit(self._backend, wait_seconds=0)
            self._next_inbox = time.monotonic() + POLL_SECONDS - TICK_SECONDS

    def _summarise(self) -> None:
        backend = self._backend
        if time.monotonic() >= self._next_summary and backend.index.is_complete():
            began = time.monotonic()
            with holding(backend, ["chore/summarise"], 0, Busy()) as lease:
                if summaries.are_due(backend):
                    summaries.write(backend, lease)
            # It takes at most a tenth of a worker's time.
            self._next_summary = time.monotonic() + max(
                SUMMARY_SECONDS, 9 * (time.monotonic() - began)
            )

    def _evict(self) -> None:
        backend, retention = self._backend, self._collector.retention
        is_due = time.monotonic() >= self._next_round or (
            not self._is_held_by_pins and is_over_a_limit(backend, retention)
        )
        if is_due and backend.index.is_complete():
            result = self._collector.run(Collect(chores=("evict",)), wait_seconds=0)
            self._next_round = time.monotonic() + self._interval
            if result.excess_bytes and not self._is_held_by_pins:
                log.warning("pinned entries and those in use keep the cache above its size limit")
            self._is_held_by_pins = bool(result.excess_bytes)

    def _run_full_gc(self) -> None:
        if time.monotonic() < self._next_full_gc or not self._backend.index.is_complete():
            return
        self._next_full_gc = time.monotonic() + FULL_GC_DELAY_SECONDS
        # It is never released: its expiry is what makes the next turn due.
        turn = Lease.new(["chore/turn"], FULL_GC_INTERVAL_SECONDS)
        # After a failure the turn is still ours, and nobody else will do its work.
        self._has_turn = self._has_turn or self._backend.index.acquire(turn)
        if self._has_turn:
            request = Collect(chores=("reconcile", "sweep", "compact"))
            result = self._collector.run(request, wait_seconds=0)
            self._has_turn = False
            log.info(
                "garbage collection recovered %d manifests, deleted %d manifests and %d blobs, "
                "and compacted %d records",
                result.recovered_manifests,
                result.deleted_manifests,
                result.deleted_blobs,
                result.compacted_records,
            )
