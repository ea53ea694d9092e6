"""Tells a machine which of the entries that it holds were purged or quarantined."""

import time
from collections.abc import Sequence

from compile_cache.protocol.entries import Ref, Withdrawal
from compile_cache.protocol.revocations import Revocation
from compile_cache_service.cache.chain import gravest_removal, records_of, served
from compile_cache_service.storage.backend import Backend


def revocations(backend: Backend, chain: Sequence[str], refs: list[Ref]) -> list[Revocation]:
    """Unlike a lookup, it does not make the entries recent."""
    chains = records_of(backend, chain, refs)
    now = time.time()
    found = []
    for ref, records in zip(refs, chains, strict=True):
        if (removal := gravest_removal(records)) and removal.cause != "evicted":
            withdrawal = Withdrawal(removal.cause, max(0.0, now - removal.at))
            remaining = [variant.manifest.blob.digest for variant in served(records)]
            found.append(Revocation(ref, withdrawal, remaining))
    return found
