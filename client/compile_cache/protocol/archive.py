"""Defines the file that `GET /v1/export` answers with; see docs/protocol.md.

MAGIC  frame(Header)  { frame(Item) blob | frame(Omitted) }  frame(End)  SHA-256 of all that
"""

from msgspec import Struct

from compile_cache.protocol.entries import Manifest, Ref
from compile_cache.protocol.names import Count, Label, Namespace, Seconds, Text, VariantId

FORMAT = 1
MAGIC = b"compile-cache archive\n"


class Versioned(Struct):
    """Holds the field that the first frame has in every format."""

    format: int


class Header(Versioned, kw_only=True):
    created_at: Seconds
    # The export was filtered by these two.
    job: Label | None = None
    namespace: Namespace | None = None
    # This is False if the job's events are not all kept, which alone tell what it only read.
    covers_reads: bool = True
    # This is only for a progress bar, since the cache may change while it is exported.
    expected_bytes: Count = 0


class Item(Struct, tag="item", kw_only=True):
    """Describes one variant. Its blob's bytes follow."""

    namespace: Namespace
    manifest: Manifest
    stored_at: Seconds


class Omitted(Struct, tag="omitted", kw_only=True):
    """Names something that was asked for and could not be exported."""

    namespace: Namespace
    ref: Ref
    variant: VariantId | None = None
    reason: Text


class End(Struct, tag="end"):
    pass


class Aborted(Struct, tag="aborted"):
    """Ends an export that the server could not finish, when it is too late for a status."""

    error: Text


Record = Item | Omitted | End | Aborted
