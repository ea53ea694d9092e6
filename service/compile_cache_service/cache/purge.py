"""Removes entries at an operator's request."""

import logging
import math
import re
import time
from typing import NamedTuple

from msgspec import to_builtins

from compile_cache.protocol.admin import PURGE_SAMPLE, Purge, Purged
from compile_cache_service.cache.blobs import collect
from compile_cache_service.cache.catalog import exclusive, scan, withdraw, write_record
from compile_cache_service.cache.inventory import rows
from compile_cache_service.cache.pins import set_pins
from compile_cache_service.cache.selection import (
    covers,
    selector_for,
    selects_entry,
    selects_whole_entries,
)
from compile_cache_service.errors import Invalid
from compile_cache_service.storage import layout
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.records import (
    EntryId,
    PurgeRule,
    Record,
    Removal,
    Selector,
    Variant,
    fold_label,
)

# A step ends with the batch that takes it past this.
STEP_SECONDS = 1.0
_CURSOR = re.compile(r"(\d{1,11}\.\d+)/([0-9a-f]{64}/[^/]+/[^/]+)")
_WRONG_CURSOR = "'after' must be the 'next' of this purge's last step"

log = logging.getLogger(__name__)


class _Doomed(NamedTuple):
    record: Record
    variants: list[Variant]


def purge(backend: Backend, request: Purge, by: str = "") -> Purged:
    started_at, after = _resume(request.after) if request.after else (time.time(), None)
    rule = PurgeRule(selector_for(backend, request, after and after.key), started_at)
    result = Purged(dry_run=request.dry_run)
    if not request.dry_run and after is None:
        # The rule comes first, so that a publish which the scan misses will see it.
        write_record(backend, layout.PURGES, rule.at, rule)
        backend.index.add_purge(rule)
    elif not request.dry_run and not any(
        begun.selector == rule.selector and begun.at >= rule.at for begun in backend.index.purges()
    ):
        # Only a first step leaves a rule and a line in the audit log.
        raise Invalid(_WRONG_CURSOR)
    deadline = time.monotonic() + (STEP_SECONDS if request.stepwise else math.inf)
    for records in scan(backend, rule.selector.key or "", after):
        doomed = _doomed(rule, records)
        if wanted := PURGE_SAMPLE - len(result.sample):
            result.sample += rows(backend, [record for record, gone in doomed if gone][:wanted])
        if doomed and not request.dry_run:
            doomed = _remove(backend, rule, [record.id for record, _ in doomed], by)
        for record, variants in doomed:
            result.entries += bool(variants)
            result.variants += len(variants)
            result.stored_bytes += sum(variant.manifest.blob.size for variant in variants)
            result.quarantines_lifted += record.quarantined
            result.pinned += bool(variants) and record.pinned
        if time.monotonic() > deadline:
            # Keys are digests, so they are spread evenly.
            result.progress = int(records[-1].id.key[:8], 16) / 16**8
            result.next = f"{rule.at!r}/{records[-1].id}"
            break
    if not request.dry_run:
        collect(backend)
        _log(rule.selector, result, by)
    return result


def _resume(cursor: str) -> tuple[float, EntryId]:
    found = _CURSOR.fullmatch(cursor)
    if not found:
        raise Invalid(_WRONG_CURSOR)
    return float(found[1]), EntryId.parse(found[2])


def _remove(backend: Backend, rule: PurgeRule, ids: list[EntryId], by: str) -> list[_Doomed]:
    with exclusive(backend, ids) as lease:
        doomed = _doomed(rule, backend.index.get(ids))
        withdraw(backend, doomed, Removal("purged", time.time(), by=by), lease)
        emptied = [r.id for r, gone in doomed if r.pinned and len(gone) == len(r.variants)]
        set_pins(backend, backend.index.get(emptied), False, by, lease)
    return doomed


def _doomed(rule: PurgeRule, records: list[Record]) -> list[_Doomed]:
    doomed = []
    for record in records:
        if selects_entry(rule.selector, record.id):
            gone = [v for v in record.variants if covers(rule, record.id, v.origin, v.stored_at)]
            if gone or _concerns_the_past_of(rule, record):
                doomed.append(_Doomed(record, gone))
    return doomed


def _concerns_the_past_of(rule: PurgeRule, record: Record) -> bool:
    """A key with nothing to remove may still be quarantined, or have copies on machines."""
    if selects_whole_entries(rule.selector):
        return not (record.removals and record.removals[0].cause == "purged")
    if record.quarantined:
        writer = record.revocation and fold_label(record.revocation.by)
        return selects_whole_entries(rule.selector, but_for_writer=writer or None)
    revoked_at = record.revocation.at if record.revocation else 0.0
    return any(
        removal.at > revoked_at and covers(rule, record.id, origin, removal.at)
        for removal in record.removals
        for origin in removal.origins
    )


def _log(selector: Selector, result: Purged, by: str) -> None:
    filters = ", ".join(
        f"{name.replace('_', ' ')} {value!r}" for name, value in to_builtins(selector).items()
    )
    log.info(
        "purged %s%s: entries %d, variants %d, bytes %d, quarantines lifted %d%s",
        filters or "everything",
        f" for {by}" if by else "",
        result.entries,
        result.variants,
        result.stored_bytes,
        result.quarantines_lifted,
        f" ({result.progress:.0%} done)" if result.next else "",
    )
