"""Collects garbage, both in the background and for `cachectl gc`."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

from compile_cache.protocol.inventory import Chore, Collect, Collected
from compile_cache_service.cache import blobs
from compile_cache_service.cache.catalog import LEASE_SECONDS, holding
from compile_cache_service.cache.maintenance import arrivals
from compile_cache_service.cache.maintenance.compaction import compact
from compile_cache_service.cache.maintenance.eviction import OnEvicted, evict
from compile_cache_service.cache.maintenance.reconcile import reconcile
from compile_cache_service.errors import Busy
from compile_cache_service.settings import Retention
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.index import Lease
from compile_cache_service.storage.records import ChainOf

# Longer than the lease of a replica that has died.
WAIT_SECONDS = LEASE_SECONDS + 5


@dataclass(frozen=True)
class GarbageCollector:
    """Runs the steps of a collection, which the protocol calls chores.

    `evict` applies the size limits and times-to-live. `reconcile` indexes or deletes the manifests
    that the index lacks. `sweep` deletes the blobs that nothing names. `compact` folds the records
    of purges and pins into fewer objects. Any step may be interrupted and run again.
    """

    backend: Backend
    retention: Retention
    chain_of: ChainOf
    on_evicted: OnEvicted

    def run(self, request: Collect, wait_seconds: float = WAIT_SECONDS) -> Collected:
        """Runs the requested steps. `request.namespace` must have been parsed already."""
        backend, namespace, dry_run = self.backend, request.namespace, request.dry_run
        result = Collected(dry_run=dry_run)
        if "evict" in request.chores:
            with self._lock("evict", wait_seconds) as lease:
                evict(
                    backend,
                    self.retention,
                    self.chain_of,
                    namespace,
                    lease,
                    result,
                    self.on_evicted,
                )
            if not dry_run:
                result.deleted_blobs += blobs.collect(backend)
        if "reconcile" in request.chores:
            with self._lock("reconcile", wait_seconds) as lease:
                counts = reconcile(backend, namespace, lease, dry_run)
            result.recovered_manifests, result.deleted_manifests = counts
        if "sweep" in request.chores:
            with self._lock("sweep", wait_seconds) as lease:
                result.deleted_blobs += blobs.sweep(backend, namespace, lease, dry_run)
        # Records are not kept apart by namespace.
        if "compact" in request.chores and namespace is None:
            with self._lock("compact", wait_seconds) as lease:
                result.compacted_records = compact(backend, lease, dry_run)
                result.compacted_records += arrivals.tidy(backend, dry_run)
        return result

    def _lock(self, step: Chore, wait_seconds: float) -> AbstractContextManager[Lease]:
        """Two replicas that evicted at once would each make room for the same excess."""
        busy = Busy(f"another collection is still at its '{step}' step; try again later")
        return holding(self.backend, [f"chore/{step}"], wait_seconds, busy)
