"""Makes the ranks of one attempt read the same profile, through the job's own key-value store.

No variable names an attempt: the run id may be "none", a port is used again by the next launch,
and each node counts only its own restarts. The store is new for each launch, needs neither the
server nor the right to write to it, and its `compare_set` never waits for another rank.
"""

import uuid
from typing import NamedTuple, Protocol


class Store(Protocol):
    def compare_set(self, key: str, expected: str, desired: str | bytes, /) -> bytes: ...


class RankInfo(NamedTuple):
    """Says which rank and node of its job a process is."""

    rank: int
    world_size: int
    node: str
    restarts_of_node: str


def first_offered(store: Store, place: RankInfo, key: str, offer: bytes) -> bytes:
    """Returns what the first rank of this attempt offered. A process may ask once for each key."""
    prefix = f"compile_cache/v1/{key}/{place.world_size}"
    return store.compare_set(f"{prefix}/{_attempt(store, place, prefix)}/first", "", offer)


def _attempt(store: Store, place: RankInfo, prefix: str) -> int:
    """Numbers this attempt. torchrun's store outlives restarts, so an old mark means a new one."""
    marks = {
        f"node/{place.node}": f"restart {place.restarts_of_node}",
        f"rank/{place.rank}": uuid.uuid4().hex,
    }
    attempt = int(store.compare_set(f"{prefix}/attempt", "", "0"))
    while not all(
        store.compare_set(f"{prefix}/{attempt}/{name}", "", mark) == mark.encode()
        for name, mark in marks.items()
    ):
        attempt = int(store.compare_set(f"{prefix}/attempt", str(attempt), str(attempt + 1)))
    return attempt
