"""Changes entries in the blob store and the index together.

Every change happens under a lease on the entry, and reaches the store before the index. So a
crash leaves at worst an index that lags the truth, and the same request can be made again.
"""

import io
import random
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from weakref import WeakValueDictionary

from msgspec import msgpack, structs

from compile_cache.protocol.limits import MAX_VARIANTS
from compile_cache.store_format import layout
from compile_cache.store_format.purge_rules import Rules
from compile_cache.store_format.records import BlobId, EntryId, Removal, Variant, Withdrawals
from compile_cache_service.batching import batched
from compile_cache_service.errors import Unavailable
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.index import LEASE_LOST, Change, Lease
from compile_cache_service.storage.record_io import write_record
from compile_cache_service.storage.records import Record, indexed

BATCH = 1000
LEASE_SECONDS = 30.0
LEASE_WAIT_SECONDS = 10.0

_turns: WeakValueDictionary[tuple[str, ...], threading.Lock] = WeakValueDictionary()
_turns_lock = threading.Lock()


def write_lock(
    backend: Backend, subjects: Iterable[EntryId | BlobId]
) -> AbstractContextManager[Lease]:
    """Keeps every replica's other writers away from these entries and blobs."""
    busy = Unavailable("another request is still writing the same entry; try again")
    return holding(backend, [f"write/{each}" for each in subjects], LEASE_WAIT_SECONDS, busy)


@contextmanager
def holding(
    backend: Backend, names: Sequence[str], wait_seconds: float, if_busy: Unavailable
) -> Iterator[Lease]:
    """Holds a lease on these names in a complete index, or raises `if_busy` after the wait."""
    lease = Lease.new(names, LEASE_SECONDS)
    if not (backend.index.acquire(lease) or _await(backend, lease, wait_seconds)):
        raise if_busy
    try:
        # From here on a loss of the index also takes the lease, which the write then notices.
        if not backend.index.is_complete():
            raise Unavailable(LEASE_LOST)
        yield lease
    finally:
        backend.index.release(lease)


def _await(backend: Backend, lease: Lease, seconds: float) -> bool:
    """Of the threads that wait for the same names only one asks, since many would slow others."""
    start, pause = time.monotonic(), 0.002
    with _turns_lock:
        turn = _turns.setdefault(tuple(lease.names), threading.Lock())
    if not turn.acquire(timeout=seconds):
        return False
    try:
        while (waited := time.monotonic() - start) < seconds:
            time.sleep(min(random.uniform(0, pause), seconds - waited))
            if backend.index.acquire(lease):
                return True
            # After a second its holder has probably died.
            pause = min(2 * pause, 0.1 if waited < 1 else 2.0)
        return False
    finally:
        turn.release()


def scan(
    backend: Backend, key_prefix: str = "", after: EntryId | None = None
) -> Iterator[list[Record]]:
    """Yields the index's records in batches, in order of their keys."""
    while ids := backend.index.ids(key_prefix, after, BATCH):
        records = backend.index.get_if_complete(ids)
        if records is None:
            break
        yield records
        after = ids[-1]
    # A scan of an index that was lost meanwhile must not pass for a whole one.
    if ids or not backend.index.is_complete():
        raise Unavailable(LEASE_LOST)


def rules_since(backend: Backend, made_at: Iterable[float]) -> Rules:
    """Only a purge that came after a variant was made can cover it."""
    return Rules(backend.index.purges(min(made_at, default=time.time())))


def add_variant(backend: Backend, record: Record, variant: Variant, lease: Lease) -> None:
    """Stores and indexes a variant, and drops the entry's oldest if it has too many."""
    backend.store.put(layout.manifest_name(variant), io.BytesIO(msgpack.encode(variant)))
    grown = record.with_variant(indexed(variant))
    surplus = list(grown.variants[MAX_VARIANTS:])
    backend.store.delete([layout.manifest_name(oldest) for oldest in surplus])
    backend.index.put([Change(record, grown.without(surplus))], lease)


def withdraw(
    backend: Backend,
    to_remove: Sequence[tuple[Record, list[Variant]]],
    removal: Removal,
    lease: Lease,
    *,
    are_deleted: bool = False,
) -> None:
    """Removes variants from entries, and stores a record of the removal for each entry."""
    if not to_remove:
        return
    removals = [_with_origins(removal, gone) for _, gone in to_remove]
    notes: dict[Removal, Withdrawals] = {}
    for (record, _), its_removal in zip(to_remove, removals, strict=True):
        notes.setdefault(its_removal, Withdrawals(its_removal, [])).entries.append(record.id)
    write_record(backend, layout.WITHDRAWALS, removal.at, list(notes.values()))
    manifests = (layout.manifest_name(v) for _, gone in to_remove for v in gone)
    for names in batched(() if are_deleted else manifests, BATCH):
        backend.index.renew(lease)
        backend.store.delete(names)
    changes = [
        Change(record, record.without(gone).with_removal(its_removal))
        for (record, gone), its_removal in zip(to_remove, removals, strict=True)
    ]
    backend.index.put(changes, lease)


def _with_origins(removal: Removal, gone: list[Variant]) -> Removal:
    removal = structs.replace(removal, function=gone[0].manifest.function if gone else "")
    if removal.cause != "evicted":
        return removal
    return structs.replace(removal, origins=tuple(sorted({variant.origin for variant in gone})))
