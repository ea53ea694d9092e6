"""Answers many lookups with the round trips of one. Each batch reads the index afresh."""

from collections.abc import Iterator, Sequence

from msgspec import Struct, structs

from compile_cache.protocol.entries import Ref
from compile_cache.protocol.frames import frame
from compile_cache.protocol.limits import MAX_MESSAGE_BYTES, MIB
from compile_cache.store_format.layout import blob_name
from compile_cache.store_format.records import BlobId, EntryId
from compile_cache_service.cache.lookup import Attachment, IndexLookup, entry_ids
from compile_cache_service.errors import Rebuilding, Unavailable
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.blob_store import SMALL_BLOB_BYTES
from compile_cache_service.storage.records import Record

# An answer holds this much of its blobs in memory, and streams the rest.
INLINE_BYTES = MIB
# Redis does nothing else while it reads this much.
_SLICE_BYTES = MIB


class LookupRequest(Struct, frozen=True, cache_hash=True, gc=False):
    """A lookup in a hashable form, so that the equal lookups of a job's ranks are answered once."""

    chain: tuple[str, ...]
    refs: tuple[Ref, ...]
    have: tuple[str, ...]


class LookupResponse(Struct, gc=False):
    """The bytes that can be sent at once, and the blobs that must be streamed after them."""

    # The first frame, and the blobs that were at hand.
    start: bytes
    rest: list[Attachment]
    # More was read for it than an answer can hold.
    is_heavy: bool = False


def look_up_batch(
    backend: Backend,
    requests: Sequence[LookupRequest],
    max_blob_bytes: int,
) -> list[LookupResponse]:
    """Answers each request. It never waits for a blob in S3, which would hold up the batch."""
    records = _Records(backend)
    records.fetch([entry for q in requests for entry in entry_ids(q.chain, q.refs)], whole=False)
    heads, used = [], []
    for request in requests:
        records.make_room()
        search = IndexLookup(records.get, request.chain)
        found = search.find(request.refs)
        attachments = search.attachments(found, request.refs, request.have, max_blob_bytes)
        heads.append(LookupResponse(frame(found), attachments, records.is_over))
        used += search.used
    backend.recency.touch(used)
    contents = _read_cached(backend, [blob for head in heads for blob in _inline(head.rest)])
    return [_extend(head, contents) for head in heads]


class _Records:
    """Reads each record from the index only once in a batch, and holds a bounded size of them."""

    def __init__(self, backend: Backend) -> None:
        self._index = backend.index
        self._known: dict[EntryId, Record] = {}
        self._size = 0

    @property
    def is_over(self) -> bool:
        return self._size > MAX_MESSAGE_BYTES

    def make_room(self) -> None:
        if self._size > 2 * _SLICE_BYTES:
            self._known, self._size = {}, 0

    def fetch(self, ids: list[EntryId], *, whole: bool = True) -> None:
        """Past what one answer can hold, it keeps only each record's removals."""
        ids = list(dict.fromkeys(ids))
        while True:
            if (looked := self._index.look_up(ids, _SLICE_BYTES)) is None:
                raise Rebuilding
            for record in looked.records:
                record = record.after(looked.purges) if looked.purges else record
                self._known[record.id] = (
                    structs.replace(record, variants=()) if self.is_over else record
                )
            self._size += looked.size
            if not (whole and (ids := ids[len(looked.records) :])):
                return

    def get(self, ids: list[EntryId]) -> list[Record]:
        if unknown := [entry for entry in ids if entry not in self._known]:
            self.fetch(unknown)
        return [self._known[entry] for entry in ids]


def _inline(attachments: list[Attachment]) -> Iterator[BlobId]:
    room = INLINE_BYTES
    for blob, blob_id in attachments:
        room -= blob.size
        if room < 0 or blob.size > SMALL_BLOB_BYTES:
            return
        yield blob_id


def _read_cached(backend: Backend, blobs: list[BlobId]) -> dict[BlobId, bytes | None]:
    blobs = list(dict.fromkeys(blobs))
    try:
        contents = backend.recent_blobs.read(list(map(blob_name, blobs)), backend.blobs.read_cached)
    except Unavailable:
        return {}  # Streaming them meets the fault again, and deals with it.
    return dict(zip(blobs, contents, strict=True))


def _extend(head: LookupResponse, contents: dict[BlobId, bytes | None]) -> LookupResponse:
    pieces, taken = [head.start], 0
    for blob, blob_id in head.rest:
        content = contents.get(blob_id)
        if content is None or len(content) != blob.size:
            break
        pieces += frame(blob), content
        taken += 1
    return LookupResponse(b"".join(pieces), head.rest[taken:], head.is_heavy)
