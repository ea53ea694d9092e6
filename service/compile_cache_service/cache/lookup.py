"""Answers a lookup: the entries from the index, then as many of their blobs as fit."""

import heapq
import itertools
import logging
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple

from msgspec import msgpack

from compile_cache.protocol.entries import Blob, Entry, Found, Ref, Withdrawal
from compile_cache.protocol.frames import frame
from compile_cache.protocol.limits import MAX_MESSAGE_BYTES, MIB
from compile_cache.store_format.layout import blob_name
from compile_cache.store_format.records import BlobId, EntryId
from compile_cache_service.batching import batched
from compile_cache_service.cache.blobs import forget_lost
from compile_cache_service.cache.catalog import BATCH
from compile_cache_service.cache.namespace_chain import most_severe_removal
from compile_cache_service.errors import Unavailable
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.blob_store import SMALL_BLOB_BYTES
from compile_cache_service.storage.records import Record

MAX_ATTACHED_BYTES = 64 * MIB
# Small blobs are fetched together, this many bytes at a time.
WINDOW_BYTES = 4 * MIB
# And no more than this many, so that a job sees progress while S3 is read.
WINDOW_BLOBS = 64
# Room for the fields of `Found` itself, and for the length of each list as it grows.
_FRAME_OVERHEAD = 4096

log = logging.getLogger(__name__)


class Attachment(NamedTuple):
    """A blob that is sent along with a lookup's answer."""

    blob: Blob
    # Where it is stored, which for an entry that was read through is the trusted namespace.
    id: BlobId


class IndexLookup:
    """Reads the entries of one lookup from the index, with everything that they need.

    `chain` is the job's namespace, followed by those that it reads through to.
    """

    def __init__(self, read: Callable[[list[EntryId]], list[Record]], chain: Sequence[str]) -> None:
        self._read_records = read
        self._chain = chain
        self._now = time.time()
        self._homes: dict[Blob, str] = {}
        self.used: list[EntryId] = []

    def find(self, refs: Sequence[Ref]) -> Found:
        asked = list(dict.fromkeys(refs))
        entries = self._read(asked)
        room = _trim(entries, MAX_MESSAGE_BYTES - _FRAME_OVERHEAD)
        seen = set(asked)
        level = entries
        while needs := [ref for e in level for variant in e.variants for ref in variant.needs]:
            wanted = [ref for ref in dict.fromkeys(needs) if ref not in seen]
            seen.update(wanted)
            level = []
            for batch in batched(wanted, BATCH):
                for entry in self._read(batch):
                    room -= len(msgpack.encode(entry))
                    if room < 0:
                        return Found(entries + level)
                    level.append(entry)
            entries += level
        return Found(entries)

    def attachments(
        self, found: Found, refs: Sequence[Ref], have: Sequence[str], max_blob_bytes: int
    ) -> list[Attachment]:
        return [
            Attachment(blob, BlobId(self._homes[blob], blob.digest))
            for blob in _choose_blobs(found, refs, have, max_blob_bytes)
        ]

    def _read(self, refs: list[Ref]) -> list[Entry]:
        records = self._read_records(entry_ids(self._chain, refs))
        depth = len(self._chain)
        return [
            self._merge(ref, records[n * depth : (n + 1) * depth]) for n, ref in enumerate(refs)
        ]

    def _merge(self, ref: Ref, records: list[Record]) -> Entry:
        entry = Entry(ref, [])
        if removal := most_severe_removal(records):
            entry.withdrawal = Withdrawal(removal.cause, max(0.0, self._now - removal.at))
            if removal.cause == "quarantined":
                return entry
        for record in records:
            if record.variants:
                self.used.append(record.id)
            for variant in record.variants:
                entry.variants.append(variant.manifest)
                # The nearer copy wins, so that a new compile hides a damaged trusted one.
                self._homes.setdefault(variant.manifest.blob, variant.namespace)
        return entry


def entry_ids(chain: Sequence[str], refs: Sequence[Ref]) -> list[EntryId]:
    return [EntryId(ref.key, namespace, ref.kind) for ref in refs for namespace in chain]


def locate_blob(backend: Backend, chain: Sequence[str], digest: str) -> BlobId:
    """Finds a blob's namespace. A trusted one counts only if one of its entries names the blob."""
    places = [BlobId(namespace, digest) for namespace in chain]
    if backend.is_fallback and chain[1:]:  # which does not know what names a blob
        return next(
            (it for it in places if backend.store.size(blob_name(it)) is not None), places[0]
        )
    named = zip(places, backend.index.referrers(places), strict=True) if chain[1:] else ()
    return next((blob for blob, entries in named if entries), places[0])


def _trim(entries: list[Entry], room: int) -> int:
    """Drops the oldest variants of entries that overflow a frame by themselves."""
    room -= len(msgpack.encode(entries))
    while room < 0:
        room += len(msgpack.encode(max(entries, key=lambda e: len(e.variants)).variants.pop()))
    return room


def _choose_blobs(
    found: Found, asked: Sequence[Ref], have: Sequence[str], max_blob_bytes: int
) -> list[Blob]:
    """Picks the blobs of the newest variants and their needs, then older ones, while they fit."""
    unvisited = {entry.ref: entry for entry in found.entries}
    arrival = itertools.count()
    queue: list[tuple[int, int, Blob, list[Ref]]] = []

    def visit(refs: Sequence[Ref], staleness: int) -> None:
        for ref in refs:
            if entry := unvisited.pop(ref, None):
                for place, variant in enumerate(entry.variants):
                    rank = max(staleness, place)
                    heapq.heappush(queue, (rank, next(arrival), variant.blob, variant.needs))

    visit(asked, 0)
    skipped = set(have)
    room = MAX_ATTACHED_BYTES
    chosen = []
    while queue:
        staleness, _, blob, needs = heapq.heappop(queue)
        visit(needs, staleness)
        if blob.digest not in skipped and blob.size <= min(room, max_blob_bytes):
            skipped.add(blob.digest)
            room -= blob.size
            chosen.append(blob)
    return chosen


def attach(backend: Backend, attachments: list[Attachment]) -> Generator[bytes, None, None]:
    """Yields each blob's frame and bytes. If storage fails between two, the body ends there."""
    for window in _windows(attachments):
        try:
            if window[0].blob.size > SMALL_BLOB_BYTES:
                chunks = _open_large(backend, window[0])
            else:
                chunks = _read_small(backend, window)
        except Unavailable as error:
            log.warning("a lookup was answered without some of its blobs: %s", error)
            return
        yield from chunks


def _windows(attachments: list[Attachment]) -> Iterator[list[Attachment]]:
    """Groups neighbouring small blobs, and yields each large one alone."""
    window: list[Attachment] = []
    size = 0
    for attachment in attachments:
        is_large = attachment.blob.size > SMALL_BLOB_BYTES
        if window and (size >= WINDOW_BYTES or len(window) == WINDOW_BLOBS or is_large):
            yield window
            window, size = [], 0
        if is_large:
            yield [attachment]
        else:
            window.append(attachment)
            size += attachment.blob.size
    if window:
        yield window


def _read_small(backend: Backend, attachments: list[Attachment]) -> Iterator[bytes]:
    contents = backend.blobs.read_many([blob_name(each.id) for each in attachments])
    pieces = []
    for (blob, blob_id), content in zip(attachments, contents, strict=True):
        if content is not None and len(content) == blob.size:
            pieces += [frame(blob), content]
        else:
            forget_lost(backend, blob_id)
    return iter([b"".join(pieces)])


def _open_large(backend: Backend, attachment: Attachment) -> Iterator[bytes]:
    blob, blob_id = attachment
    found = backend.blobs.open(blob_name(blob_id))
    if found is None or found.size != blob.size:
        forget_lost(backend, blob_id)
        return iter([])
    return itertools.chain([frame(blob)], found.chunks)
