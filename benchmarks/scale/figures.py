"""A measured figure, and the table of them."""

from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.report import table


class Figure(NamedTuple):
    title: str
    measured: str
    baseline: str
    result: str
    goal: str
    met: bool


def at_least_half(
    title: str, value: float, baseline: float, template: str, baseline_title: str
) -> Figure:
    beside = f"{template.format(baseline)}, {baseline_title}"
    ratio = value / baseline
    return Figure(
        title, template.format(value), beside, f"{ratio:.2f}x", "at least 0.5x", ratio >= 0.5
    )


def markdown(figures: Sequence[Figure]) -> str:
    rows = [[*figure[:-1], "met" if figure.met else "**not met**"] for figure in figures]
    return table(["Figure", "Measured", "Baseline", "Result", "Goal", "Verdict"], rows)
