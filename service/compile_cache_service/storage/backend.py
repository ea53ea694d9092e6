"""Bundles the parts of a server's storage, for the layers above to use."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from compile_cache_service.storage.blob_store import BlobStore, Dated
from compile_cache_service.storage.event_log import EventLog
from compile_cache_service.storage.inbox import Inbox
from compile_cache_service.storage.index import Index
from compile_cache_service.storage.recency import Recency
from compile_cache_service.storage.recent_blobs import RecentBlobs
from compile_cache_service.storage.upload_budget import UploadBudget


class StandIn(Protocol):
    def instead_of(self, backend: "Backend") -> "Backend": ...

    def forget(self) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Backend:
    """The open storage of one server: its blob store, its index and its event log."""

    # Manifests and records go straight to this store.
    store: BlobStore
    # Blobs go to the same store, through the hot and disk tiers if there are any.
    blobs: BlobStore
    index: Index
    recency: Recency
    events: EventLog
    # Makes a URL that reads an object for some seconds without credentials; None without S3.
    presign: Callable[[str, int], str] | None = None
    # Where uploads wait while their digest is checked; None is the system's temporary folder.
    scratch: str | None = None
    upload_budget: UploadBudget = field(default_factory=UploadBudget)
    recent_blobs: RecentBlobs = field(default_factory=RecentBlobs)
    # Gives back the room that the tiers before S3 should not hold. Cheap enough for every second.
    tidy: Callable[[], None] = lambda: None
    store_name: str = "folder"
    # A visit serves one command, from an index that no other server shares; see `visit`.
    is_visit: bool = False
    # Lists a folder in order, after a name. Without it, a rebuild reads every manifest.
    dated: Callable[[str, str], Iterator[Dated]] | None = None
    # Serves jobs while the index is away. `is_fallback` marks what it makes.
    fallback: "StandIn | None" = None
    is_fallback: bool = False
    # Redis's maxmemory, or 0.
    memory_limit: Callable[[], int] = lambda: 0
    # Raises if the index is nearly full, and this namespace has had its share.
    require_room: Callable[[str], None] = lambda namespace: None
    # Says what an operator should change in Redis or the bucket.
    advice: Callable[[], list[str]] = list
    # When an object was written, where the store says so cheaply.
    written_at: Callable[[str], float | None] = lambda _: None

    @cached_property
    def inbox(self) -> Inbox:
        return Inbox(self.store, is_visit=self.is_visit)
