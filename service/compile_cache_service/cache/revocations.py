"""Tells a machine which entries were purged or quarantined."""

import hashlib
import time
from collections.abc import Sequence
from itertools import compress

from compile_cache.protocol.entries import Ref, Withdrawal
from compile_cache.protocol.limits import MAX_BATCH
from compile_cache.protocol.revocations import Holdings, Revocation, Revocations
from compile_cache_service.cache.lookup import entry_ids
from compile_cache_service.cache.namespace_chain import most_severe_removal, records_of, served
from compile_cache_service.cache.recent import listed_since
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.records import Facet

# A purge is dated before it is written, by the clock of whichever replica took it.
_MARGIN_SECONDS = 300.0


def scope_of(chain: Sequence[str]) -> str:
    return hashlib.sha256("/".join(chain).encode()).hexdigest()[:16]


def revocations(backend: Backend, chain: Sequence[str], request: Holdings) -> Revocations:
    refs = request.refs
    if request.within_seconds is not None:
        facets = [Facet("revoked", namespace) for namespace in chain]
        since = time.time() - request.within_seconds - _MARGIN_SECONDS
        entries = (
            None if backend.is_fallback else listed_since(backend.index, facets, since, MAX_BATCH)
        )
        if entries is None:
            return Revocations([])
        refs = list(dict.fromkeys(Ref(entry.kind, entry.key) for entry in entries))
    return Revocations(_among(backend, chain, refs), scope_of(chain))


def _among(backend: Backend, chain: Sequence[str], refs: list[Ref]) -> list[Revocation]:
    """Returns the revocations of these keys. Unlike a lookup, this does not count as a use."""
    ids = entry_ids(chain, refs)
    suspects = {(it.kind, it.key) for it in compress(ids, backend.index.may_be_revoked(ids))}
    refs = [ref for ref in refs if (ref.kind, ref.key) in suspects]
    chains = records_of(backend, chain, refs)
    now = time.time()
    found = []
    for ref, records in zip(refs, chains, strict=True):
        if (removal := most_severe_removal(records)) and removal.cause != "evicted":
            withdrawal = Withdrawal(removal.cause, max(0.0, now - removal.at))
            remaining = [variant.manifest.blob.digest for variant in served(records)]
            found.append(Revocation(ref, withdrawal, remaining))
    return found
