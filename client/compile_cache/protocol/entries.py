"""Defines the messages that look entries up and publish them.

Every message is a msgpack map. Readers ignore fields that they do not know, so within version 1
a field may be added if it has a default.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from compile_cache.protocol.limits import MAX_BATCH, MAX_BLOB_BYTES, MAX_NEEDS
from compile_cache.protocol.names import Count, Digest, KeyId, Kind, Label, Seconds, Text, VariantId
from compile_cache.protocol.parts import Parts

CONTENT_TYPE = "application/msgpack"


class Ref(Struct, frozen=True):
    """Names an entry within a namespace."""

    kind: Kind
    key: KeyId


class Blob(Struct, frozen=True):
    """Names zstd-compressed bytes. The digest and size are those of the compressed form."""

    digest: Digest
    size: Annotated[int, Meta(ge=0, le=MAX_BLOB_BYTES)]


class Source(Struct, frozen=True):
    """Describes the process that wrote an entry or made a lookup, by its own account."""

    job: Label = ""
    rank: Count = 0
    host: Label = ""
    torch_version: Label = ""


class Signature(Struct, frozen=True):
    """Holds a writer's signature of a manifest. The service only stores it; readers check it."""

    algorithm: Label
    public_key: Annotated[bytes, Meta(max_length=4096)]
    # The signed statement has a digest of each field, so a field can be dropped or added alone.
    statement: Annotated[bytes, Meta(max_length=4096)]
    value: Annotated[bytes, Meta(max_length=8192)]


class Manifest(Struct, frozen=True, kw_only=True):
    """Describes one variant of an entry."""

    format: Literal[1] = 1
    kind: Kind
    key: KeyId
    variant: VariantId
    blob: Blob
    # A reader of this entry will ask for these next, so a lookup brings them along.
    needs: Annotated[list[Ref], Meta(max_length=MAX_NEEDS)] = []
    # The key was made of these parts. Lookups leave them out, as the key vouches for them.
    parts: Parts = {}
    # The compile turned out to depend on these, by name. Readers check each before a hit.
    dependencies: dict[str, Parts] = {}
    # These are for the layer that wrote the entry. The service does not read them.
    details: dict[str, list[str]] = {}
    function: Label = ""
    compile_seconds: Seconds = 0.0
    writer: Source = Source()
    signature: Signature | None = None

    @property
    def ref(self) -> Ref:
        return Ref(self.kind, self.key)


class Lookup(Struct):
    refs: Annotated[list[Ref], Meta(max_length=MAX_BATCH)]
    # The client holds these blobs already, so the answer need not attach them.
    have: list[Digest] = []


class Withdrawal(Struct, frozen=True):
    """Describes the latest removal of variants from an entry."""

    cause: Literal["purged", "quarantined", "evicted"]
    # This is an age and not a date, because the two machines' clocks may differ.
    age_seconds: Seconds


class Entry(Struct):
    ref: Ref
    variants: list[Manifest] = []  # newest first
    withdrawal: Withdrawal | None = None


class Found(Struct):
    """Opens a lookup's answer with every entry asked for, and all the entries that those need.

    A `Blob` frame and its raw bytes follow for each attached blob.
    """

    entries: list[Entry]


class Offer(Struct):
    manifest: Manifest
    # It was compiled this long ago. An offer that is older than a purge of its key is refused.
    age_seconds: Seconds = 0.0
    # The first writer of a variant wins, unless the stored one proved unusable.
    replace: bool = False


class Publish(Struct):
    offers: Annotated[list[Offer], Meta(max_length=MAX_BATCH)]


Verdict = Literal["stored", "exists", "needs_blob", "purged", "quarantined"]


class Published(Struct):
    verdicts: list[Verdict]  # one for each offer, in order


class Quarantine(Struct):
    """Stops a key from being served or written, until it is purged."""

    ref: Ref
    reason: Text
    source: Source = Source()


class Problem(Struct):
    """Is the body of every 4xx and 5xx answer."""

    error: str
