"""Keeps the cache within its times-to-live and size limits."""

import heapq
import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice

from compile_cache.protocol.inventory import Collected
from compile_cache.store_format.records import EntryId, Removal, Variant
from compile_cache_service.batching import batched
from compile_cache_service.cache.catalog import BATCH, withdraw, write_lock
from compile_cache_service.cache.maintenance.eviction_order import Candidate, eviction_order
from compile_cache_service.cache.needs import needed_by
from compile_cache_service.cache.search import Query, matches
from compile_cache_service.settings import Retention
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.index import Lease
from compile_cache_service.storage.records import ChainOf, Record

# Eviction goes down to this share of a limit, so that it is not needed again at once.
LOW_WATER = 0.9
# Worth is weighed among this many of the entries used longest ago, which bounds time and memory.
WINDOW = 50_000

# It is called with each batch of variants that has been evicted.
OnEvicted = Callable[[Iterable[Variant]], None]

log = logging.getLogger(__name__)


def stored_bytes(backend: Backend) -> Counter[str]:
    """Returns the size of each namespace."""
    sizes: Counter[str] = Counter()
    for counter, amount in backend.index.usage().items():
        if counter.name == "stored_bytes":
            sizes[counter.namespace] += round(amount)
    return sizes


def is_over_a_limit(backend: Backend, retention: Retention) -> bool:
    if retention.max_bytes is None and not retention.namespace_max_bytes:
        return False
    return _excess(retention, stored_bytes(backend), None) > 0


def evict(
    backend: Backend,
    retention: Retention,
    chain_of: ChainOf,
    namespace: str | None,
    lease: Lease,
    result: Collected,
    on_evicted: OnEvicted,
) -> None:
    """Applies the times-to-live and then the size limits, and adds the counts to `result`.

    A dry run only counts. If a namespace is given, only its own limits apply.
    """
    if retention == Retention():
        return
    backend.recency.flush()
    eviction = _EvictionPass(
        backend, _protected_by_pins(backend, chain_of), lease, result.dry_run, on_evicted
    )
    namespaces = [name for name in eviction.sizes if namespace in (None, name)]
    for name in namespaces:
        if (ttl := retention.namespace_ttl_seconds.get(name, retention.ttl_seconds)) is not None:
            for size in eviction.expire(name, ttl):
                result.expired_entries += 1
                result.expired_bytes += size
    limits = [([name], retention.namespace_max_bytes.get(name)) for name in namespaces]
    for scope, limit in [*limits, (namespaces, None if namespace else retention.max_bytes)]:
        if limit is not None:
            for size in eviction.shrink(scope, limit):
                result.evicted_entries += 1
                result.evicted_bytes += size
    result.excess_bytes = _excess(retention, eviction.sizes, namespace)


def _excess(retention: Retention, sizes: Counter[str], namespace: str | None) -> int:
    of_namespaces = sum(
        max(0, sizes[name] - limit)
        for name, limit in retention.namespace_max_bytes.items()
        if namespace in (None, name)
    )
    if namespace or retention.max_bytes is None:
        return of_namespaces
    return max(of_namespaces, sizes.total() - retention.max_bytes)


def _equal_share(sizes: list[int], room: float) -> float:
    """Returns the size to which the larger namespaces must shrink for all to fit."""
    for place, size in enumerate(sorted(sizes)):
        if size > (share := room / (len(sizes) - place)):
            return share
        room -= size
    return math.inf


class _EvictionPass:
    """One pass of eviction. Its methods yield the size of each entry that they remove."""

    def __init__(
        self,
        backend: Backend,
        spared: set[EntryId],
        lease: Lease,
        dry_run: bool,
        on_evicted: OnEvicted,
    ) -> None:
        self._backend = backend
        self._lease = lease
        self._dry_run = dry_run
        self._on_evicted = on_evicted
        self.sizes = stored_bytes(backend)
        # This starts as what pins protect. It grows by what is counted or spared.
        self._passed_over = spared

    def expire(self, namespace: str, ttl_seconds: float) -> Iterator[int]:
        used_by = time.time() - ttl_seconds
        while candidates := self._least_recently_used([namespace], used_by):
            yield from self._remove(candidates, "it went unused for its time-to-live")

    def shrink(self, namespaces: Collection[str], limit: int) -> Iterator[int]:
        def size() -> int:
            return sum(self.sizes[namespace] for namespace in namespaces)

        if size() <= limit:
            return
        while size() > limit:
            # Only what is above an equal share goes, so that no namespace can push out another.
            share = _equal_share([self.sizes[name] for name in namespaces], limit * LOW_WATER)
            spare = {
                name: self.sizes[name] - share for name in namespaces if self.sizes[name] > share
            }
            if not (candidates := self._least_recently_used(spare, math.inf)):
                return
            # No other entry should make room for one that can never fit.
            chosen = [candidate for candidate in candidates if candidate.stored_bytes > limit]
            if not chosen:
                wanted = size() - limit * LOW_WATER
                # The rest of a full window is weighed again, against the entries behind it.
                for candidate in islice(eviction_order(candidates, time.time()), WINDOW // 2):
                    if spare[candidate.id.namespace] > 0:
                        spare[candidate.id.namespace] -= candidate.stored_bytes
                        chosen.append(candidate)
                        if (wanted := wanted - candidate.stored_bytes) <= 0:
                            break
            yield from self._remove(chosen, "the cache was over its size limit")

    def _least_recently_used(self, namespaces: Collection[str], used_by: float) -> list[Candidate]:
        index = self._backend.index
        uses: list[tuple[float, EntryId]] = []
        for namespace in namespaces:
            index.renew(self._lease)
            found = index.least_recently_used(namespace, used_by, WINDOW + len(self._passed_over))
            eligible = (use for use in found if use[1] not in self._passed_over)
            uses = list(islice(heapq.merge(uses, eligible), WINDOW))
        candidates = []
        for batch in batched(uses, BATCH):
            index.renew(self._lease)
            for (at, _), r in zip(batch, index.get([entry for _, entry in batch]), strict=True):
                candidates.append(Candidate(r.id, at, r.stored_bytes, r.compile_seconds, r.needs))
        return candidates

    def _remove(self, chosen: list[Candidate], reason: str) -> Iterator[int]:
        for batch in batched(chosen, BATCH):
            self._backend.index.renew(self._lease)
            if self._dry_run:
                gone = {candidate.id: candidate.stored_bytes for candidate in batch}
                self._passed_over.update(gone)
            else:
                gone = {record.id: record.stored_bytes for record in self._withdraw(batch, reason)}
                self._passed_over.update(
                    candidate.id for candidate in batch if candidate.id not in gone
                )
            for entry, size in gone.items():
                self.sizes[entry.namespace] -= size
                yield size

    def _withdraw(self, chosen: list[Candidate], reason: str) -> list[Record]:
        backend, ids = self._backend, [candidate.id for candidate in chosen]
        backend.recency.flush()
        with write_lock(backend, ids) as lease:
            states = zip(chosen, backend.index.get(ids), backend.index.uses(ids), strict=True)
            records = [
                record
                for candidate, record, use in states
                # It may have been used, published again or pinned since it was chosen.
                if record.variants and use.at == candidate.used_at and not record.pinned
            ]
            to_remove = [(record, list(record.variants)) for record in records]
            withdraw(backend, to_remove, Removal("evicted", time.time(), reason), lease)
        if records:
            log.info("evicted entries because %s: %d", reason, len(records))
            self._on_evicted(variant for _, gone in to_remove for variant in gone)
        return records


def _protected_by_pins(backend: Backend, chain_of: ChainOf) -> set[EntryId]:
    """Returns every pinned entry, and everything that those need."""
    ids: set[EntryId] = set()
    for records in batched(matches(backend, Query(pinned=True)), BATCH):
        ids.update(record.id for record in records)
        ids.update(record.id for record in needed_by(backend, records, chain_of))
    return ids
