"""Writes an archive as a stream. Nothing goes in that does not match its digest."""

import hashlib
import logging
from collections.abc import Generator, Iterable, Iterator
from tempfile import SpooledTemporaryFile

import msgspec

from compile_cache.protocol.archive import MAGIC, Aborted, End, Item, Omitted
from compile_cache.protocol.frames import frame
from compile_cache.protocol.limits import MAX_TEXT_LENGTH, MIB
from compile_cache.protocol.names import digest_of
from compile_cache.store_format.layout import blob_name, manifest_name
from compile_cache.store_format.records import Variant
from compile_cache_service.batching import batched
from compile_cache_service.cache.admin.export_plan import Chosen, Plan
from compile_cache_service.errors import Unavailable
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.blob_store import CHUNK_BYTES, SMALL_BLOB_BYTES
from compile_cache_service.storage.failures import unavailable_on
from compile_cache_service.storage.index import LEASE_LOST

# Variants that are read from the store together.
WINDOW = 32
BLOB_MISSING = "its blob is missing"
BLOB_DAMAGED = "its blob is damaged"

log = logging.getLogger(__name__)


def archive(backend: Backend, plan: Plan) -> Generator[bytes, None, None]:
    checksum = hashlib.sha256()
    try:
        for piece in filter(None, _pieces(backend, plan)):
            checksum.update(piece)
            yield piece
    except Unavailable as error:
        log.warning("an export failed: %s", error)
        yield frame(Aborted(str(error)[:MAX_TEXT_LENGTH]))
    else:
        yield checksum.digest()


def _pieces(backend: Backend, plan: Plan) -> Iterator[bytes]:
    yield MAGIC + frame(plan.header)
    for window in batched(plan.contents, WINDOW):
        chosen = [each for each in window if isinstance(each, Chosen)]
        omitted = [each for each in window if isinstance(each, Omitted)]
        whole = []
        # The index has no key parts, so manifests come from the store.
        manifests = backend.store.read_many([manifest_name(each.variant) for each in chosen])
        for each, stored in zip(chosen, manifests, strict=True):
            if variant := _decoded(stored, each.variant):
                whole.append(Chosen(each.namespace, variant))
            else:
                omitted.append(_omitted(each, "its manifest is missing or damaged"))
        yield from _with_blobs(backend, whole)
        yield b"".join(map(frame, omitted))
    # An index that was lost meanwhile would have made needed entries look absent.
    if not backend.index.is_complete():
        raise Unavailable(LEASE_LOST)
    yield frame(End())


def _decoded(stored: bytes | None, indexed: Variant) -> Variant | None:
    try:
        variant = msgspec.msgpack.decode(stored or b"", type=Variant)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return variant if manifest_name(variant) == manifest_name(indexed) else None


def _with_blobs(backend: Backend, chosen: list[Chosen]) -> Iterator[bytes]:
    """Yields variants with their blobs. It bypasses the hot tier, which it would only flush."""
    small = [c.variant for c in chosen if c.variant.manifest.blob.size <= SMALL_BLOB_BYTES]
    names = [blob_name(variant.blob_id) for variant in small]
    contents = dict(zip(names, backend.store.read_many(names), strict=True))
    pieces: list[bytes] = []
    for each in chosen:
        if (name := blob_name(each.variant.blob_id)) in contents:
            pieces += _small(each, contents[name])
        else:
            yield b"".join(pieces)
            pieces = []
            yield from _large(backend, each)
    yield b"".join(pieces)


def _small(chosen: Chosen, content: bytes | None) -> Iterable[bytes]:
    if content is None:
        return [frame(_omitted(chosen, BLOB_MISSING))]
    if not _is_intact(chosen, digest_of(content), len(content)):
        return [frame(_omitted(chosen, BLOB_DAMAGED))]
    return [frame(_item(chosen)), content]


def _large(backend: Backend, chosen: Chosen) -> Iterator[bytes]:
    """Checks a large blob in a temporary file first, since sent bytes cannot be recalled."""
    if (found := backend.store.open(blob_name(chosen.variant.blob_id))) is None:
        yield frame(_omitted(chosen, BLOB_MISSING))
        return
    digest = hashlib.sha256()
    with (
        unavailable_on("the folder for uploads", OSError),
        SpooledTemporaryFile(MIB, dir=backend.scratch) as file,
    ):
        for chunk in found.chunks:
            digest.update(chunk)
            file.write(chunk)
        if not _is_intact(chosen, f"sha256-{digest.hexdigest()}", file.tell()):
            yield frame(_omitted(chosen, BLOB_DAMAGED))
            return
        file.seek(0)
        yield frame(_item(chosen))
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def _is_intact(chosen: Chosen, digest: str, size: int) -> bool:
    blob = chosen.variant.manifest.blob
    return (blob.digest, blob.size) == (digest, size)


def _item(chosen: Chosen) -> Item:
    namespace, variant = chosen
    return Item(namespace=namespace, manifest=variant.manifest, stored_at=variant.stored_at)


def _omitted(chosen: Chosen, reason: str) -> Omitted:
    manifest = chosen.variant.manifest
    return Omitted(
        namespace=chosen.namespace, ref=manifest.ref, variant=manifest.variant, reason=reason
    )
