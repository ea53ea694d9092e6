"""Removes entries at an operator's request."""

import logging
import time

from compile_cache.protocol.admin import Purge, Purged
from compile_cache_service.cache.blobs import collect
from compile_cache_service.cache.catalog import exclusive, scan, withdraw, write_record
from compile_cache_service.cache.selection import (
    covers,
    selector_for,
    selects_entry,
    selects_whole_entries,
)
from compile_cache_service.errors import Unavailable
from compile_cache_service.storage import layout
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.index import LEASE_LOST
from compile_cache_service.storage.records import PurgeRule, Record, Removal, Variant

log = logging.getLogger(__name__)


def purge(backend: Backend, request: Purge) -> Purged:
    rule = PurgeRule(selector_for(backend, request), time.time())
    result = Purged(dry_run=request.dry_run)
    if not request.dry_run:
        # The rule comes first, so that a publish which the scan misses will see it.
        write_record(backend, layout.PURGES, rule.at, rule)
        backend.index.add_purge(rule)
    for records in scan(backend, rule.selector.key or ""):
        doomed = _doomed(rule, records)
        if doomed and not request.dry_run:
            ids = [record.id for record, _ in doomed]
            with exclusive(backend, ids) as lease:
                doomed = _doomed(rule, backend.index.get(ids))
                withdraw(backend, doomed, Removal("purged", time.time()), lease)
        for record, variants in doomed:
            result.entries += bool(variants)
            result.variants += len(variants)
            result.stored_bytes += sum(variant.manifest.blob.size for variant in variants)
            result.quarantines_lifted += record.quarantined
    # A scan of an index that was lost meanwhile ends early.
    if not backend.index.is_complete():
        raise Unavailable(LEASE_LOST)
    if not request.dry_run:
        collect(backend)
        log.info("%r: %r", rule.selector, result)
    return result


def _doomed(rule: PurgeRule, records: list[Record]) -> list[tuple[Record, list[Variant]]]:
    doomed = []
    for record in records:
        if not selects_entry(rule.selector, record.id):
            continue
        variants = [v for v in record.variants if covers(rule, record.id, v.manifest, v.stored_at)]
        # A key with no variants left may still be quarantined, or have copies on machines.
        is_purged = bool(record.removals) and record.removals[0].cause == "purged"
        if variants or (selects_whole_entries(rule.selector) and not is_purged):
            doomed.append((record, variants))
    return doomed
