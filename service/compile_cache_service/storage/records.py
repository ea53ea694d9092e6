"""What the service stores. These are msgpack maps: a field may be added if it has a default."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from compile_cache.protocol.entries import Manifest, Source
from compile_cache.protocol.events import Event

REMOVALS_KEPT_PER_CAUSE = 4
_END_OF_TIME = 10**10

# Gives a namespace, then those that it reads through to.
ChainOf = Callable[[str], Sequence[str]]


class EntryId(NamedTuple):
    """Names an entry."""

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
    """Names a blob. Namespaces share none."""

    namespace: str
    digest: str

    def __str__(self) -> str:
        return "/".join(self)

    @classmethod
    def parse(cls, text: str) -> "BlobId":
        return cls(*text.split("/"))


class Origin(NamedTuple):
    """The token, job and torch version that made a variant, by which a purge can select it."""

    writer: str
    job: str
    torch_version: str

    @classmethod
    def of(cls, manifest: Manifest, writer: str) -> "Origin":
        return cls(writer, manifest.writer.job, manifest.writer.torch_version)


class Variant(Struct, frozen=True):
    """One stored result for a key. Dynamic shapes can give a key several."""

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
    def origin(self) -> Origin:
        return Origin.of(self.manifest, self.writer)

    @property
    def blob_id(self) -> BlobId:
        return BlobId(self.namespace, self.manifest.blob.digest)


class Removal(Struct, frozen=True):
    """A purge, quarantine or eviction of variants from an entry."""

    cause: Literal["purged", "quarantined", "evicted"]
    at: float
    reason: str = ""
    source: Source | None = None
    # The name of the token that asked for it.
    by: str = ""
    # An eviction keeps these, because a later purge must still reach the copies on machines.
    origins: tuple[Origin, ...] = ()


class Withdrawals(Struct, frozen=True):
    """The durable record of one removal from a batch of entries."""

    removal: Removal
    entries: list[EntryId]


class PinState(Struct, frozen=True, order=True):
    """A pin or an unpin. An entry's greatest state is its latest, and is the one that holds."""

    at: float
    pinned: bool
    by: str = ""


class PinChanges(Struct, frozen=True):
    """The durable record of pinning or unpinning a batch of entries."""

    state: PinState
    entries: list[EntryId]


class Facet(NamedTuple):
    """A field and a value by which entries are listed. The value has been through `fold_label`."""

    field: Literal["namespace", "kind", "function", "job", "writer", "pinned", "revoked"]
    value: str


PINNED = Facet("pinned", "")
# The fields that can be searched by a part of their value.
SEARCHABLE = ("function", "job")


class Record(Struct, frozen=True):
    """Everything that the index knows of an entry. Variants and removals are newest first."""

    id: EntryId
    variants: tuple[Variant, ...] = ()
    removals: tuple[Removal, ...] = ()
    pin: PinState | None = None

    @property
    def is_empty(self) -> bool:
        return not (self.variants or self.removals or self.pin)

    @property
    def pinned(self) -> bool:
        return self.pin is not None and self.pin.pinned

    @property
    def needs(self) -> list[EntryId]:
        refs = dict.fromkeys(ref for variant in self.variants for ref in variant.manifest.needs)
        return [EntryId(ref.key, self.id.namespace, ref.kind) for ref in refs]

    @property
    def compile_seconds(self) -> float:
        return sum(variant.manifest.compile_seconds for variant in self.variants)

    @property
    def facets(self) -> set[Facet]:
        if not self.variants:
            return set()
        facets = {Facet("namespace", self.id.namespace), Facet("kind", self.id.kind)}
        for variant in self.variants:
            facets.add(Facet("function", fold_label(variant.manifest.function)))
            facets.add(Facet("job", fold_label(variant.manifest.writer.job)))
            facets.add(Facet("writer", fold_label(variant.writer)))
        return {facet for facet in facets if facet.value} | ({PINNED} if self.pinned else set())

    @property
    def position(self) -> str:
        """Returns a stored entry's place in a listing, which sorts the newest first."""
        return f"{time_position(self.variants[0].stored_at)}/{self.id}"

    @property
    def listings(self) -> set[tuple[Facet, str]]:
        """Returns each facet with the entry's position in it. Quarantines sort before purges."""
        listings = {(facet, self.position) for facet in self.facets}
        if revocation := self.revocation:
            at = _END_OF_TIME if self.quarantined else revocation.at
            listings.add((Facet("revoked", self.id.namespace), f"{time_position(at)}/{self.id}"))
        return listings

    @property
    def revocation(self) -> Removal | None:
        """Returns the latest purge or quarantine. Only those revoke machines' copies."""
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
        """Returns when each function's oldest variant was stored."""
        return {variant.manifest.function: variant.stored_at for variant in self.variants}

    def with_variant(self, new: Variant) -> "Record":
        others = [v for v in self.variants if v.manifest.variant != new.manifest.variant]
        variants = sorted([new, *others], key=lambda variant: variant.stored_at, reverse=True)
        return structs.replace(self, variants=tuple(variants))

    def without(self, gone: list[Variant]) -> "Record":
        return structs.replace(self, variants=tuple(v for v in self.variants if v not in gone))

    def with_removal(self, new: Removal) -> "Record":
        """Adds a removal. The order does not matter, since a rebuild reads them in any order."""
        kept: list[Removal] = []
        for removal in sorted({new, *self.removals}, key=lambda r: (r.at, r.cause), reverse=True):
            if sum(other.cause == removal.cause for other in kept) < REMOVALS_KEPT_PER_CAUSE:
                kept.append(removal)
        return structs.replace(self, removals=tuple(kept))

    def with_pin(self, new: PinState) -> "Record":
        return structs.replace(self, pin=max(new, self.pin or new))


class Selector(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The filters of a purge, after they have been normalised. None matches anything."""

    key: str | None = None
    namespace: str | None = None
    kind: str | None = None
    job: str | None = None
    writer: str | None = None
    torch_version: str | None = None
    older_than_seconds: float | None = None


class PurgeRule(Struct, frozen=True):
    """A purge, remembered so that what it covered is not uploaded again."""

    selector: Selector
    at: float


class LoggedEvent(Struct, frozen=True):
    """An event that a job reported, with its sender and the time at which it arrived."""

    namespace: str
    source: Source
    # Without its `parts`, which are kept once for each key.
    event: Event
    received_at: float

    @property
    def time(self) -> float:
        # A client's clock may run ahead, but no event comes after its own report.
        return min(self.event.time, self.received_at)


def time_position(at: float) -> str:
    """Returns text that sorts the latest time first."""
    return f"{1000 * _END_OF_TIME - int(at * 1000):014d}"


def fold_label(label: str) -> str:
    """Returns the form in which jobs, functions, writers and torch versions are compared."""
    return label.strip().casefold()
