"""Brings into the index what was written to the store without it."""

import time
from collections.abc import Mapping

from compile_cache.store_format import layout
from compile_cache.store_format.inbox import UPLOAD_GRACE_SECONDS, Notice
from compile_cache.store_format.records import BlobId, PurgeRule, Withdrawals
from compile_cache_service.batching import batched
from compile_cache_service.cache.catalog import BATCH, LEASE_SECONDS, holding, write_lock
from compile_cache_service.cache.maintenance.reconcile import settle
from compile_cache_service.errors import Busy
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.index import Change, Lease
from compile_cache_service.storage.record_io import read_objects
from compile_cache_service.storage.records import PinChanges, Purging

# What no server has read within this time is deleted by `cachectl gc`.
KEPT_SECONDS = 7 * 86400.0
# No writer spends this long on one file, or on one compile.
_ABANDONED_SECONDS = 86400.0


def admit(backend: Backend, wait_seconds: float = LEASE_SECONDS) -> None:
    """Acts on every notice. One whose upload is still under way stays for the next round."""
    busy = Busy("another replica is reading the inbox; try again")
    with holding(backend, ["chore/inbox"], wait_seconds, busy) as lease:
        for batch in backend.inbox.notices():
            backend.index.renew(lease)
            notices = {name: notice or Notice() for name, notice in batch.items()}
            if any(notice.has_gap for notice in notices.values()) and not backend.is_visit:
                backend.inbox.done([name for name, notice in notices.items() if notice.has_gap])
                backend.index.mark_incomplete()
                return
            _admit(backend, notices, lease)


def _admit(backend: Backend, notices: Mapping[str, Notice], lease: Lease) -> None:
    changed = [name for notice in notices.values() for name in notice.changed]
    _apply_records(backend, changed)
    coming = [
        name for it in _unmet(backend, notices).values() for names in it.values() for name in names
    ]
    settle(backend, [*changed, *coming], lease)
    unmet, oldest = _unmet(backend, notices), time.time() - UPLOAD_GRACE_SECONDS
    expired = [name for name in unmet if layout.time_of_record(name) < oldest]
    for name, blobs in unmet.items():
        backend.index.set_loose(list(blobs), layout.time_of_record(name) + UPLOAD_GRACE_SECONDS)
    backend.inbox.done([name for name in notices if name not in unmet] + expired)


def _unmet(backend: Backend, notices: Mapping[str, Notice]) -> dict[str, dict[BlobId, list[str]]]:
    """Returns each notice's uploads that the index does not show yet."""
    uploads = [
        (name, BlobId(notice.namespace, digest), manifests)
        for name, notice in notices.items()
        for digest, manifests in notice.uploads.items()
    ]
    unmet: dict[str, dict[BlobId, list[str]]] = {}
    referrers = backend.index.referrers([blob for _, blob, _ in uploads])
    for (name, blob, manifests), entries in zip(uploads, referrers, strict=True):
        if not entries or not {*map(layout.entry_named, manifests)} <= {*entries}:
            unmet.setdefault(name, {})[blob] = manifests
    return unmet


def _apply_records(backend: Backend, names: list[str]) -> None:
    def of(family: str) -> list[str]:
        return [name for name in names if name.startswith(family)]

    for rules in read_objects(backend, of(layout.PURGES), PurgeRule):
        for rule in (rule for each in rules.values() for rule in each):
            backend.index.add_purge(rule)
    for purges in read_objects(backend, of(layout.PURGING), Purging):
        for purge in (purge for each in purges.values() for purge in each):
            backend.index.begin_purge(purge)
    for notes in read_objects(backend, of(layout.WITHDRAWALS), Withdrawals):
        for note in (note for each in notes.values() for note in each):
            _apply(backend, note)
    for pins in read_objects(backend, of(layout.PINS), PinChanges):
        for pin in (pin for each in pins.values() for pin in each):
            _apply(backend, pin)


def _apply(backend: Backend, note: Withdrawals | PinChanges) -> None:
    for entries in batched(dict.fromkeys(note.entries), BATCH):
        with write_lock(backend, entries) as lease:
            changes = [Change(old, old.with_note(note)) for old in backend.index.get(entries)]
            backend.index.put(changes, lease)


def tidy(backend: Backend, dry_run: bool) -> int:
    """Deletes what writers left behind and no server came for, and counts it."""
    store, now = backend.store, time.time()

    def older(family: str, seconds: float) -> list[str]:
        return [name for name in store.names(family) if layout.time_of_record(name) < now - seconds]

    leases = [(name, backend.written_at(name)) for name in store.names(layout.LEASES)]
    names = [name for name, at in leases if at and at < now - _ABANDONED_SECONDS]
    names += older(layout.PARTIAL, _ABANDONED_SECONDS)
    notices = []
    if backend.is_visit:
        names += older(layout.REPORTS, KEPT_SECONDS)
        notices = older(layout.NOTICES, KEPT_SECONDS)
    if not dry_run:
        if notices:
            backend.inbox.post(Notice(has_gap=True))
        store.delete(names + notices)
    return len(names + notices)
