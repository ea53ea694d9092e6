"""Pins, which keep entries and all that they need from eviction."""

import time
from collections.abc import Sequence

from compile_cache.protocol.inventory import Pin, Pinned
from compile_cache.store_format import layout
from compile_cache.store_format.records import EntryId
from compile_cache_service.batching import batched
from compile_cache_service.cache.admin.filters import namespaces_of, optional_label
from compile_cache_service.cache.catalog import BATCH, write_lock
from compile_cache_service.cache.key_prefix import resolve_key
from compile_cache_service.cache.needs import needed_by
from compile_cache_service.cache.search import Query, matches
from compile_cache_service.errors import Invalid, NotFound
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.index import Change, Lease
from compile_cache_service.storage.record_io import write_record
from compile_cache_service.storage.records import ChainOf, PinChanges, PinState, Record


def pin(backend: Backend, request: Pin, chain_of: ChainOf, by: str = "") -> Pinned:
    if Pin(pinned=request.pinned, dry_run=request.dry_run) == request:
        raise Invalid("say what to pin or unpin: a key, a job, a kind or a namespace")
    namespaces = namespaces_of(request.namespace)
    query = Query(
        key=None if request.key is None else resolve_key(backend, request.key, namespaces),
        namespaces=namespaces,
        kind=optional_label("kind", request.kind),
        job=optional_label("job", request.job),
    )
    result = Pinned(dry_run=request.dry_run)
    seen: set[EntryId] = set()
    needs: dict[EntryId, int] = {}
    for records in batched(matches(backend, query), BATCH):
        seen.update(record.id for record in records)
        needs.update(
            (r.id, r.stored_bytes) for r in needed_by(backend, records, chain_of) if r.variants
        )
        if not request.dry_run:
            if request.pinned:
                # An eviction that has already chosen these spares what was used since.
                backend.index.note_uses(needs, time.time(), {})
            ids = [record.id for record in records]
            with write_lock(backend, ids) as lease:
                records = [record for record in backend.index.get(ids) if record.variants]
                set_pins(backend, records, request.pinned, by, lease)
        result.entries += len(records)
        result.changed += sum(record.pinned != request.pinned for record in records)
        result.stored_bytes += sum(record.stored_bytes for record in records)
    if not result.entries:
        raise NotFound("no stored entry matches")
    result.needs_count = len(needs.keys() - seen)
    result.needs_bytes = sum(size for entry, size in needs.items() if entry not in seen)
    return result


def set_pins(
    backend: Backend, records: Sequence[Record], pinned: bool, by: str, lease: Lease
) -> None:
    changing = [record for record in records if record.pinned != pinned]
    if not changing:
        return
    # Later than the states it replaces, even if another replica's clock is ahead.
    at = max([time.time(), *(record.pin.at + 0.001 for record in changing if record.pin)])
    state = PinState(at, pinned, by)
    write_record(backend, layout.PINS, at, PinChanges(state, [record.id for record in changing]))
    backend.index.put([Change(record, record.with_pin(state)) for record in changing], lease)
