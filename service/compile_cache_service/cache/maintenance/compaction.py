"""Folds the stored records of purges, withdrawals and pins into fewer objects.

Records merge to the same result in any order and with any repeats. So compaction writes the new
object first, and may be interrupted anywhere.
"""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from msgspec import Struct, structs

from compile_cache.store_format import layout
from compile_cache.store_format.records import PurgeRule, Withdrawals
from compile_cache_service.cache.catalog import scan, write_lock
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.index import Change, Lease
from compile_cache_service.storage.record_io import read_objects, write_record
from compile_cache_service.storage.records import PinChanges, Record

DAY = 86400.0
# An eviction is remembered to explain misses. Purges and quarantines of entries are kept for good.
EVICTIONS_KEPT_SECONDS = 30 * DAY
# A purge's filters refuse the offers of machines that have been away for up to this long.
RULES_KEPT_SECONDS = 90 * DAY
# The entries that one folded object names, roughly.
COMPACTED_ENTRIES = 5000

T = TypeVar("T", bound=Struct)


def compact(backend: Backend, lease: Lease, dry_run: bool) -> int:
    """Rewrites the records without those that are superseded, and counts the objects replaced."""
    now = time.time()
    latest = {rule.selector: rule.at for rule in backend.index.purges()}

    def live_rule(rule: PurgeRule) -> PurgeRule | None:
        is_live = rule.at >= max(latest.get(rule.selector, 0.0), now - RULES_KEPT_SECONDS)
        return rule if is_live else None

    def live_withdrawals(note: Withdrawals) -> Withdrawals | None:
        removal = note.removal
        if removal.cause == "evicted" and removal.at < now - EVICTIONS_KEPT_SECONDS:
            return None
        records = backend.index.get(note.entries)
        entries = [r.id for r in records if removal in r.with_removal(removal).removals]
        return Withdrawals(removal, entries) if entries else None

    def live_pins(note: PinChanges) -> PinChanges | None:
        records = backend.index.get(note.entries)
        entries = [r.id for r in records if r.with_pin(note.state).pin == note.state]
        return PinChanges(note.state, entries) if entries else None

    replaced = _fold(backend, layout.PURGES, PurgeRule, live_rule, lease, dry_run)
    replaced += _fold(backend, layout.WITHDRAWALS, Withdrawals, live_withdrawals, lease, dry_run)
    replaced += _fold(backend, layout.PINS, PinChanges, live_pins, lease, dry_run)
    if not dry_run:
        backend.index.drop_purges(now - RULES_KEPT_SECONDS)
        _forget_evictions(backend, now - EVICTIONS_KEPT_SECONDS, lease)
    return replaced


def _fold(
    backend: Backend,
    family: str,
    kind: type[T],
    live_part: Callable[[T], T | None],
    lease: Lease,
    dry_run: bool,
) -> int:
    replaced = 0
    for names, kept in _groups(backend, family, kind, live_part, lease):
        replaced += len(names)
        if not dry_run:
            if kept:
                write_record(backend, family, time.time(), list(kept))
            # No rebuild has begun, so the next one lists the new object.
            backend.index.renew(lease)
            backend.store.delete(names)
    return replaced


def _groups(
    backend: Backend, family: str, kind: type[T], live_part: Callable[[T], T | None], lease: Lease
) -> Iterator[tuple[list[str], list[T]]]:
    """Yields the names of objects that are worth replacing together, with the records to keep."""
    names: list[str] = []
    kept: list[T] = []
    size, has_shrunk = 0, False
    # Listed in full first, so as not to meet the objects that this writes.
    for objects in read_objects(backend, sorted(backend.store.names(family)), kind):
        for name, records in objects.items():
            backend.index.renew(lease)
            live = [part for part in map(live_part, records) if part]
            its_size = sum(len(getattr(part, "entries", [part])) for part in live)
            if live == records and its_size >= COMPACTED_ENTRIES:
                continue
            names.append(name)
            kept += live
            size, has_shrunk = size + its_size, has_shrunk or live != records
            if size >= COMPACTED_ENTRIES:
                yield names, kept
                names, kept, size, has_shrunk = [], [], 0, False
    if len(names) > 1 or has_shrunk:
        yield names, kept


def _forget_evictions(backend: Backend, made_by: float, lease: Lease) -> None:
    def changes(records: list[Record]) -> list[Change]:
        found = []
        for record in records:
            kept = tuple(r for r in record.removals if r.cause != "evicted" or r.at >= made_by)
            if kept != record.removals:
                found.append(Change(record, structs.replace(record, removals=kept)))
        return found

    for records in scan(backend):
        backend.index.renew(lease)
        if ids := [change.before.id for change in changes(records)]:
            with write_lock(backend, ids) as of_entries:
                backend.index.put(changes(backend.index.get(ids)), of_entries)
