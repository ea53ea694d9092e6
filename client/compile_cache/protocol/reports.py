"""Defines the service's JSON reports on lookups. docs/cachectl.md defines each number.

Every route is a GET and takes `namespace`; without it, an answer covers all that the caller may
read. `since` is an age in seconds. Times are seconds since the epoch.
"""

from collections.abc import Iterable
from itertools import groupby
from typing import Literal

from msgspec import Struct, field

from compile_cache.protocol.admin import Explanation

DEFAULT_PAGE = 50
MAX_PAGE = 1000

_GROUPINGS = {
    "kind": "kind",
    "layer": "kind",
    "namespace": "namespace",
    "torch": "torch_version",
    "torch_version": "torch_version",
    "version": "torch_version",
}


class Activity(Struct, kw_only=True):
    # `hits` were served by the server, and `local_hits` by copies that a machine held already.
    hits: int = 0
    local_hits: int = 0
    misses: int = 0
    bypasses: int = 0
    errors: int = 0
    timeouts: int = 0
    store_failures: int = 0
    mismatches: int = 0
    hit_rate: float | None = None  # hits of both sorts over all lookups, or None if there are none
    saved_seconds: float = 0.0
    compile_seconds: float = 0.0  # spent compiling after lookups that did not hit
    # These count the lookups that waited for another machine's compile, and their time.
    waits: int = 0
    waited_seconds: float = 0.0
    served_bytes: int = 0
    evictions: int = 0  # variants removed by a size limit or a time-to-live
    evicted_bytes: int = 0
    # These count compiled functions, and those that were served whole. Kernels are not among them.
    functions: int = 0
    functions_served: int = 0
    # This is the time saved over that plus the time spent compiling or waiting, if there is any.
    avoided_share: float | None = None

    @property
    def lookups(self) -> int:
        not_hits = self.misses + self.bypasses + self.errors + self.timeouts
        return self.hits + self.local_hits + not_hits


class Latency(Struct, kw_only=True):
    """Gives the seconds that lookups took as jobs saw them, estimated from a histogram."""

    p50: float
    p95: float
    p99: float


class Counts(Activity, kw_only=True):
    latency: Latency | None = None
    # These count what is stored now, whatever the range. They are not known by torch version.
    entries: int = 0
    variants: int = 0
    stored_bytes: int = 0
    max_bytes: int | None = None  # the size limit of the whole cache or of a namespace


class Stats(Counts, kw_only=True):
    """Answers `GET /v1/stats?since=` and `/v1/stats.csv?since=&by=kind|namespace|torch_version`."""

    # The range begins here, rounded down to a roll-up's edge. None means all time.
    start: float | None = None
    kinds: dict[str, Counts] = {}
    namespaces: dict[str, Counts] = {}
    torch_versions: dict[str, Counts] = {}

    def by(self, grouping: str) -> dict[str, Counts]:
        return {"kind": self.kinds, "namespace": self.namespaces}.get(grouping, self.torch_versions)


class Point(Activity, kw_only=True):
    time: float


class Health(Struct, kw_only=True):
    role: Literal["index", "store"]
    name: str  # "Redis", "S3", "SQLite" or "folder"
    ok: bool
    detail: str = ""
    seconds: float = 0.0  # what the check took


class Overview(Stats, kw_only=True):
    """Answers `GET /v1/overview?since=`. Its series is also at `/v1/series.csv?since=`.

    It comes even when storage is down. Without the index, `available` is false, and all but
    `health` is empty.
    """

    available: bool = True
    health: list[Health] = []
    has_data: bool = False  # False until the first lookup or entry, in any range
    step_seconds: int = 0
    # There is a point for every step from `start` until now. All time means at most a year.
    series: list[Point] = []


class RunName(Struct, frozen=True):
    job: str
    run: int


class RankedCause(Explanation, kw_only=True):
    """Sums the events of one cause. `time`, the differences and the lists are recent examples."""

    id: str = ""
    functions: list[str] = field(default_factory=list)
    # This is the compile time that followed these events, without that of inner graph layers.
    compile_seconds: float = 0.0
    # These had it, the latest first. `ranks` are those of the first.
    runs: list[RunName] = field(default_factory=list)


class Causes(Struct, kw_only=True):
    """Answers `GET /v1/causes?since=&outcome=&limit=&offset=` and its CSV, costliest first."""

    causes: list[RankedCause] = []
    # These three cover every page.
    total: int = 0
    events: int = 0
    compile_seconds: float = 0.0
    start: float | None = None
    # This is True while some misses are still to be explained. They are in none of the above.
    catching_up: bool = False
    # This is set if the range goes further back than causes are kept.
    kept_seconds: float | None = None


class JobSummary(Activity, kw_only=True):
    """Sums up one run of a job. A name that is launched again gets the next run number."""

    namespace: str
    job: str
    run: int
    torch_version: str = ""
    first_time: float = 0.0
    last_time: float = 0.0
    rank_count: int = 0
    disagreeing_ranks: int = 0
    script: str = ""


class Jobs(Struct, kw_only=True):
    """Answers `GET /v1/jobs?search=&since=&limit=&offset=` and `/v1/jobs.csv`, latest first."""

    jobs: list[JobSummary] = []
    total: int = 0
    # This is set if the range goes further back than runs are kept.
    kept_seconds: float | None = None


class Rank(Activity, kw_only=True):
    rank: int
    host: str = ""
    disagrees: bool = False


class Step(Struct, kw_only=True):
    """Groups the lookups of one function and layer that had the same outcome, over all ranks."""

    # These run from the start of the earliest lookup to the end of the last one's compile.
    start: float
    end: float
    kind: str
    function: str
    # This is None for kernels, which are not told apart, and where the ranks' keys differ.
    key: str | None = None
    outcome: str  # "hit", "miss", "bypass", "error", "timeout", "store_failure" or "mismatch"
    # A nested step is part of another, whose cost or saving includes its own.
    nested: bool = False
    reason: str = ""
    events: int = 0
    local_hits: int = 0
    waits: int = 0
    ranks: list[tuple[int, int]] = []  # inclusive ranges, as in [[0, 6], [8, 1023]]
    rank_count: int = 0
    # These ranks compiled more of the function than others did.
    disagrees: bool = False
    # Each is summed over the ranks.
    lookup_seconds: float = 0.0
    waited_seconds: float = 0.0
    compile_seconds: float = 0.0
    saved_seconds: float = 0.0


class Job(JobSummary, kw_only=True):
    """Answers `GET /v1/job?job=&run=&limit=&offset=`, `/v1/timeline.csv` and `/v1/ranks.csv`.

    `run` defaults to the latest. `limit` and `offset` page the steps, which are in order of start.
    `rank`, and `outcome=missed` for all but hits, narrow them first.
    """

    runs: list[int] = []  # the runs of this name that are kept, latest first
    ranks: list[Rank] = []
    steps: list[Step] = []
    total_steps: int = 0
    # These are the causes in this run alone, costliest first.
    causes: list[RankedCause] = []
    catching_up: bool = False


def parse_grouping(text: str) -> str:
    """Returns the name of the breakdown that a person meant by `text`."""
    name = "_".join(text.lower().replace("-", " ").split()).removesuffix("s")
    if name not in _GROUPINGS:
        raise ValueError(f"{text[:80]!r} is not one of layer, namespace and torch-version")
    return _GROUPINGS[name]


def ranges_of(ranks: Iterable[int]) -> list[tuple[int, int]]:
    """Groups sorted ranks into ranges, so that [0, 1, 2, 5] gives [(0, 2), (5, 5)]."""
    runs = groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])
    return [(run[0][1], run[-1][1]) for run in (list(pairs) for _, pairs in runs)]


def describe_ranks(ranges: Iterable[tuple[int, int]]) -> list[str]:
    return [str(first) if first == last else f"{first}-{last}" for first, last in ranges]
