"""The interface of the index: a fast view of the blob store, which can be rebuilt from it."""

import uuid
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from compile_cache.store_format.records import BlobId, EntryId, PurgeRule
from compile_cache_service.storage.records import Facet, Purging, Record

LEASE_LOST = "the index was lost, or a write outlasted its lock; try again"


class Lease(NamedTuple):
    """A lock on some names, which expires `seconds` after it was acquired or renewed."""

    names: Sequence[str]
    token: str
    seconds: float

    @classmethod
    def new(cls, names: Sequence[str], seconds: float) -> "Lease":
        """Makes a lease with a token of its own. It is not held until it is acquired."""
        return cls(names, uuid.uuid4().hex, seconds)


class UsageKey(NamedTuple):
    """Names one counter of what is stored. `name` is a field of the protocol's `Counts`."""

    namespace: str
    kind: str
    name: str


class Change(NamedTuple):
    """An entry's record before and after a write."""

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
        """Returns the listings that the entry leaves and those that it joins."""
        before, after = self.before.listings, self.after.listings
        return before - after, after - before

    @property
    def gains_variant(self) -> bool:
        return any(variant not in self.before.variants for variant in self.after.variants)


class Use(NamedTuple):
    """When an entry was last used, and how often it has hit."""

    # The latest lookup or publish; None unless the entry is stored.
    at: float | None
    hits: int


class Looked(NamedTuple):
    """The first records of a lookup, their size, and the purges that are still running."""

    records: list[Record]
    size: int
    purges: list[PurgeRule]


class Index(Protocol):
    """Finds entries, tracks their use and their blobs, and holds leases.

    Every failure raises `Unavailable`, as does a write under a lease that has been lost.
    """

    def is_complete(self) -> bool:
        """Returns False for an index that is new or was lost, until `mark_complete` is called."""

    def mark_complete(self, lease: Lease) -> None: ...

    def mark_incomplete(self) -> None: ...

    def verify(self) -> None:
        """Makes the index incomplete, and ends every lease, if it may have forgotten a write."""

    def clear(self, lease: Lease) -> None:
        """Empties an incomplete index of all but its entries' hits."""

    def get_if_complete(self, ids: Sequence[EntryId]) -> list[Record] | None:
        """Does what `get` does, or returns None if the index is incomplete, in one round trip."""

    def look_up(self, ids: Sequence[EntryId], max_bytes: int) -> Looked | None:
        """Like `get_if_complete`, but it stops after the record that takes it past `max_bytes`."""

    def may_be_revoked(self, ids: Sequence[EntryId]) -> list[bool]:
        """Spares a caller the records that surely have no purge or quarantine, if they are dear."""

    def note(self, name: str, text: str, lease: Lease) -> None:
        """Keeps a note until the index is cleared, or may have forgotten a write."""

    def noted(self, name: str) -> str: ...

    def get(self, ids: Sequence[EntryId]) -> list[Record]:
        """Returns each entry's record. An unknown entry has an empty one."""

    def put(self, changes: Sequence[Change], lease: Lease) -> None:
        """Writes all of the changes or none.

        Blobs that an entry gains stop being loose, and those that it loses become loose. An entry
        that gains a variant counts as used now, and an empty record is forgotten.
        """

    def ids(self, key_prefix: str, after: EntryId | None, limit: int) -> list[EntryId]:
        """Returns a page of entries in order, including those that were withdrawn."""

    def of_function(self, like: EntryId, function: str, before: float, limit: int) -> list[EntryId]:
        """Returns a function's latest entries by `before`, in `like`'s namespace and kind."""

    def positions(self, facets: Sequence[Facet], after: str, limit: int) -> list[list[str]]:
        """Returns a page of each facet's positions, in order."""

    def count(self, facets: Sequence[Facet], limit: int) -> int:
        """Adds up how many entries the facets list, and stops at `limit`."""

    def members(self, facets: Sequence[Facet], limit: int) -> set[str] | None:
        """Returns the ids of the entries that any facet lists, or None if there are too many."""

    def facets_containing(self, field: str, text: str, limit: int) -> list[Facet] | None:
        """Returns a field's facets whose value contains `text`, or None if there are too many."""

    def note_uses(self, used: Collection[EntryId], at: float, hits: Mapping[EntryId, int]) -> None:
        """Records uses and hits, and ignores entries that are not stored."""

    def uses(self, ids: Sequence[EntryId]) -> list[Use]: ...

    def column(self, namespaces: Collection[str], name: str) -> dict[str, Any]:
        """Returns "hits", "used" or a field of `Columns` for each stored entry, by its id.

        An entry that an earlier release indexed has None for the fields of `Columns`.
        """

    def least_recently_used(
        self, namespace: str, used_by: float, limit: int
    ) -> list[tuple[float, EntryId]]:
        """Returns the stored entries last used by that time, with the times, earliest first."""

    def referrers(self, blobs: Sequence[BlobId]) -> list[list[EntryId]]:
        """Returns the entries that name each blob."""

    def usage(self) -> Mapping[UsageKey, float]: ...

    def add_purge(self, rule: PurgeRule) -> None:
        """Adds a purge's rule. Of the rules with one selector, only the latest is kept."""

    def purges(self, since: float = 0.0) -> list[PurgeRule]: ...

    def begin_purge(self, purge: Purging) -> None: ...

    def end_purge(self, purge: Purging) -> None: ...

    def unfinished_purges(self) -> list[Purging]: ...

    def drop_purges(self, made_by: float) -> None: ...

    def set_loose(self, blobs: Sequence[BlobId], due: float) -> None:
        """Marks blobs as loose: perhaps nothing names them, and they may be collected at `due`."""

    def loose(self, due_by: float, limit: int) -> list[BlobId]: ...

    def due_times(self, blobs: Sequence[BlobId]) -> list[float | None]: ...

    def clear_loose(self, blobs: Sequence[BlobId]) -> None: ...

    def acquire(self, lease: Lease) -> bool:
        """Takes all of the lease's names, or none of them and returns False."""

    def holders(self, names: Sequence[str]) -> list[str | None]:
        """Returns the token of the lease that holds each name."""

    def renew(self, lease: Lease) -> None: ...

    def release(self, lease: Lease) -> None: ...
