"""What the service stores. These are msgpack maps: a field may be added if it has a default."""

from typing import Literal, NamedTuple

from msgspec import Struct

from compile_cache.protocol.entries import Manifest, Source
from compile_cache.protocol.events import Event

REMOVALS_KEPT_PER_CAUSE = 4


class EntryId(NamedTuple):
    # The key leads, so that sorted ids can be searched by a key's prefix.
    key: str
    namespace: str
    kind: str

    def __str__(self) -> str:
        return "/".join(self)

    @classmethod
    def parse(cls, text: str) -> "EntryId":
        return cls(*text.split("/"))


class BlobId(NamedTuple):
    namespace: str
    digest: str

    def __str__(self) -> str:
        return "/".join(self)

    @classmethod
    def parse(cls, text: str) -> "BlobId":
        return cls(*text.split("/"))


class Variant(Struct, frozen=True):
    namespace: str
    # In the index its `parts` are left out; the blob store has them.
    manifest: Manifest
    stored_at: float
    # The name of the token that published it; empty on an open server.
    writer: str = ""

    @property
    def entry_id(self) -> EntryId:
        return EntryId(self.manifest.key, self.namespace, self.manifest.kind)

    @property
    def blob_id(self) -> BlobId:
        return BlobId(self.namespace, self.manifest.blob.digest)


class Removal(Struct, frozen=True):
    cause: Literal["purged", "quarantined", "evicted"]
    at: float
    reason: str = ""
    source: Source | None = None
    # The name of the token that asked for it.
    by: str = ""


class Withdrawals(Struct, frozen=True):
    """The durable record of one removal from a batch of entries."""

    removal: Removal
    entries: list[EntryId]


class Record(Struct, frozen=True):
    """All that the index knows of an entry. Both sequences are newest first."""

    id: EntryId
    variants: tuple[Variant, ...] = ()
    removals: tuple[Removal, ...] = ()

    @property
    def revocation(self) -> Removal | None:
        """The latest purge or quarantine: unlike an eviction, it condemns machines' copies."""
        return next((removal for removal in self.removals if removal.cause != "evicted"), None)

    @property
    def quarantined(self) -> bool:
        return self.revocation is not None and self.revocation.cause == "quarantined"

    @property
    def stored_bytes(self) -> int:
        return sum(variant.manifest.blob.size for variant in self.variants)

    @property
    def blob_ids(self) -> set[BlobId]:
        return {variant.blob_id for variant in self.variants}

    @property
    def functions(self) -> dict[str, float]:
        """When each function's oldest variant was stored."""
        return {variant.manifest.function: variant.stored_at for variant in self.variants}

    def with_variant(self, new: Variant) -> "Record":
        others = [v for v in self.variants if v.manifest.variant != new.manifest.variant]
        variants = sorted([new, *others], key=lambda variant: variant.stored_at, reverse=True)
        return Record(self.id, tuple(variants), self.removals)

    def without(self, gone: list[Variant]) -> "Record":
        return Record(self.id, tuple(v for v in self.variants if v not in gone), self.removals)

    def with_removal(self, new: Removal) -> "Record":
        """Gives the same result in any order, which is how a rebuild meets them."""
        kept: list[Removal] = []
        for removal in sorted({new, *self.removals}, key=lambda r: (r.at, r.cause), reverse=True):
            if sum(other.cause == removal.cause for other in kept) < REMOVALS_KEPT_PER_CAUSE:
                kept.append(removal)
        return Record(self.id, self.variants, tuple(kept))


class Selector(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The filters of a purge, in their clean spelling. None matches anything."""

    key: str | None = None
    namespace: str | None = None
    kind: str | None = None
    job: str | None = None
    torch_version: str | None = None
    older_than_seconds: float | None = None


class PurgeRule(Struct, frozen=True):
    """A purge, remembered so that what it covered is not uploaded again."""

    selector: Selector
    at: float


class LoggedEvent(Struct, frozen=True):
    namespace: str
    source: Source
    # Without its `parts`, which are kept once for each key.
    event: Event
    received_at: float

    @property
    def time(self) -> float:
        # A client's clock may run ahead, but no event comes after its own report.
        return min(self.event.time, self.received_at)


def fold_label(label: str) -> str:
    """The form in which jobs and torch versions are compared."""
    return label.strip().casefold()
