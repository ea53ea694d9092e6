"""Decides which of the processes that miss one key compiles it.

Leases only save work. If the index loses one, two processes compile and the first to publish wins.
"""

import time
from collections.abc import Sequence
from contextlib import suppress

from compile_cache.protocol import leases
from compile_cache.protocol.entries import Manifest
from compile_cache.protocol.leases import LEASE_SECONDS, Claim, Renewal, Ruling, edition_of
from compile_cache.store_format.records import EntryId
from compile_cache_service.cache.namespace_chain import is_quarantined, records_of, served
from compile_cache_service.errors import StorageFull, Unavailable
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.index import Lease
from compile_cache_service.storage.records import Record

# After a holder gives up, nobody waits for its key for this long: the next would fare no better.
OPEN_SECONDS = 10.0
_PUBLISHED_WITHIN_SECONDS = 2 * LEASE_SECONDS
# A proposal stands for this long, which leaves time for its upload.
PROPOSAL_SECONDS = 60.0


def claim(backend: Backend, chain: Sequence[str], request: Claim) -> Ruling:
    """Tells a process that missed whether to compile, to wait or to look the key up again.

    `chain` is the process's namespace, followed by those that it reads through to.
    """
    lease = _in_index(chain[0], request.lease)
    try:
        backend.require_room(chain[0])
    except StorageFull:  # its result would not be stored, so nobody should wait for it
        return Ruling("open")
    # The leases are read before the entry, because a holder publishes before it releases.
    holder, given_up_by = backend.index.holders([*lease.names, *_given_up_marker(lease).names])
    [records] = records_of(backend, chain, [request.lease.ref])
    if is_quarantined(records):
        return Ruling("open")
    for manifest in (variant.manifest for variant in served(records)):
        is_wanted = request.lease.variant in (None, manifest.variant)
        is_new = is_wanted and edition_of(manifest) not in request.known
        # Its kernels may be a moment behind it, in the same batch.
        if is_new and (holder is None or _is_complete(backend, chain, manifest)):
            return Ruling("stored")
    if request.proposal:
        return _propose(backend, lease, records[0], request)
    if given_up_by is not None:
        return Ruling("open")
    if holder is not None:
        return Ruling("granted" if holder == lease.token else "held")
    if not request.take:
        return Ruling("open")
    return Ruling("granted" if backend.index.acquire(lease) else "held")


def _propose(backend: Backend, lease: Lease, record: Record, request: Claim) -> Ruling:
    """Lets the first proposal win. It is kept as a lease's token, so the store is not needed."""
    # One that was purged, or stored and found unusable, must not bind those who come after.
    last_change = max(
        [it.at for it in record.removals] + [it.stored_at for it in record.variants] + [0.0]
    )
    names = [f"{name}/proposal/{last_change}" for name in lease.names]
    ours = Lease(names, request.proposal.hex(), PROPOSAL_SECONDS)
    if request.take and backend.index.acquire(ours):
        return Ruling("granted")
    [first] = backend.index.holders(names)
    return Ruling("held", bytes.fromhex(first)) if first else Ruling("open")


def renew(backend: Backend, namespace: str, renewal: Renewal) -> None:
    """Extends the leases of compiles that are still running, and releases the others."""
    for each in renewal.working:
        lease = _in_index(namespace, each)
        try:
            backend.index.renew(lease)
        except Unavailable:  # it lapsed, but nobody else need have taken it
            backend.index.acquire(lease)
    # An upload may have been refused, as the next holder's would be.
    records = records_of(backend, [namespace], [each.ref for each in renewal.published])
    since = time.time() - _PUBLISHED_WITHIN_SECONDS
    refused = [
        each
        for each, [record] in zip(renewal.published, records, strict=True)
        if not any(variant.stored_at > since for variant in record.variants)
    ]
    for each in renewal.abandoned + refused:
        lease = _in_index(namespace, each)
        if backend.index.holders(lease.names) == [lease.token]:
            with suppress(Unavailable):
                backend.index.acquire(_given_up_marker(lease))
            backend.index.release(lease)
    for each in renewal.published:
        backend.index.release(_in_index(namespace, each))


def _in_index(namespace: str, lease: leases.Lease) -> Lease:
    entry = EntryId(lease.ref.key, namespace, lease.ref.kind)
    return Lease([f"compile/{entry}/{lease.variant or 'any'}"], lease.holder, LEASE_SECONDS)


def _given_up_marker(lease: Lease) -> Lease:
    return Lease([f"{name}/open" for name in lease.names], lease.token, OPEN_SECONDS)


def _is_complete(backend: Backend, chain: Sequence[str], manifest: Manifest) -> bool:
    return all(map(served, records_of(backend, chain, manifest.needs)))
