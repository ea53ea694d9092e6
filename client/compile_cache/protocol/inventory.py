"""Defines the JSON messages that list, show, pin and collect entries; see docs/protocol.md.

Times are seconds since the epoch. A `writer` is the name of the token that published, which the
server vouches for; a `source` is what the process said of itself.
"""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from compile_cache.protocol.entries import Source
from compile_cache.protocol.names import Label
from compile_cache.protocol.parts import Parts

DEFAULT_PAGE_ENTRIES = 50
MAX_PAGE_ENTRIES = 1000
SORTS = ("stored", "name", "variants", "size", "compile", "hits", "used")
# This release's client stores these kinds. A server accepts others; the list only catches typos.
KINDS = (
    "frame",
    "aot",
    "fx",
    "lazy",
    "aoti",
    "cpp",
    "triton",
    "triton_helper",
    "autotune",
    "isa",
    "toolchain",
    "profile",
    "model_info",
)


class EntryRow(Struct, kw_only=True):
    namespace: str
    kind: str
    key: str
    # These four describe the newest variant.
    function: str = ""
    job: str = ""
    writer: str = ""
    stored_at: float | None = None
    variants: int = 0
    stored_bytes: int = 0
    compile_seconds: float = 0.0
    # This counts the hits that the server served, as jobs reported them.
    hits: int = 0
    # A time-to-live counts from this, the latest lookup or publish.
    used_at: float | None = None
    pinned: bool = False
    status: Literal["stored", "purged", "quarantined", "evicted", "absent"] = "stored"
    # It was read through to, in a namespace that the caller may not read. Its origin is left out.
    is_foreign: bool = False


class EntryPage(Struct, kw_only=True):
    """Answers `GET /v1/entries` with stored entries, newest first, or in order under a `key`.

    The query takes `key` (its start), `function` (any part), `job`, `kind`, `namespace`, `writer`,
    `pinned` (true or false), `search` (a part of a function or job, or the start of a key),
    `job_contains`, `limit` and `after`. Letter case does not matter.

    With `sort`, which is one of SORTS with a minus for descending, it pages by `offset` instead.
    """

    entries: list[EntryRow] = []
    # This is the next page's `after`, or None on the last. A page is short, or even empty, when the
    # search ran out of time before it ran out of entries.
    next: str | None = None
    # With `sort`, this is how many match, unless they are too many to count.
    total: int | None = None


class VariantDetails(Struct, kw_only=True):
    variant: str
    digest: str
    stored_bytes: int
    stored_at: float
    compile_seconds: float
    function: str
    writer: str
    source: Source
    needs: int  # how many entries it needs
    dependencies: dict[str, Parts] = {}


class RemovalDetails(Struct, kw_only=True):
    cause: Literal["purged", "quarantined", "evicted"]
    at: float
    reason: str = ""
    by: str = ""


class EntryDetails(EntryRow, kw_only=True):
    """Answers `GET /v1/entries/{key}?namespace=&kind=`, where `key` may be a key's start.

    It is a 409 if several entries match, and a 404 if none does.
    """

    parts: Parts = {}
    # Both lists are newest first.
    variant_details: list[VariantDetails] = []
    removals: list[RemovalDetails] = []
    # It needs these, directly or not, as a graph does its kernels. MAX_PAGE_ENTRIES caps the list.
    needs: list[EntryRow] = []
    needs_count: int = 0
    needs_bytes: int = 0
    pinned_at: float | None = None
    pinned_by: str = ""


# Unknown fields are refused, because ignoring a filter would widen the request.
class Pin(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """`POST /v1/pins` pins or unpins the entries that match every filter, of which one is needed.

    A pin keeps an entry, and all that it needs, from eviction. It does not stop a purge.
    """

    key: Label | None = None
    namespace: Label | None = None
    kind: Label | None = None
    job: Label | None = None
    pinned: bool = True
    dry_run: bool = False


class Pinned(Struct, kw_only=True):
    dry_run: bool = False
    # These count the entries that match, and those of them that were not yet as asked.
    entries: int = 0
    changed: int = 0
    stored_bytes: int = 0
    # These count the other entries that they need.
    needs_count: int = 0
    needs_bytes: int = 0


Chore = Literal["evict", "reconcile", "sweep", "compact"]
CHORES: tuple[Chore, ...] = get_args(Chore)


class Collect(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """`POST /v1/gc` does now what the server does by itself from time to time."""

    namespace: Label | None = None
    # A client that shows progress asks for one at a time.
    chores: Annotated[tuple[Chore, ...], Meta(max_length=len(CHORES))] = CHORES
    dry_run: bool = False


class Collected(Struct, kw_only=True):
    dry_run: bool = False
    # These entries were past their time-to-live.
    expired_entries: int = 0
    expired_bytes: int = 0
    evicted_entries: int = 0  # removed to get under a size limit
    evicted_bytes: int = 0
    excess_bytes: int = 0  # what pins keep above the limits
    # Manifests that the index lacked are recovered, or deleted if purged or without a blob.
    recovered_manifests: int = 0
    deleted_manifests: int = 0
    deleted_blobs: int = 0  # blobs that nothing names
    # This many objects held records of removals and pins, and were folded into fewer.
    compacted_records: int = 0
