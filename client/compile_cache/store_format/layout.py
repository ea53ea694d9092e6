"""The names of objects in the blob store; see "Store format 1" in docs/protocol.md."""

import uuid

from compile_cache.store_format.records import BlobId, EntryId, Variant

FORMAT = 1
FORMAT_MARKER = "format.json"

BLOBS = "v1/blobs/"
MANIFESTS = "v1/manifests/"
WITHDRAWALS = "v1/records/withdrawals/"
PURGES = "v1/records/purges/"
# A purge has a record here until it has run to its end.
PURGING = "v1/records/purging/"
PINS = "v1/records/pins/"
# Jobs that write without a server leave word for one here; see inbox.py.
NOTICES = "v1/inbox/notices/"
REPORTS = "v1/inbox/reports/"
# A server rewrites this every so often, with the time.
SERVED = "v1/served"
LEASES = "v1/leases/"
PROBES = "v1/probes/"
# In a folder, such a job writes each file here, and then renames it.
PARTIAL = "v1/partial/"
# A folder keeps its objects in this one, beside what a server would add.
IN_A_FOLDER = "objects"


def blob_name(blob: BlobId) -> str:
    shard = blob.digest.partition("-")[2][:2]
    return f"{BLOBS}{blob.namespace}/{shard}/{blob.digest}"


def blob_named(name: str) -> BlobId | None:
    """Parses a blob's name. Returns None for an object that the service did not write."""
    segments = name.removeprefix(BLOBS).split("/")
    blob = BlobId(segments[0], segments[-1])
    return blob if blob_name(blob) == name else None


def manifest_prefix(entry: EntryId) -> str:
    return f"{MANIFESTS}{entry.namespace}/{entry.kind}/{entry.key[:2]}/{entry.key}."


def manifest_name(variant: Variant) -> str:
    return manifest_prefix(variant.entry_id) + variant.manifest.variant


def entry_named(name: str) -> EntryId | None:
    """Parses a manifest's name. Returns None for an object that the service did not write."""
    match name.removeprefix(MANIFESTS).split("/"):
        case [namespace, kind, _, last] if name.startswith(MANIFESTS):
            return EntryId(last.partition(".")[0], namespace, kind)
    return None


def new_record_name(family: str, at: float) -> str:
    """Returns an unused name. Records are never rewritten, so no write need be conditional."""
    return f"{record_position(family, at)}-{uuid.uuid4().hex}"


def record_position(family: str, at: float) -> str:
    """Returns text that sorts before the names of records from that time on."""
    return f"{family}{int(at * 1000):015d}"


def time_of_record(name: str) -> float:
    digits = name.rpartition("/")[2].partition("-")[0]
    return int(digits) / 1000 if digits.isdecimal() else 0.0
