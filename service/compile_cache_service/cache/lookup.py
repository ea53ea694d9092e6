"""Answers a lookup: the entries from the index, then as many of their blobs as fit."""

import heapq
import itertools
import logging
import time
from collections.abc import Generator, Iterator, Sequence

from msgspec import msgpack

from compile_cache.protocol.entries import Blob, Entry, Found, Lookup, Ref, Withdrawal
from compile_cache.protocol.frames import frame
from compile_cache.protocol.limits import MAX_MESSAGE_BYTES, MIB
from compile_cache_service.cache.blobs import forget_lost
from compile_cache_service.cache.catalog import BATCH, batched
from compile_cache_service.errors import Unavailable
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.blob_store import SMALL_BLOB_BYTES
from compile_cache_service.storage.layout import blob_name
from compile_cache_service.storage.records import BlobId, EntryId, Record

MAX_ATTACHED_BYTES = 64 * MIB
# Small blobs are fetched together, this many bytes at a time.
WINDOW_BYTES = 4 * MIB
# Room for the fields of `Found` itself, and for the length of each list as it grows.
_FRAME_OVERHEAD = 4096

log = logging.getLogger(__name__)


def find(backend: Backend, namespace: str, refs: Sequence[Ref]) -> Found:
    asked = list(dict.fromkeys(refs))
    entries = _read(backend, namespace, asked)
    room = _trim(entries, MAX_MESSAGE_BYTES - _FRAME_OVERHEAD)
    seen = set(asked)
    level = list(entries)
    while level:
        needs = (ref for entry in level for variant in entry.variants for ref in variant.needs)
        wanted = [ref for ref in dict.fromkeys(needs) if ref not in seen]
        seen.update(wanted)
        level = []
        for batch in batched(wanted, BATCH):
            for entry in _read(backend, namespace, batch):
                room -= len(msgpack.encode(entry))
                if room < 0:
                    return Found(entries + level)
                level.append(entry)
        entries += level
    return Found(entries)


def _read(backend: Backend, namespace: str, refs: list[Ref]) -> list[Entry]:
    records = backend.index.get([EntryId(ref.key, namespace, ref.kind) for ref in refs])
    now = time.time()
    return [_entry(ref, record, now) for ref, record in zip(refs, records, strict=True)]


def _entry(ref: Ref, record: Record, now: float) -> Entry:
    # A later eviction must not hide a purge from a machine that still holds what was purged.
    removal = record.revocation or next(iter(record.removals), None)
    withdrawal = Withdrawal(removal.cause, max(0.0, now - removal.at)) if removal else None
    variants = [] if record.quarantined else [variant.manifest for variant in record.variants]
    return Entry(ref, variants, withdrawal)


def _trim(entries: list[Entry], room: int) -> int:
    """Drops the oldest variants of entries that overflow a frame by themselves."""
    room -= len(msgpack.encode(entries))
    while room < 0:
        room += len(msgpack.encode(max(entries, key=lambda e: len(e.variants)).variants.pop()))
    return room


def choose_attachments(found: Found, lookup: Lookup) -> list[Blob]:
    """The newest variants with all that they need, then the second newest, and so on."""
    unvisited = {entry.ref: entry for entry in found.entries}
    arrival = itertools.count()
    queue: list[tuple[int, int, Blob, list[Ref]]] = []

    def visit(refs: list[Ref], staleness: int) -> None:
        for ref in refs:
            if entry := unvisited.pop(ref, None):
                for place, variant in enumerate(entry.variants):
                    rank = max(staleness, place)
                    heapq.heappush(queue, (rank, next(arrival), variant.blob, variant.needs))

    visit(lookup.refs, 0)
    skipped = set(lookup.have)
    room = MAX_ATTACHED_BYTES
    chosen = []
    while queue:
        staleness, _, blob, needs = heapq.heappop(queue)
        visit(needs, staleness)
        if blob.digest not in skipped and blob.size <= room:
            skipped.add(blob.digest)
            room -= blob.size
            chosen.append(blob)
    return chosen


def attach(backend: Backend, namespace: str, blobs: list[Blob]) -> Generator[bytes, None, None]:
    """Each blob's frame and bytes. If storage fails between two blobs, the body ends there."""
    for window in _windows(blobs):
        try:
            if window[0].size > SMALL_BLOB_BYTES:
                chunks = _open_large(backend, namespace, window[0])
            else:
                chunks = _read_small(backend, namespace, window)
        except Unavailable as error:
            log.warning("a lookup's answer lacks blobs: %s", error)
            return
        yield from chunks


def _windows(blobs: list[Blob]) -> Iterator[list[Blob]]:
    """Runs of small blobs, and each large one alone."""
    window: list[Blob] = []
    size = 0
    for blob in blobs:
        if window and (
            size >= WINDOW_BYTES or len(window) == BATCH or blob.size > SMALL_BLOB_BYTES
        ):
            yield window
            window, size = [], 0
        if blob.size > SMALL_BLOB_BYTES:
            yield [blob]
        else:
            window.append(blob)
            size += blob.size
    if window:
        yield window


def _read_small(backend: Backend, namespace: str, blobs: list[Blob]) -> Iterator[bytes]:
    ids = [BlobId(namespace, blob.digest) for blob in blobs]
    contents = backend.blobs.read_many([blob_name(blob_id) for blob_id in ids])
    pieces = []
    for blob, blob_id, content in zip(blobs, ids, contents, strict=True):
        if content is not None and len(content) == blob.size:
            pieces += [frame(blob), content]
        else:
            forget_lost(backend, blob_id)
    return iter([b"".join(pieces)])


def _open_large(backend: Backend, namespace: str, blob: Blob) -> Iterator[bytes]:
    blob_id = BlobId(namespace, blob.digest)
    found = backend.blobs.open(blob_name(blob_id))
    if found is None or found.size != blob.size:
        forget_lost(backend, blob_id)
        return iter([])
    return itertools.chain([frame(blob)], found.chunks)
