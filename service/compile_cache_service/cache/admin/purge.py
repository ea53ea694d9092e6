"""Removes entries at an operator's request."""

import logging
import math
import re
import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from msgspec import UNSET, to_builtins

from compile_cache.protocol.admin import PURGE_SAMPLE, Purge, Purged
from compile_cache.store_format.purge_rules import covers, selects_entry, selects_whole_entries
from compile_cache.store_format.records import (
    EntryId,
    PurgeRule,
    Removal,
    Selector,
    Variant,
    fold_label,
)
from compile_cache_service.batching import batched
from compile_cache_service.cache.admin import unfinished_purges
from compile_cache_service.cache.admin.filters import selector_for
from compile_cache_service.cache.admin.inventory import rows
from compile_cache_service.cache.admin.pins import set_pins
from compile_cache_service.cache.blobs import collect
from compile_cache_service.cache.catalog import BATCH, scan, withdraw, write_lock
from compile_cache_service.cache.key_prefix import KEY_LENGTH
from compile_cache_service.cache.needs import needed_by
from compile_cache_service.cache.search import Query, matches
from compile_cache_service.errors import Invalid
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.records import ChainOf, Purging, Record

# A step ends with the batch that takes it past this.
STEP_SECONDS = 1.0
_CURSOR = re.compile(r"(\d{1,11}\.\d+)/([0-9a-f]{64}/[^/]+/[^/]+)")
_PLACE_DIGITS = 4
_WRONG_CURSOR = "'after' must be the value of 'next' in this purge's previous step"

log = logging.getLogger(__name__)


class _Match(NamedTuple):
    """An entry that a purge covers, with the variants that it removes."""

    record: Record
    variants: list[Variant]

    def is_newer_than(self, rule: PurgeRule) -> bool:
        # Removals count, since a purge also lifts quarantines and reaches evicted copies.
        stored = (variant.stored_at for variant in self.record.variants)
        removed = (removal.at for removal in self.record.removals)
        return any(at > rule.at for at in (*stored, *removed))


def purge(
    backend: Backend,
    request: Purge,
    by: str = "",
    announce: Callable[[Purging], None] = lambda _: None,
    chain_of: ChainOf = lambda namespace: [namespace],
) -> Purged:
    """Removes the variants that match the request, or takes one step of a stepwise purge.

    The first step calls `announce` before it removes anything. A later step calls it again before
    it removes something that is newer than the first step.
    """
    started_at, after = _resume(request.after) if request.after else (time.time(), None)
    rule = PurgeRule(selector_for(backend, request, after and after.key), started_at)
    result = Purged(dry_run=request.dry_run)
    purging = Purging(rule, by)
    if request.dry_run:
        if after is None:
            result.needed_by_pins = _pins_that_need(backend, rule, chain_of) or UNSET
    elif after is None:
        unfinished_purges.begin(backend, purging, lambda: announce(purging))
    elif not any(begun.selector == rule.selector for begun in backend.index.purges(rule.at)):
        # Only a first step leaves a rule.
        raise Invalid(_WRONG_CURSOR)
    is_announced, cursor = after is None, after

    def before_removing(matching: list[_Match]) -> None:
        nonlocal is_announced
        if not is_announced and any(each.is_newer_than(rule) for each in matching):
            announce(purging)
            is_announced = True

    deadline = time.monotonic() + (STEP_SECONDS if request.stepwise else math.inf)
    for records in scan(backend, rule.selector.key or "", after):
        matching = _matches(rule, records)
        if wanted := PURGE_SAMPLE - len(result.sample):
            result.sample += rows(backend, [record for record, gone in matching if gone][:wanted])
        if not request.dry_run:
            unfinished_purges.keep_driving(backend, purging)
        if matching and not request.dry_run:
            matching = _remove(
                backend, rule, [record.id for record, _ in matching], by, before_removing
            )
        _count(result, matching)
        cursor = _advance(cursor, rule.selector, records)
        # One key's entries take one step, since a cursor would have to keep the whole key.
        if time.monotonic() > deadline and cursor != after and not rule.selector.key:
            # Keys are digests, so they are spread evenly.
            result.progress = int(cursor.key[:8], 16) / 16**8
            result.next = f"{rule.at!r}/{cursor}"
            break
    if not request.dry_run:
        collect(backend)
        if result.next is None:
            unfinished_purges.end(backend, purging)
        _log(rule.selector, result, by)
    return result


def finish_abandoned(backend: Backend) -> None:
    """Runs to their end the purges whose client went away, or whose server died."""
    for purging in backend.index.unfinished_purges():
        if backend.index.is_complete() and unfinished_purges.take_over(backend, purging):
            rule, removed = purging.rule, Purged()
            unfinished_purges.add_rule(backend, purging)
            for records in scan(backend, rule.selector.key or ""):
                unfinished_purges.keep_driving(backend, purging)
                if ids := [record.id for record, _ in _matches(rule, records, only_older=True)]:
                    _count(removed, _remove(backend, rule, ids, purging.by, None))
            collect(backend)
            unfinished_purges.end(backend, purging)
            _log(rule.selector, removed, purging.by)


def _count(result: Purged, matching: list[_Match]) -> None:
    for record, variants in matching:
        result.entries += bool(variants)
        result.variants += len(variants)
        result.stored_bytes += sum(variant.manifest.blob.size for variant in variants)
        result.quarantines_lifted += record.quarantined
        result.pinned += bool(variants) and record.pinned


def _pins_that_need(backend: Backend, rule: PurgeRule, chain_of: ChainOf) -> int:
    """Counts the pinned entries that would stay, and lose something that they need."""
    count = 0
    for pinned in batched(matches(backend, Query(pinned=True)), BATCH):
        records = [*pinned, *needed_by(backend, pinned, chain_of)]
        emptied = {
            r.id for r, gone in _matches(rule, records) if gone and len(gone) == len(r.variants)
        }
        users = defaultdict(list)
        for record in records:
            for need in record.needs:
                for namespace in chain_of(need.namespace):
                    users[need._replace(namespace=namespace)].append(record.id)
        harmed, level = set(emptied), list(emptied)
        while level := list({user for entry in level for user in users[entry]} - harmed):
            harmed.update(level)
        count += sum(record.id in harmed and record.id not in emptied for record in pinned)
    return count


def _resume(cursor: str) -> tuple[float, EntryId]:
    found = _CURSOR.fullmatch(cursor)
    if not found:
        raise Invalid(_WRONG_CURSOR)
    return float(found[1]), EntryId.parse(found[2])


def _advance(cursor: EntryId | None, selector: Selector, records: list[Record]) -> EntryId:
    """Returns the next cursor. It is rounded, so that it reveals no key of another namespace."""
    place = EntryId(records[-1].id.key[:_PLACE_DIGITS].ljust(KEY_LENGTH, "0"), "-", "-")
    own = (r.id for r in records if selector.namespace in (None, r.id.namespace))
    return max(cursor or place, place, *own, key=str)


def _remove(
    backend: Backend,
    rule: PurgeRule,
    ids: list[EntryId],
    by: str,
    before_removing: Callable[[list[_Match]], None] | None,
) -> list[_Match]:
    """With nobody to tell of what is newer than the purge, that is left alone."""
    with write_lock(backend, ids) as lease:
        matching = _matches(rule, backend.index.get(ids), only_older=before_removing is None)
        if before_removing:
            before_removing(matching)
        withdraw(backend, matching, Removal("purged", time.time(), by=by), lease)
        emptied = [r.id for r, gone in matching if r.pinned and len(gone) == len(r.variants)]
        set_pins(backend, backend.index.get(emptied), False, by, lease)
    return matching


def _matches(rule: PurgeRule, records: list[Record], *, only_older: bool = False) -> list[_Match]:
    matching = []
    for record in records:
        if selects_entry(rule.selector, record.id):
            gone = [v for v in record.variants if covers(rule, record.id, v.origin, v.stored_at)]
            if only_older and _Match(record, gone).is_newer_than(rule):
                if gone := [variant for variant in gone if variant.stored_at < rule.at]:
                    matching.append(_Match(record, gone))
            elif gone or _covers_removed_variants(rule, record):
                matching.append(_Match(record, gone))
    return matching


def _covers_removed_variants(rule: PurgeRule, record: Record) -> bool:
    """Says whether the purge lifts a quarantine, or revokes copies that machines may still hold."""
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
