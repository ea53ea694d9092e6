"""Charges the compile time of a changed graph to the frame's miss that says why it changed.

The two are explained separately and arrive in any order, so they are joined when they are read.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from compile_cache.protocol.admin import Explanation
from compile_cache_service.reports.runs import Run, digest


class Sum(NamedTuple):
    """The events and compile seconds of one cause, in one layer and under one link."""

    cause: str
    kind: str
    link: str
    events: int
    seconds: float


def link_of(run: Run, why: Explanation) -> str:
    """Returns an id that a frame's miss shares with the graphs that it explains, or ""."""
    if why.kind == "frame":
        is_linked = why.cause in ("changed", "no_variant")
    else:
        is_linked = [each.subject for each in why.differences] == ["the graph"]
    return digest(*run.field, why.function.removesuffix(" (backward)")) if is_linked else ""


def totals(sums: Iterable[Sum]) -> tuple[dict[str, int], dict[str, float]]:
    """Returns events and seconds by cause. A frame's reasons share its graphs' time evenly."""
    sums = list(sums)
    frames: dict[str, set[str]] = defaultdict(set)
    for each in sums:
        if each.link and each.kind == "frame":
            frames[each.link].add(each.cause)
    events: dict[str, int] = defaultdict(int)
    costs: dict[str, float] = defaultdict(float)
    for each in sums:
        if each.kind != "frame" and (reasons := frames.get(each.link)):
            for cause in reasons:
                costs[cause] += each.seconds / len(reasons)
        else:
            events[each.cause] += each.events
            costs[each.cause] += each.seconds
    return events, costs
