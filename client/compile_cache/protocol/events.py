"""What clients report about their lookups."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from compile_cache.protocol.entries import Source
from compile_cache.protocol.limits import MAX_BATCH
from compile_cache.protocol.names import Count, KeyId, Kind, Label, Seconds, Text
from compile_cache.protocol.parts import Parts

LookupOutcome = Literal["hit", "miss", "bypass", "error", "timeout"]
# What can go wrong after a lookup has had its outcome.
Incident = Literal["store_failure", "mismatch"]

# The layers that hold graphs, outermost first. The rest hold kernels and small facts.
GRAPH_KINDS = ("frame", "aot", "fx", "lazy")

_COUNTERS = {
    "hit": "hits",
    "miss": "misses",
    "bypass": "bypasses",
    "error": "errors",
    "timeout": "timeouts",
    "store_failure": "store_failures",
    "mismatch": "mismatches",
}


class Event(Struct, kw_only=True, omit_defaults=True):
    outcome: Literal[LookupOutcome, Incident]
    kind: Kind
    # Seconds since the epoch, by the client's clock.
    time: Seconds
    # None when no key could be made.
    key: KeyId | None = None
    function: Label = ""
    # A hit on a copy that the machine held already.
    local: bool = False
    # Made while loading another entry, whose `saved_seconds` includes this one's. With
    # `compile_seconds`: made within a graph's compile, whose own cost includes this one's.
    nested: bool = False
    reason: Text = ""
    # For a bypass: what to change to become cacheable.
    remedy: Text = ""
    # Compressed size of the entry's blob.
    bytes: Count = 0
    # What the lookup took, fetching and loading included.
    seconds: Seconds = 0.0
    # The part of `seconds` that went on waiting for another machine's compile.
    waited_seconds: Seconds = 0.0
    # The compile time avoided, net of `seconds`.
    saved_seconds: Seconds = 0.0
    # For a miss: the key's parts, from which the service explains it.
    parts: Parts = {}
    # Set only in a sequel: a copy of a lookup's event, sent once the compile that followed it is
    # over. It gives that lookup's cost, and counts as no lookup.
    compile_seconds: Seconds | None = None


class Report(Struct):
    source: Source
    events: Annotated[list[Event], Meta(max_length=MAX_BATCH)]
    # When the process began, which tells one launch of a job from the next. 0 if unknown.
    started: Seconds = 0.0


def counter_of(event: Event) -> str | None:
    """The name under which an event is counted, everywhere. None for a sequel."""
    if event.compile_seconds is not None:
        return None
    return "local_hits" if event.outcome == "hit" and event.local else _COUNTERS[event.outcome]
