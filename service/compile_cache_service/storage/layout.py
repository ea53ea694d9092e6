"""The names of objects in the blob store; see "Store format 1" in docs/protocol.md."""

import uuid

from compile_cache_service.storage.records import BlobId, EntryId, Variant

FORMAT = 1
FORMAT_MARKER = "format.json"

BLOBS = "v1/blobs/"
MANIFESTS = "v1/manifests/"
WITHDRAWALS = "v1/records/withdrawals/"
PURGES = "v1/records/purges/"
PINS = "v1/records/pins/"


def blob_name(blob: BlobId) -> str:
    shard = blob.digest.partition("-")[2][:2]
    return f"{BLOBS}{blob.namespace}/{shard}/{blob.digest}"


def blob_named(name: str) -> BlobId | None:
    """Parses a blob's name. Returns None for an object that the service did not write."""
    segments = name.removeprefix(BLOBS).split("/")
    blob = BlobId(segments[0], segments[-1])
    return blob if blob_name(blob) == name else None


def manifest_name(variant: Variant) -> str:
    key, namespace, kind = variant.entry_id
    return f"{MANIFESTS}{namespace}/{kind}/{key[:2]}/{key}.{variant.manifest.variant}"


def entry_named(name: str) -> EntryId | None:
    """Parses a manifest's name. Returns None for an object that the service did not write."""
    match name.removeprefix(MANIFESTS).split("/"):
        case [namespace, kind, _, last]:
            return EntryId(last.partition(".")[0], namespace, kind)
    return None


def new_record_name(family: str, at: float) -> str:
    """Returns an unused name. Records are never rewritten, so no write need be conditional."""
    return f"{family}{int(at * 1000):015d}-{uuid.uuid4().hex}"
