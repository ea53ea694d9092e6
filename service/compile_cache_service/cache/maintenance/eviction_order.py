"""The order in which entries are evicted.

An entry's worth is the compile time that it saves, per byte, over the time since its last use. Its
bytes include its share of what it needs, and what it needs goes only after it: a graph without its
kernels is a hit that still compiles.
"""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from compile_cache.store_format.records import EntryId

# With these floors, entries that report no compile time or no bytes are still ordered.
_LEAST_SECONDS = 0.01
_LEAST_BYTES = 1
_LEAST_IDLE_SECONDS = 0.001


class Candidate(NamedTuple):
    """An entry that could be evicted, with what decides its worth."""

    id: EntryId
    used_at: float
    stored_bytes: int
    compile_seconds: float
    needs: Sequence[EntryId] = ()


def eviction_order(candidates: Sequence[Candidate], now: float) -> Iterator[Candidate]:
    """Yields every candidate once, starting with the one that is least worth keeping."""
    left = {candidate.id: candidate for candidate in candidates}
    needs = {c.id: {n for n in c.needs if n in left and n != c.id} for c in candidates if c.needs}
    users = Counter(need for each in needs.values() for need in each)
    shares = {need: left[need].stored_bytes / count for need, count in users.items()}

    def rank(candidate: Candidate) -> tuple[float, EntryId]:
        size = candidate.stored_bytes + sum(shares[need] for need in needs.get(candidate.id, ()))
        idle = max(now - candidate.used_at, _LEAST_IDLE_SECONDS)
        seconds = max(candidate.compile_seconds, _LEAST_SECONDS)
        return seconds / max(size, _LEAST_BYTES) / idle, candidate.id

    queue = sorted(rank(candidate) for candidate in candidates if not users[candidate.id])
    while left:
        # If the queue is empty, the entries that are left need each other in a cycle.
        queue = queue or sorted(map(rank, left.values()))
        _, entry = heapq.heappop(queue)
        if chosen := left.pop(entry, None):
            yield chosen
            for need in needs.get(entry, ()):
                users[need] -= 1
                if not users[need] and need in left:
                    heapq.heappush(queue, rank(left[need]))
