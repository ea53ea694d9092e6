"""Keeps pages of the index's variants in the store, so that a rebuild need not read each manifest.

The manifests stay the truth. A rebuild lists them, and takes a variant from a page only if its
manifest is older than the page. So a page that is stale, damaged or gone only costs requests.
"""

import io
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec
import zstandard

from compile_cache.store_format import layout
from compile_cache.store_format.records import Variant
from compile_cache_service.cache.catalog import BATCH, scan
from compile_cache_service.cache.recent import listed_since
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.blob_store import Dated
from compile_cache_service.storage.index import Lease
from compile_cache_service.storage.objects import decoded_objects
from compile_cache_service.storage.records import Facet

# A page is named after its first manifest.
FOLDER = "v1/summaries/"
# They are written again once this share of the entries, and this many, are newer.
_NEW_SHARE, _NEW_AT_LEAST = 0.04, 300
_PAGE_BYTES, _HELD_BYTES = 4 << 20, 16 << 20
_NOTE = "summarised"


def are_due(backend: Backend) -> bool:
    usage = [(key, count) for key, count in backend.index.usage().items() if key.name == "entries"]
    total = int(sum(count for _, count in usage))
    if not backend.dated or total < _NEW_AT_LEAST:
        return False
    if not (since := backend.index.noted(_NOTE)):
        return True
    kinds = [Facet("kind", kind) for kind in {key.kind for key, _ in usage}]
    limit = max(_NEW_AT_LEAST, int(total * _NEW_SHARE))
    return listed_since(backend.index, kinds, float(since), limit) is None


def write(backend: Backend, lease: Lease) -> None:
    began, outdated = time.time(), set(backend.store.names(FOLDER))
    # The index is in order of keys, and so is each namespace's and kind's part of the store.
    pages: dict[tuple[str, str], list[Variant]] = defaultdict(list)
    sizes: dict[tuple[str, str], int] = defaultdict(int)

    def flush(part: tuple[str, str]) -> None:
        variants, _ = pages.pop(part), sizes.pop(part)
        name = FOLDER + min(map(layout.manifest_name, variants)).removeprefix(layout.MANIFESTS)
        packer = zstandard.ZstdCompressor(write_checksum=True)
        backend.store.put(name, io.BytesIO(packer.compress(msgspec.msgpack.encode(variants))))
        backend.index.renew(lease)
        outdated.discard(name)

    for records in scan(backend):
        backend.index.renew(lease)
        for record in (record for record in records if record.variants):
            pages[part := record.id[1:]] += record.variants
            sizes[part] += record.size
            if len(pages[part]) >= BATCH or sizes[part] >= _PAGE_BYTES:
                flush(part)
        while sum(sizes.values()) > _HELD_BYTES:
            flush(max(sizes, key=sizes.__getitem__))
    for part in list(pages):
        flush(part)
    backend.store.delete(sorted(outdated))
    backend.index.note(_NOTE, repr(began), lease)


class Reader:
    """Holds one page at a time, for manifests that come in order."""

    def __init__(self, backend: Backend) -> None:
        self._store = backend.store
        self._pages = sorted(backend.dated(FOLDER, "")) if backend.dated else []
        self._starts = [layout.MANIFESTS + page.name.removeprefix(FOLDER) for page in self._pages]
        self._place = -1
        self._held: dict[str, Variant] = {}

    def variants(self, manifests: Sequence[Dated]) -> Iterator[Variant]:
        unknown = []
        for manifest in manifests:
            if variant := self._summarised(manifest):
                yield variant
            else:
                unknown.append(manifest.name)
        for batch in decoded_objects(self._store, unknown, Variant):
            yield from filter(None, batch.values())

    def _summarised(self, manifest: Dated) -> Variant | None:
        place = bisect_right(self._starts, manifest.name) - 1
        if place < 0 or manifest.written_at >= self._pages[place].written_at:
            return None
        if place != self._place:
            [packed] = self._store.read_many([self._pages[place].name])
            try:
                page = msgspec.msgpack.decode(
                    zstandard.decompress(packed or b""), type=list[Variant]
                )
            except (zstandard.ZstdError, msgspec.DecodeError, UnicodeDecodeError):
                page = []
            self._place, self._held = place, {layout.manifest_name(it): it for it in page}
        return self._held.get(manifest.name)
