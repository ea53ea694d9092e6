"""Charges a function's compile time, in all layers, to the one cause that says why it compiled.

Its layers are explained separately and arrive in any order, so they are joined when they are read.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from compile_cache.protocol.admin import Explanation
from compile_cache.protocol.causes import precedence, subject_of
from compile_cache_service.reports.runs import Run, digest


class Sum(NamedTuple):
    """The events and compile seconds of one cause, in one layer and under one link."""

    cause: str
    kind: str
    link: str
    events: int
    seconds: float


def link_of(run: Run, why: Explanation) -> str:
    """Returns an id that the layers of one change share, and this one's precedence, or ""."""
    subject = subject_of(why)
    return f"{digest(*run.field, *subject)}/{precedence(why)}" if subject else ""


def totals(sums: Iterable[Sum]) -> tuple[dict[str, int], dict[str, float]]:
    """Returns events and seconds by cause. Causes of equal precedence share the rest evenly."""
    linked: dict[str, list[tuple[int, Sum]]] = defaultdict(list)
    events: dict[str, int] = defaultdict(int)
    costs: dict[str, float] = defaultdict(float)
    for each in sums:
        # An older release linked only frames, and the graphs within them.
        link, _, place = each.link.partition("/")
        linked[link].append((int(place or each.kind != "frame") if link else 0, each))
    for members in linked.values():
        first = min(place for place, _ in members)
        standing = {each.cause for place, each in members if place == first}
        rest = sum(each.seconds for place, each in members if place != first)
        for each in (each for place, each in members if place == first):
            events[each.cause] += each.events
            costs[each.cause] += each.seconds
        for cause in standing:
            costs[cause] += rest / len(standing)
    return events, costs
