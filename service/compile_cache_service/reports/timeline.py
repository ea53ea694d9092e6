"""Turns a run's rows into its steps, and finds the ranks that disagree."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import get_args

from compile_cache.protocol.events import LookupOutcome
from compile_cache.protocol.reports import Step
from compile_cache_service.reports import runs
from compile_cache_service.reports.counters import rounded
from compile_cache_service.reports.rank_set import RankSet
from compile_cache_service.storage.tables import Field, Row, Rows

_LOOKUP_OUTCOMES = get_args(LookupOutcome)
# Lookups this close count as simultaneous: each has its duration, and machines' clocks differ.
_TOGETHER_SECONDS = 2.0
# Keeps nesting linear in the number of steps.
_MAX_INTERLEAVED = 32


@dataclass
class _RankGroup:
    """The ranks that had the same outcome for one key."""

    kind: str
    function: str
    key: str
    outcome: str
    is_loaded_along: bool
    rows: list[Row]
    ranks: RankSet
    disagrees: bool = False

    @property
    def end(self) -> float:
        return float(max(row[runs.END] for row in self.rows))

    @property
    def start(self) -> float:
        return float(min(row[runs.START] for row in self.rows))


class Timeline:
    """A run's lookups and compiles, and the ranks that compiled what others were spared."""

    def __init__(self, graphs: Rows, kernels: Rows) -> None:
        self._graphs, self._kernels = _rank_groups(graphs), _rank_groups(kernels)
        of_function: dict[Hashable, list[_RankGroup]] = defaultdict(list)
        for group in self._graphs:
            if group.outcome in _LOOKUP_OUTCOMES:
                of_function[group.kind, group.function].append(group)
        self.disagreeing = RankSet.union(map(_mark_stragglers, of_function.values()))

    def steps(self) -> list[Step]:
        """Returns the steps in order. Disagreeing ranks that differ only by key share one step."""
        alike: dict[Hashable, list[_RankGroup]] = defaultdict(list)
        for s in self._graphs + self._kernels:
            key = None if s.disagrees else s.key
            alike[s.kind, s.function, key, s.outcome, s.is_loaded_along].append(s)
        steps = map(_step, alike.values())
        return _nest(
            sorted(steps, key=lambda s: (s.start, s.kind, s.function, s.outcome, s.key or ""))
        )


def _nest(steps: list[Step]) -> list[Step]:
    """Puts each nested step under the one that it is part of, though others began in between."""
    families: list[list[Step]] = []
    for step in steps:
        if step.nested and families:
            rank = step.ranks[0][0]
            recent = reversed(families[-_MAX_INTERLEAVED:])
            own = [f for f in recent if any(low <= rank <= high for low, high in f[0].ranks)]
            still_open = [family for family in own if family[0].end >= step.start]
            (still_open or own or families[-1:])[0].append(step)
        else:
            families.append([step])
    return [step for family in families for step in family]


def _rank_groups(rows: Rows) -> list[_RankGroup]:
    blocks: dict[Field, dict[int, Row]] = defaultdict(dict)
    for field, row in rows:
        blocks[field[:-1]][field[-1]] = row
    groups = []
    for (kind, function, key, outcome, along), found in sorted(blocks.items()):
        ranks = RankSet((block, row[runs.MASK]) for block, row in found.items())
        in_order = [found[block] for block in sorted(found)]
        groups.append(_RankGroup(kind, function, key, outcome, bool(along), in_order, ranks))
    return groups


def _mark_stragglers(groups: list[_RankGroup]) -> RankSet:
    """Returns the ranks that compiled a function more often than others did, and marks their steps.

    Ranks whose keys differ by design all hit, or all compile, and so are not among them.
    """
    hits = {group.key: group for group in groups if group.outcome == "hit"}
    compiled = [
        it for it in groups if it.outcome != "hit" and not _is_for_all(it, hits.get(it.key))
    ]
    everyone = RankSet.union(group.ranks for group in groups)
    # The ranks at each place compiled more often than that place's number.
    levels: list[RankSet] = []
    for group in compiled:
        carried = group.ranks
        for place, level in enumerate(levels):
            levels[place], carried = RankSet.union([level, carried]), carried & level
            if not len(carried):
                break
        else:
            levels.append(carried)
    stragglers = next((level for level in levels if len(level) < len(everyone)), RankSet())
    for group in compiled:
        group.disagrees = not len(group.ranks - stragglers)
    return stragglers


def _is_for_all(miss: _RankGroup, hit: _RankGroup | None) -> bool:
    """One rank compiling what the others wait for, or find later, is how they agree."""
    if miss.outcome != "miss" or hit is None:
        return False
    if any(row[runs.WAITS] for row in hit.rows):
        return True
    if any(row[runs.REASON] for row in miss.rows):  # it saw the others' variant, which did not fit
        return hit.end >= miss.end
    return miss.start <= hit.start + _TOGETHER_SECONDS


def _step(groups: list[_RankGroup]) -> Step:
    first = groups[0]
    ranks = RankSet.union(group.ranks for group in groups)
    columns = list(zip(*(row for group in groups for row in group.rows), strict=False))
    return Step(
        start=min(columns[runs.START]),
        end=max(columns[runs.END]),
        kind=first.kind,
        function=first.function,
        key=first.key if first.key and len(groups) == 1 else None,
        outcome=first.outcome,
        nested=any(columns[runs.NESTED]),
        reason=next(filter(None, columns[runs.REASON]), ""),
        events=sum(columns[runs.EVENTS]),
        local_hits=sum(columns[runs.LOCAL_HITS]),
        waits=sum(columns[runs.WAITS]),
        ranks=ranks.ranges(),
        rank_count=len(ranks),
        disagrees=first.disagrees,
        lookup_seconds=_seconds(columns[runs.LOOKUP_SECONDS]),
        waited_seconds=_seconds(columns[runs.WAITED_SECONDS]),
        compile_seconds=_seconds(columns[runs.COMPILE_SECONDS]),
        saved_seconds=_seconds(columns[runs.SAVED_SECONDS]),
    )


def _seconds(column: Iterable[float]) -> float:
    return rounded(sum(column))
