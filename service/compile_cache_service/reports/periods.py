"""The lengths of time that events are rolled up by, and which of them answer for a range."""

from typing import NamedTuple

MINUTE, HOUR, DAY, WEEK = 60, 3600, 86400, 7 * 86400
# An event that claims to be older comes from a wrong clock.
MAX_EVENT_AGE = 30 * DAY


class Resolution(NamedTuple):
    """A step of time by which events are summed, and for how many seconds those sums are kept."""

    step: int
    # The longest range that is drawn with this step.
    reach: int
    kept: int


# Each step is a multiple of the one before.
RESOLUTIONS = (
    Resolution(MINUTE, reach=2 * HOUR, kept=3 * HOUR),
    Resolution(10 * MINUTE, reach=DAY, kept=DAY + HOUR),
    Resolution(HOUR, reach=WEEK, kept=MAX_EVENT_AGE + 5 * DAY),
    Resolution(DAY, reach=92 * DAY, kept=100 * DAY),
    Resolution(WEEK, reach=157 * WEEK, kept=160 * WEEK),
)
HOURLY = RESOLUTIONS[2]


class Period(NamedTuple):
    """One step of a resolution, such as a certain hour."""

    resolution: Resolution
    start: int

    @classmethod
    def around(cls, moment: float, resolution: Resolution) -> "Period":
        return cls(resolution, int(moment // resolution.step) * resolution.step)

    @classmethod
    def first(cls, age: float, now: float) -> "Period":
        """Returns the period in which a range of that length begins."""
        resolution = next((each for each in RESOLUTIONS if age <= each.reach), RESOLUTIONS[-1])
        return cls.around(now - min(age, resolution.reach), resolution)

    @property
    def name(self) -> str:
        return f"{self.resolution.step}/{self.start}"

    @property
    def end(self) -> int:
        return self.start + self.resolution.step

    @property
    def until(self) -> int:
        return self.end + self.resolution.kept


def holding(moment: float, now: float) -> list[Period]:
    """Returns the periods that an event counts in, leaving out those that have expired."""
    periods = (Period.around(moment, resolution) for resolution in RESOLUTIONS)
    return [period for period in periods if period.until > now]


def steps(first: Period, now: float) -> list[Period]:
    starts = range(first.start, int(now) + 1, first.resolution.step)
    return [Period(first.resolution, start) for start in starts]


def cover(first: Period, now: float) -> list[Period]:
    """Covers the same time as `steps`, with the fewest periods."""
    periods = []
    start = first.start
    while start <= now:
        longest = next(each for each in reversed(RESOLUTIONS) if start % each.step == 0)
        periods.append(Period(longest, start))
        start += longest.step
    return periods
