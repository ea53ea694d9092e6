"""What the service keeps beside `compile_cache.store_format`.

These are msgpack maps: a field may be added if it has a default.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct, msgpack, structs

from compile_cache.protocol.entries import Source
from compile_cache.protocol.events import Event
from compile_cache.store_format import layout
from compile_cache.store_format.purge_rules import covers
from compile_cache.store_format.records import (
    BlobId,
    EntryId,
    PurgeRule,
    Removal,
    Variant,
    Withdrawals,
    fold_label,
)

REMOVALS_KEPT_PER_CAUSE = 4
_END_OF_TIME = 10**10

# Gives a namespace, then those that it reads through to.
ChainOf = Callable[[str], Sequence[str]]


class PinState(Struct, frozen=True, order=True):
    """A pin or an unpin. An entry's greatest state is its latest, and is the one that holds."""

    at: float
    pinned: bool
    by: str = ""


class PinChanges(Struct, frozen=True):
    """The durable record of pinning or unpinning a batch of entries."""

    state: PinState
    entries: list[EntryId]


class Purging(Struct, frozen=True):
    """The durable record of a purge that has not reached its end."""

    rule: PurgeRule
    by: str = ""

    @property
    def name(self) -> str:
        digest = hashlib.sha256(msgpack.encode(self.rule)).hexdigest()[:32]
        return f"{layout.record_position(layout.PURGING, self.rule.at)}-{digest}"


def indexed(variant: Variant) -> Variant:
    """Returns the variant without its key's parts, which are large and only explain misses."""
    return structs.replace(variant, manifest=structs.replace(variant.manifest, parts={}))


class Facet(NamedTuple):
    """A field and a value by which entries are listed. The value has been through `fold_label`."""

    field: Literal["namespace", "kind", "function", "job", "writer", "pinned", "revoked"]
    value: str


class Columns(NamedTuple):
    """What a stored entry sorts by, besides its use."""

    stored: float
    name: str
    variants: int
    size: int
    compile: float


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
    def size(self) -> int:
        """Returns the bytes that the record itself takes."""
        return 0 if self.is_empty else len(msgpack.encode(self))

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
    def columns(self) -> Columns:
        newest = self.variants[0]
        name, count = fold_label(newest.manifest.function), len(self.variants)
        return Columns(newest.stored_at, name, count, self.stored_bytes, self.compile_seconds)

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

    def with_note(self, note: Withdrawals | PinChanges) -> "Record":
        return (
            self.with_pin(note.state)
            if isinstance(note, PinChanges)
            else self.with_removal(note.removal)
        )

    def was_quarantined(self, variant: Variant) -> bool:
        """Says whether a quarantine came after the variant, or was in force as it was stored."""
        return self.quarantined or any(
            removal.cause == "quarantined" and removal.at > variant.stored_at
            for removal in self.removals
        )

    def after(self, purges: Sequence[PurgeRule]) -> "Record":
        """Returns the record as it will be once these purges have reached it."""
        record = self
        for rule in purges:
            older = (v for v in record.variants if v.stored_at < rule.at)
            if gone := [v for v in older if covers(rule, self.id, v.origin, v.stored_at)]:
                record = record.without(gone).with_removal(Removal("purged", rule.at))
        return record

    def with_pin(self, new: PinState) -> "Record":
        return structs.replace(self, pin=max(new, self.pin or new))


class LoggedEvent(Struct, frozen=True):
    """An event that a job reported, with its sender and the time at which it arrived."""

    namespace: str
    source: Source
    # Without its `parts`, which are kept once for each key.
    event: Event
    received_at: float
    # The number of the job's run, or 0 if it is not known.
    run: int = 0

    @property
    def weight(self) -> int:
        """Returns how many events of the usual size this one counts as, against the log's limit."""
        return 1 + (len(self.event.reason) + len(self.event.remedy)) // 512

    @property
    def time(self) -> float:
        # A client's clock may run ahead, but no event comes after its own report.
        return min(self.event.time, self.received_at)


def time_position(at: float) -> str:
    """Returns text that sorts the latest time first."""
    return f"{1000 * _END_OF_TIME - int(at * 1000):014d}"


def ids_at(positions: Sequence[str]) -> list[str]:
    start = len(time_position(0.0)) + 1
    return [position[start:] for position in positions]
