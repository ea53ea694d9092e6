"""Garbage collection, as the server's upkeep and `cachectl gc` both run it."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from compile_cache.protocol.inventory import Chore, Collect, Collected
from compile_cache_service.cache import blobs
from compile_cache_service.cache.catalog import LEASE_SECONDS
from compile_cache_service.cache.eviction import evict
from compile_cache_service.cache.notes import compact
from compile_cache_service.cache.rebuild import reconcile
from compile_cache_service.errors import Unavailable
from compile_cache_service.settings import Retention
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.index import LEASE_LOST, Lease
from compile_cache_service.storage.records import ChainOf

# Longer than the lease of a replica that has died.
WAIT_SECONDS = LEASE_SECONDS + 5


class Busy(Unavailable):
    """Another replica is at the same chore."""


def run_chores(
    backend: Backend,
    retention: Retention,
    chain_of: ChainOf,
    request: Collect,
    wait_seconds: float = WAIT_SECONDS,
) -> Collected:
    """`request.namespace` must be in its clean spelling."""
    namespace, dry_run = request.namespace, request.dry_run
    result = Collected(dry_run=dry_run)
    if "evict" in request.chores:
        with _alone(backend, "evict", wait_seconds) as lease:
            evict(backend, retention, chain_of, namespace, lease, result)
        if not dry_run:
            result.deleted_blobs += blobs.collect(backend)
    if "reconcile" in request.chores:
        with _alone(backend, "reconcile", wait_seconds) as lease:
            counts = reconcile(backend, namespace, lease, dry_run)
        result.recovered_manifests, result.deleted_manifests = counts
    if "sweep" in request.chores:
        with _alone(backend, "sweep", wait_seconds) as lease:
            result.deleted_blobs += blobs.sweep(backend, namespace, lease, dry_run)
    # Records are not kept apart by namespace.
    if "compact" in request.chores and namespace is None:
        with _alone(backend, "compact", wait_seconds) as lease:
            result.compacted_records = compact(backend, lease, dry_run)
    return result


@contextmanager
def _alone(backend: Backend, chore: Chore, wait_seconds: float) -> Iterator[Lease]:
    """Two replicas that evicted at once would each make room for the same excess."""
    lease = Lease([f"chore/{chore}"], uuid.uuid4().hex, LEASE_SECONDS)
    deadline = time.monotonic() + wait_seconds
    while not backend.index.acquire(lease):
        if time.monotonic() >= deadline:
            raise Busy(f"another collection is still at its '{chore}' step; try again later")
        time.sleep(0.05)
    try:
        if not backend.index.is_complete():
            raise Unavailable(LEASE_LOST)
        yield lease
    finally:
        backend.index.release(lease)
