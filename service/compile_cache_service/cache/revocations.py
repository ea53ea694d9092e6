"""Tells a machine which of the entries that it holds were purged or quarantined."""

import time
from collections.abc import Sequence

from compile_cache.protocol.entries import Ref, Withdrawal
from compile_cache.protocol.revocations import Revocation
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.records import EntryId


def revocations(backend: Backend, chain: Sequence[str], refs: list[Ref]) -> list[Revocation]:
    """Unlike a lookup, it does not make the entries recent."""
    by_namespace = [
        backend.index.get([EntryId(ref.key, namespace, ref.kind) for ref in refs])
        for namespace in chain
    ]
    now = time.time()
    found = []
    for ref, *records in zip(refs, *by_namespace, strict=True):
        if removals := [record.revocation for record in records if record.revocation]:
            latest = max(removals, key=lambda removal: removal.at)
            # A quarantine hides what the namespace would read through to.
            variants = [] if records[0].quarantined else [v for r in records for v in r.variants]
            withdrawal = Withdrawal(latest.cause, max(0.0, now - latest.at))
            found.append(Revocation(ref, withdrawal, [v.manifest.blob.digest for v in variants]))
    return found
