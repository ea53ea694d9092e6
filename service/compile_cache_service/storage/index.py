"""The contract of the index: a fast view of the blob store, which can be rebuilt from it."""

import uuid
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from compile_cache_service.storage.records import BlobId, EntryId, Facet, PurgeRule, Record

LEASE_LOST = "the index was lost or too slow during a write; try again"


class Lease(NamedTuple):
    """Exclusive use of some names, for `seconds` from when it was taken or renewed."""

    names: Sequence[str]
    token: str
    seconds: float

    @classmethod
    def new(cls, names: Sequence[str], seconds: float) -> "Lease":
        """Makes a lease with a token of its own. It is not held until it is acquired."""
        return cls(names, uuid.uuid4().hex, seconds)


class UsageKey(NamedTuple):
    """Names a counter; `name` is a field of `Counts`."""

    namespace: str
    kind: str
    name: str


class Change(NamedTuple):
    before: Record
    after: Record

    def usage(self) -> dict[UsageKey, int]:
        before, after = self
        growth = {
            "entries": bool(after.variants) - bool(before.variants),
            "variants": len(after.variants) - len(before.variants),
            "stored_bytes": after.stored_bytes - before.stored_bytes,
        }
        return {UsageKey(after.id.namespace, after.id.kind, name): n for name, n in growth.items()}

    def listings(self) -> tuple[set[tuple[Facet, str]], set[tuple[Facet, str]]]:
        """The facets, each with the entry's position, that the entry leaves and that it joins."""
        before, after = self.before.listings, self.after.listings
        return before - after, after - before

    @property
    def gains_variant(self) -> bool:
        return any(variant not in self.before.variants for variant in self.after.variants)


class Use(NamedTuple):
    # The latest lookup or publish; None unless the entry is stored.
    at: float | None
    hits: int


class Index(Protocol):
    """Every failure raises `Unavailable`, as does a write under a lease that has been lost."""

    def is_complete(self) -> bool:
        """False when new or lost, until `mark_complete`."""

    def mark_complete(self, lease: Lease) -> None: ...

    def verify(self) -> None:
        """Makes the index incomplete, and ends every lease, if it may have forgotten a write."""

    def clear(self, lease: Lease) -> None:
        """Empties an incomplete index of all but its entries' hits."""

    def get_if_complete(self, ids: Sequence[EntryId]) -> list[Record] | None:
        """`is_complete` and `get`, in one round trip."""

    def get(self, ids: Sequence[EntryId]) -> list[Record]:
        """An unknown entry has an empty record."""

    def put(self, changes: Sequence[Change], lease: Lease) -> None:
        """Atomic. Blobs that an entry gains stop being loose; those it loses become loose.

        An entry that gains a variant counts as used now, and an empty record is forgotten.
        """

    def ids(self, key_prefix: str, after: EntryId | None, limit: int) -> list[EntryId]:
        """A page of entries in order, withdrawn ones included."""

    def of_function(self, like: EntryId, function: str, before: float, limit: int) -> list[EntryId]:
        """The function's latest entries stored by `before`, in the namespace and kind of `like`."""

    def positions(self, facets: Sequence[Facet], after: str, limit: int) -> list[list[str]]:
        """For each facet, a page of its entries' positions, in order."""

    def count(self, facets: Sequence[Facet], limit: int) -> int:
        """The sum of the facets' numbers of entries, counted no further than `limit`."""

    def facets_containing(self, field: str, text: str, limit: int) -> list[Facet] | None:
        """Those of a searchable field whose value has `text`; None if more than `limit` may."""

    def note_uses(self, used: Collection[EntryId], at: float, hits: Mapping[EntryId, int]) -> None:
        """Ignores entries that are not stored."""

    def uses(self, ids: Sequence[EntryId]) -> list[Use]: ...

    def least_recently_used(
        self, namespace: str, used_by: float, limit: int
    ) -> list[tuple[float, EntryId]]:
        """The stored entries last used by that time, with the times, earliest first."""

    def referrers(self, blobs: Sequence[BlobId]) -> list[list[EntryId]]: ...

    def usage(self) -> Mapping[UsageKey, float]: ...

    def add_purge(self, rule: PurgeRule) -> None:
        """Of rules with one selector, only the latest is kept."""

    def purges(self) -> list[PurgeRule]: ...

    def drop_purges(self, made_by: float) -> None: ...

    def set_loose(self, blobs: Sequence[BlobId], due: float) -> None:
        """Notes blobs that perhaps nothing names, to be collected from the time `due`."""

    def loose(self, due_by: float, limit: int) -> list[BlobId]: ...

    def due_times(self, blobs: Sequence[BlobId]) -> list[float | None]: ...

    def clear_loose(self, blobs: Sequence[BlobId]) -> None: ...

    def acquire(self, lease: Lease) -> bool:
        """Takes all of the names or none."""

    def holders(self, names: Sequence[str]) -> list[str | None]:
        """The token that holds each name."""

    def renew(self, lease: Lease) -> None: ...

    def release(self, lease: Lease) -> None: ...
