"""What a store holds. These are msgpack maps: a field may be added if it has a default."""

from typing import Literal, NamedTuple

from msgspec import Struct

from compile_cache.protocol.entries import Manifest, Source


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
    # The entry's name, which would otherwise go with its manifests.
    function: str = ""


class Withdrawals(Struct, frozen=True):
    """The durable record of one removal from a batch of entries."""

    removal: Removal
    entries: list[EntryId]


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


def fold_label(label: str) -> str:
    """Returns the form in which jobs, functions, writers and torch versions are compared."""
    return label.strip().casefold()


class Stat(NamedTuple):
    size: int
    written_at: float
