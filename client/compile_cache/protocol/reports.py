"""What the service says about lookups, as JSON. docs/cachectl.md defines each number.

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
    # Served by the server; `local_hits` are copies that a machine held already.
    hits: int = 0
    local_hits: int = 0
    misses: int = 0
    bypasses: int = 0
    errors: int = 0
    timeouts: int = 0
    store_failures: int = 0
    mismatches: int = 0
    # Hits of both sorts over all lookups, from 0 to 1. None with no lookups.
    hit_rate: float | None = None
    saved_seconds: float = 0.0
    # Spent compiling after lookups that did not hit.
    compile_seconds: float = 0.0
    # Lookups that waited for another machine's compile, and for how long.
    waits: int = 0
    waited_seconds: float = 0.0
    served_bytes: int = 0
    # Variants removed by a size limit or a time-to-live.
    evictions: int = 0
    evicted_bytes: int = 0

    @property
    def lookups(self) -> int:
        not_hits = self.misses + self.bypasses + self.errors + self.timeouts
        return self.hits + self.local_hits + not_hits


class Latency(Struct, kw_only=True):
    """Seconds that lookups took as jobs saw them, estimated from a histogram."""

    p50: float
    p95: float
    p99: float


class Counts(Activity, kw_only=True):
    latency: Latency | None = None
    # What is stored now, whatever the range. Not known by torch version.
    entries: int = 0
    variants: int = 0
    stored_bytes: int = 0
    # The size limit of the whole cache or of a namespace.
    max_bytes: int | None = None


class Stats(Counts, kw_only=True):
    """GET /v1/stats?since=, and /v1/stats.csv?since=&by=kind|namespace|torch_version"""

    # Where the range begins, rounded down to a roll-up's edge. None for all time.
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
    # "Redis", "S3", "SQLite" or "folder".
    name: str
    ok: bool
    detail: str = ""
    # What the check took.
    seconds: float = 0.0


class Overview(Stats, kw_only=True):
    """GET /v1/overview?since=, and its series as /v1/series.csv?since=

    It comes even when storage is down. Without the index, `available` is false, and all but
    `health` is empty.
    """

    available: bool = True
    health: list[Health] = []
    # False until the first lookup or entry, in any range.
    has_data: bool = False
    step_seconds: int = 0
    # One point for every step from `start` until now. For all time, the last year at most.
    series: list[Point] = []


class RankedCause(Explanation, kw_only=True):
    """`time` and the differences are those of a recent event; the lists hold recent examples."""

    id: str = ""
    functions: list[str] = field(default_factory=list)
    # The compile time that followed these events, not counting that of inner graph layers.
    compile_seconds: float = 0.0


class Causes(Struct, kw_only=True):
    """GET /v1/causes?since=&limit=&offset=, and /v1/causes.csv. The costliest first."""

    causes: list[RankedCause] = []
    # These three cover every page.
    total: int = 0
    events: int = 0
    compile_seconds: float = 0.0
    start: float | None = None
    # True while some misses are still to be explained; they are in none of the above.
    catching_up: bool = False


class JobSummary(Activity, kw_only=True):
    """One run of a job. A name that is launched again gets the next run number."""

    namespace: str
    job: str
    run: int
    torch_version: str = ""
    first_time: float = 0.0
    last_time: float = 0.0
    rank_count: int = 0
    disagreeing_ranks: int = 0


class Jobs(Struct, kw_only=True):
    """GET /v1/jobs?search=&since=&limit=&offset=, and /v1/jobs.csv. The latest active first."""

    jobs: list[JobSummary] = []
    total: int = 0


class Rank(Activity, kw_only=True):
    rank: int
    host: str = ""
    disagrees: bool = False


class Step(Struct, kw_only=True):
    """Lookups of one function in one layer that came to the same, on any number of ranks."""

    # When the earliest began, and when the last ended, its compile included.
    start: float
    end: float
    kind: str
    function: str
    # None for kernels, which are not told apart, and where the ranks had keys of their own.
    key: str | None = None
    # "hit", "miss", "bypass", "error", "timeout", "store_failure" or "mismatch".
    outcome: str
    # Part of another step, whose cost or saving includes this one's.
    nested: bool = False
    reason: str = ""
    events: int = 0
    local_hits: int = 0
    waits: int = 0
    # Inclusive ranges: [[0, 6], [8, 1023]].
    ranks: list[tuple[int, int]] = []
    rank_count: int = 0
    # These ranks did otherwise than most that compiled the function.
    disagrees: bool = False
    # Each is summed over the ranks.
    lookup_seconds: float = 0.0
    waited_seconds: float = 0.0
    compile_seconds: float = 0.0
    saved_seconds: float = 0.0


class Job(JobSummary, kw_only=True):
    """GET /v1/job?job=&run=&limit=&offset=, /v1/timeline.csv and /v1/ranks.csv

    Without `run`, the latest. `limit` and `offset` page the steps, which are in order of start.
    """

    # The runs of this name that are kept, the latest first.
    runs: list[int] = []
    ranks: list[Rank] = []
    steps: list[Step] = []
    total_steps: int = 0
    # Of this run alone, the costliest first.
    causes: list[RankedCause] = []
    catching_up: bool = False


def parse_grouping(text: str) -> str:
    """The name of a breakdown, from what a person would call it."""
    name = "_".join(text.lower().replace("-", " ").split()).removesuffix("s")
    if name not in _GROUPINGS:
        raise ValueError(f"{text[:80]!r} is not one of layer, namespace and torch-version")
    return _GROUPINGS[name]


def ranges_of(ranks: Iterable[int]) -> list[tuple[int, int]]:
    """[0, 1, 2, 5] gives [(0, 2), (5, 5)]."""
    runs = groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])
    return [(run[0][1], run[-1][1]) for run in (list(pairs) for _, pairs in runs)]


def describe_ranks(ranges: Iterable[tuple[int, int]]) -> list[str]:
    return [str(first) if first == last else f"{first}-{last}" for first, last in ranges]
