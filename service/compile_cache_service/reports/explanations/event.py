"""Says why one event was not a hit."""

import time

from compile_cache.protocol.admin import Cause, Difference, Explanation
from compile_cache.protocol.parts import describe_changes, differing, most_telling_first
from compile_cache.store_format.records import EntryId, Removal
from compile_cache_service.reports.explanations.nearest import NeighbourFinder, nearest
from compile_cache_service.storage.records import LoggedEvent

_UNITS = [("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1)]


def ago(moment: float) -> str:
    age = time.time() - moment
    for unit, seconds in _UNITS:
        if (count := int(age // seconds)) > 0:
            return f"{count} {unit}{'s' if count > 1 else ''} ago"
    return "just now"


def describe_removal(removal: Removal) -> str:
    return f"{removal.cause} {ago(removal.at)}" + (f": {removal.reason}" if removal.reason else "")


def entry_of(logged: LoggedEvent) -> EntryId | None:
    event = logged.event
    return EntryId(event.key, logged.namespace, event.kind) if event.key else None


def removal_behind(logged: LoggedEvent, neighbours: NeighbourFinder) -> Removal | None:
    """Returns the last removal before a miss, unless the key was stored again in between."""
    entry = entry_of(logged)
    if entry is None or logged.event.outcome != "miss":
        return None
    record = neighbours.record(entry)
    removal = next((each for each in record.removals if each.at <= logged.time), None)
    if removal and logged.event.reason:
        # The client did see variants. A later removal may have erased the trace of their storing.
        stored_since = any(removal.at < v.stored_at <= logged.time for v in record.variants)
        if stored_since or removal != record.removals[0]:
            return None
    return removal


def explanation_of(logged: LoggedEvent, cause: Cause, *reasons: str) -> Explanation:
    event = logged.event
    return Explanation(
        namespace=logged.namespace,
        kind=event.kind,
        function=event.function,
        outcome=event.outcome,
        cause=cause,
        reasons=list(reasons),
        remedy=event.remedy,
        time=logged.time,
        run=logged.run,
        where=event.where,
    )


def explain_event(
    logged: LoggedEvent, removal: Removal | None, neighbours: NeighbourFinder
) -> Explanation:
    event = logged.event
    if removal:
        return explanation_of(logged, removal.cause, describe_removal(removal))
    entry = entry_of(logged)
    if event.outcome != "miss" or entry is None:
        return explanation_of(logged, "reported", event.reason or "no reason was given")
    if event.reason:
        return explanation_of(logged, "no_variant", event.reason)
    candidates = neighbours.candidates(entry, event.function, logged.time)
    if not candidates:
        return explanation_of(logged, "first_seen", "first seen")
    parts, stored = neighbours.parts_of(entry), neighbours.stored(candidates)
    if not parts or not stored:
        reason = "its key is new, and the parts to compare it by are not kept"
        return explanation_of(logged, "unknown", reason)
    near = nearest(parts, event.function, logged.source.job, stored, *neighbours.used_by(logged))
    if near is None:
        return explanation_of(logged, "first_seen", "first seen")
    parts = most_telling_first(parts)
    changes = describe_changes(parts, near.parts) or ["its key differs, but in no named part"]
    explanation = explanation_of(logged, "changed", *changes)
    explanation.nearest_key = near.key
    explanation.differences = [
        Difference(subject, parts.get(subject), near.parts.get(subject))
        for subject in differing(parts, near.parts)
    ]
    return explanation
