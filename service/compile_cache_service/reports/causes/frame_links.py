"""Charges a function's compile time, in all layers, to the one cause that says why it compiled.

Its layers are explained separately and arrive in any order, so they are joined when they are read.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from compile_cache.protocol.admin import Explanation
from compile_cache.protocol.causes import names_no_change, precedence, subject_of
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
    """Returns events and seconds by cause. One layer's causes share the other layers' seconds."""
    events: dict[str, int] = defaultdict(int)
    costs: dict[str, float] = defaultdict(float)
    for each, heirs in with_heirs(sums):
        if not heirs:
            events[each.cause] += each.events
            costs[each.cause] += each.seconds
        for cause in heirs:
            costs[cause] += each.seconds / len(heirs)
    return events, costs


def with_heirs(sums: Iterable[Sum]) -> Iterator[tuple[Sum, list[str]]]:
    """Yields each sum with the causes that take its cost, or with none if it stands."""
    linked: dict[str, list[tuple[int, Sum]]] = defaultdict(list)
    for each in sums:
        # An older release linked only frames, and the graphs within them.
        link, _, written = each.link.partition("/")
        linked[link].append((int(written or each.kind != "frame"), each))
    for link, members in linked.items():
        layer = min((place, each.kind) for place, each in members)[1]
        standing = {each.cause: place for place, each in members if each.kind == layer}
        for place, each in members:
            stands = not link or each.kind == layer
            yield each, [] if stands else _alike(standing, place) or list(standing)


def _alike(standing: dict[str, int], place: int) -> list[str]:
    """A function may be compiled once because it is new, and again because something changed."""
    is_new = names_no_change(place)
    return [cause for cause, own in standing.items() if names_no_change(own) == is_new]
