"""Accounts for misses whose sums outlived Redis while their causes did not."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain

from compile_cache.protocol.events import GRAPH_KINDS
from compile_cache.protocol.reports import RankedCause
from compile_cache_service.cache.scope import Scope
from compile_cache_service.reports import periods, rollups
from compile_cache_service.reports.causes.frame_links import Sum
from compile_cache_service.reports.counters import COLUMN, rounded
from compile_cache_service.reports.periods import HOURLY, Period
from compile_cache_service.reports.runs import digest
from compile_cache_service.storage.tables import Field, Row, Tables

_REASON = "the details were lost with Redis's data; only the counts were restored"
_NOTICEABLE_SECONDS = 0.05


def causes(
    tables: Tables, scope: Scope, first: Period, now: float, known: Mapping[str, list[Sum]]
) -> list[RankedCause]:
    """Returns a stand-in cause for each namespace and layer whose real causes were lost.

    `known` has the other causes in the range, by namespace.
    """
    generation = rollups.current_generation(tables)
    hours = {
        Period(HOURLY, hour)
        for (other, hour), _ in tables.read([rollups.HOURS.name])[0]
        if other != generation and hour + HOURLY.step > first.start
    }
    if not hours:
        return []
    earlier = _not_hits(each for each in _rows(tables, hours) if each[0][3] != generation)
    in_range = _not_hits(_rows(tables, periods.cover(first, now)))
    found = []
    for (namespace, kind), (events, seconds) in earlier.items():
        # An hour can begin before the range does.
        explained = [
            each for each in known.get(namespace, []) if rollups.kind_group(each.kind) == kind
        ]
        all_events, all_seconds = in_range[namespace, kind]
        events = min(events, all_events - sum(each.events for each in explained))
        seconds = min(seconds, all_seconds - sum(each.seconds for each in explained))
        # A probe or a kernel outside any graph has a cost, though its miss is not counted here.
        if (events := max(events, seconds >= _NOTICEABLE_SECONDS)) > 0 and namespace in scope:
            found.append(
                RankedCause(
                    id=digest(namespace, kind, "lost"),
                    namespace=namespace,
                    kind=kind,
                    function="",
                    outcome="miss",
                    cause="unknown",
                    reasons=[_REASON],
                    events=int(events),
                    compile_seconds=rounded(max(0.0, seconds)),
                )
            )
    return found


def _rows(tables: Tables, wanted: Iterable[Period]) -> Iterable[tuple[Field, Row]]:
    return chain.from_iterable(tables.read([rollups.table_of(each).name for each in wanted]))


def _not_hits(rows: Iterable[tuple[Field, Row]]) -> dict[Field, Row]:
    """Sums events and seconds by namespace and layer. A kernel's miss is part of its graph's."""
    sums: dict[Field, Row] = defaultdict(lambda: [0, 0.0])
    for field, row in rows:
        names = ["bypasses", "errors", "timeouts", *["misses"] * (field[1] in GRAPH_KINDS)]
        its_sums = sums[field[0], rollups.kind_group(field[1])]
        its_sums[0] += sum(row[COLUMN[name]] for name in names)
        its_sums[1] += row[COLUMN["compile_seconds"]]
    return sums
