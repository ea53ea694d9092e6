"""Describes stored entries to operators: a page of them, or one in full."""

import re
import time
from collections.abc import Collection, Sequence

from msgspec import structs

from compile_cache.protocol.inventory import (
    MAX_PAGE_ENTRIES,
    EntryDetails,
    EntryPage,
    EntryRow,
    RemovalDetails,
    VariantDetails,
)
from compile_cache.protocol.parts import Parts
from compile_cache.store_format.layout import manifest_name
from compile_cache.store_format.records import Variant
from compile_cache_service.cache.catalog import scan
from compile_cache_service.cache.key_prefix import resolve_key
from compile_cache_service.cache.needs import needed_by
from compile_cache_service.cache.search import Query, walk
from compile_cache_service.errors import Ambiguous, Invalid, NotFound
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.index import Use
from compile_cache_service.storage.record_io import read_objects
from compile_cache_service.storage.records import ChainOf, Record

# A search that has taken this long answers with what it has, and where to go on.
SEARCH_SECONDS = 0.2
_CURSOR = re.compile(r"(\d{14}/)?[0-9a-f]{64}/[a-z0-9._-]+/[a-z0-9_]+")


def page(backend: Backend, query: Query, after: str, limit: int) -> EntryPage:
    if after and not _CURSOR.fullmatch(after):
        raise Invalid("'after' must be the value of 'next' in the previous page")
    deadline = time.monotonic() + SEARCH_SECONDS
    found: list[Record] = []
    last = after
    for batch in walk(backend, query, after, limit + 1):
        for cursor, record in batch:
            if record and len(found) == limit:
                return EntryPage(entries=rows(backend, found), next=last)
            found += [record] if record else []
            # A cursor names its entry, which must be one that the caller may see.
            last = cursor if _may_see(query, cursor) else last
        if time.monotonic() > deadline and last != after:
            return EntryPage(entries=rows(backend, found), next=last)
    return EntryPage(entries=rows(backend, found))


def _may_see(query: Query, cursor: str) -> bool:
    return query.namespaces is None or cursor.split("/")[-2] in query.namespaces


def rows(backend: Backend, records: Sequence[Record]) -> list[EntryRow]:
    uses = backend.index.uses([record.id for record in records])
    return [_row(record, use) for record, use in zip(records, uses, strict=True)]


def _row(record: Record, use: Use) -> EntryRow:
    key, namespace, kind = record.id
    row = EntryRow(namespace=namespace, kind=kind, key=key, pinned=record.pinned)
    if record.variants:
        newest = record.variants[0]
        row.function, row.job = newest.manifest.function, newest.manifest.writer.job
        row.writer, row.stored_at = newest.writer, newest.stored_at
        row.variants, row.stored_bytes = len(record.variants), record.stored_bytes
        row.compile_seconds, row.hits, row.used_at = record.compile_seconds, use.hits, use.at
    else:
        row.status = record.removals[0].cause if record.removals else "absent"
        row.function = next((it.function for it in record.removals if it.function), "")
    return row


def details(
    backend: Backend,
    text: str,
    namespaces: Collection[str] | None,
    kind: str | None,
    chain_of: ChainOf,
    readable: Collection[str] | None = None,
) -> EntryDetails:
    record = _one_entry(backend, resolve_key(backend, text, namespaces), namespaces, kind)
    needs = list(needed_by(backend, [record], chain_of))
    [row, *needs_rows] = rows(backend, [record, *needs[:MAX_PAGE_ENTRIES]])
    for need in needs_rows:
        if readable is not None and need.namespace not in readable:
            need.is_foreign, need.job, need.writer, need.hits, need.used_at = True, "", "", 0, None
    pin = record.pin if record.pinned else None
    return EntryDetails(
        **structs.asdict(row),
        parts=_parts(backend, record),
        variant_details=[_variant_details(variant) for variant in record.variants],
        removals=[
            RemovalDetails(cause=r.cause, at=r.at, reason=r.reason, by=r.by)
            for r in record.removals
        ],
        needs=needs_rows,
        needs_count=len(needs),
        needs_bytes=sum(need.stored_bytes for need in needs),
        pinned_at=pin.at if pin else None,
        pinned_by=pin.by if pin else "",
    )


def _one_entry(
    backend: Backend, key: str, namespaces: Collection[str] | None, kind: str | None
) -> Record:
    known = [
        record
        for records in scan(backend, key)
        for record in records
        if (namespaces is None or record.id.namespace in namespaces)
        and kind in (None, record.id.kind)
    ]
    candidates = [record for record in known if record.variants] or known
    if not candidates:
        raise NotFound(f"no entry has the key {key}")
    if len(candidates) > 1:
        places = ", ".join(f"{r.id.kind} in {r.id.namespace}" for r in candidates[:5])
        raise Ambiguous(f"several entries have that key ({places}); give a namespace or a kind")
    return candidates[0]


def _parts(backend: Backend, record: Record) -> Parts:
    """Reads the key's parts from a stored manifest, because the index leaves them out."""
    for objects in read_objects(backend, map(manifest_name, record.variants[:1]), Variant):
        for [variant, *_] in objects.values():
            return variant.manifest.parts
    return {}


def _variant_details(variant: Variant) -> VariantDetails:
    manifest = variant.manifest
    return VariantDetails(
        variant=manifest.variant,
        digest=manifest.blob.digest,
        stored_bytes=manifest.blob.size,
        stored_at=variant.stored_at,
        compile_seconds=manifest.compile_seconds,
        function=manifest.function,
        writer=variant.writer,
        source=manifest.writer,
        needs=len(manifest.needs),
        dependencies=manifest.dependencies,
    )
