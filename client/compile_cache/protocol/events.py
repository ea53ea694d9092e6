"""Defines the events that clients report about their lookups."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from compile_cache.protocol.entries import Source
from compile_cache.protocol.limits import MAX_BATCH
from compile_cache.protocol.names import Count, KeyId, Kind, Label, Seconds, Text
from compile_cache.protocol.parts import Parts

LookupOutcome = Literal["hit", "miss", "bypass", "error", "timeout"]
# An incident is something that goes wrong after a lookup has had its outcome.
Incident = Literal["store_failure", "mismatch"]

# These layers hold graphs, outermost first. The rest hold kernels and small facts.
GRAPH_KINDS = ("frame", "aot", "fx", "lazy")
# Such an entry describes a compiler. It is no compile's result, so storing it counts as nothing.
TOOLCHAIN = "toolchain"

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
    # The time is in seconds since the epoch, by the client's clock.
    time: Seconds
    key: KeyId | None = None  # None if no key could be made
    function: Label = ""
    local: bool = False  # the hit was on a copy that the machine held already
    # A nested lookup was made while loading another entry, whose `saved_seconds` includes its own.
    # With `compile_seconds`, it was made within a graph's compile, whose cost includes its own.
    nested: bool = False
    reason: Text = ""
    remedy: Text = ""  # what to change to avoid a bypass
    bytes: Count = 0  # the compressed size of the entry's blob
    seconds: Seconds = 0.0  # what the lookup took, with fetching and loading
    waited_seconds: Seconds = 0.0  # the part of `seconds` spent waiting for another's compile
    saved_seconds: Seconds = 0.0  # the compile time avoided, net of `seconds`
    # A miss carries the key's parts, from which the service explains it.
    parts: Parts = {}
    # This is set only in a follow-up: a copy of a lookup's event, sent when the compile after it
    # ends. It gives that lookup's cost, and does not count as a lookup.
    compile_seconds: Seconds | None = None
    # Nothing was being compiled around this lookup of a graph. A frame's is always outermost.
    outermost: bool = False
    where: Label = ""  # the user's file and line that this function was compiled for
    built_seconds: Seconds = 0.0  # the part of `seconds` spent building probes for its key


class Report(Struct):
    source: Source
    events: Annotated[list[Event], Meta(max_length=MAX_BATCH)]
    # The process's start time tells one launch of a job from the next. It is 0 if unknown.
    started: Seconds = 0.0
    # The ranks of one launch share this, as far as their launcher tells.
    launch: Label = ""
    script: Label = ""


def counter_of(event: Event) -> str | None:
    """Returns the counter that an event adds to, or None if it only reports a compile's cost."""
    if event.compile_seconds is not None:
        return None
    return "local_hits" if event.outcome == "hit" and event.local else _COUNTERS[event.outcome]


def is_of_function(event: Event) -> bool:
    """Tells whether this is the one lookup that decides if a compiled function is served whole."""
    is_lookup = event.compile_seconds is None and event.outcome in get_args(LookupOutcome)
    return is_lookup and (event.kind == "frame" or event.outermost)
