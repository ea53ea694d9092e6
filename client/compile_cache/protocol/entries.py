"""Messages that look entries up and publish them.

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
    """The process that wrote an entry or made a lookup, as it describes itself."""

    job: Label = ""
    rank: Count = 0
    host: Label = ""
    torch_version: Label = ""


class Signature(Struct, frozen=True):
    """A writer's word for a manifest. The service stores it as it is; readers check it."""

    algorithm: Label
    public_key: Annotated[bytes, Meta(max_length=4096)]
    # What was signed: a digest of each field, so that a field can be dropped or added alone.
    statement: Annotated[bytes, Meta(max_length=4096)]
    value: Annotated[bytes, Meta(max_length=8192)]


class Manifest(Struct, frozen=True, kw_only=True):
    """One variant of an entry."""

    format: Literal[1] = 1
    kind: Kind
    key: KeyId
    variant: VariantId
    blob: Blob
    # Entries that a reader of this one will ask for next; a lookup brings them along.
    needs: Annotated[list[Ref], Meta(max_length=MAX_NEEDS)] = []
    # What the key was made of. Lookups leave it out: the key already vouches for it.
    parts: Parts = {}
    # What the compile turned out to depend on, by name. Readers check each before a hit.
    dependencies: dict[str, Parts] = {}
    # For the layer that wrote the entry; the service does not read it.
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
    # Blobs that the client holds already, which the answer need not attach.
    have: list[Digest] = []


class Withdrawal(Struct, frozen=True):
    """The latest removal of variants from an entry."""

    cause: Literal["purged", "quarantined", "evicted"]
    # An age and not a date, because the two machines' clocks may differ.
    age_seconds: Seconds


class Entry(Struct):
    ref: Ref
    # Newest first.
    variants: list[Manifest] = []
    withdrawal: Withdrawal | None = None


class Found(Struct):
    """The first frame of a lookup's answer: every entry asked for, and all that those need.

    A `Blob` frame and its raw bytes follow for each attached blob.
    """

    entries: list[Entry]


class Offer(Struct):
    manifest: Manifest
    # How long ago it was compiled. One that is older than a purge of its key is refused.
    age_seconds: Seconds = 0.0
    # The first writer of a variant wins, unless the stored one proved unusable.
    replace: bool = False


class Publish(Struct):
    offers: Annotated[list[Offer], Meta(max_length=MAX_BATCH)]


Verdict = Literal["stored", "exists", "needs_blob", "purged", "quarantined"]


class Published(Struct):
    # One for each offer, in order.
    verdicts: list[Verdict]


class Quarantine(Struct):
    """Stops a key from being served or written, until it is purged."""

    ref: Ref
    reason: Text
    source: Source = Source()


class Problem(Struct):
    """The body of every 4xx and 5xx answer."""

    error: str
