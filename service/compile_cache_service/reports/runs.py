"""Writes the sums of each run of a job: its totals, its ranks and its timeline."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from compile_cache.protocol.entries import Source
from compile_cache.protocol.events import GRAPH_KINDS, Event, Report
from compile_cache.store_format.records import fold_label
from compile_cache_service.reports import counters
from compile_cache_service.reports.periods import DAY, MINUTE
from compile_cache_service.storage.tables import (
    MASK_BITS,
    Batch,
    Field,
    Row,
    Table,
    Tables,
    field_text,
)

MAX_RUNS = 10_000
# A process that starts this long after a run's last report is no straggler of that run.
_STRAGGLER_SECONDS = 10 * MINUTE

# The job as it was spelled, its torch version, its first and last time, then `counters.ACTIVITY`.
RUNS = Table("runs", "==<>+")
SCRIPTS = Table("scripts", "=")
_RULES = {
    # By rank: its host, then `counters.ACTIVITY`.
    "ranks": "=+",
    # The steps. Graphs are apart, as they alone decide whether ranks disagree.
    "graphs": "<>|>=+",
    "kernels": "<>|>=+",
    # By cause, kind and link: the run's own latest time and explanation, examples of functions
    # and of keys, events and compile seconds.
    "causes": ">=~~+",
    # By cause and block of ranks.
    "cause-ranks": "|",
}
# The columns of a step.
START, END, MASK, NESTED, REASON, EVENTS, LOCAL_HITS, WAITS = range(8)
LOOKUP_SECONDS, WAITED_SECONDS, COMPILE_SECONDS, SAVED_SECONDS = range(8, 12)


def digest(*names: object) -> str:
    """Returns a short hash, which stands for users' text in the name of a table."""
    return hashlib.sha256(field_text(names).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Run:
    """One launch of a job, with all of its ranks."""

    namespace: str
    # Folded.
    job: str
    number: int

    @property
    def field(self) -> Field:
        return self.namespace, self.job, self.number

    @cached_property
    def _prefix(self) -> str:
        return f"run/{digest(*self.field)}/"

    def table(self, part: str, until: float = 0.0) -> Table:
        return Table(self._prefix + part, _RULES[part], until)


def join(
    tables: Tables, batch: Batch, namespace: str, report: Report, now: float, until: float
) -> Run:
    """Returns a process's run: its launch's latest, unless another process had its rank there.

    That tells apart launches that their launcher does not, such as those of an older client.
    """
    job, rank = fold_label(report.source.job), report.source.rank
    job_runs = Table(f"job/{digest(namespace, job)}", ">", until)
    launch = (
        Table(f"{job_runs.name}/{digest(report.launch)}", ">", until) if report.launch else job_runs
    )
    # Each day has its own table, so that a job which is relaunched for ever keeps few processes.
    processes = Table(f"{job_runs.name}/{int(report.started // DAY)}", "<", until)
    process, last_time = (rank, report.started), max(event.time for event in report.events)
    cells: list[tuple[str, Field]] = [(processes.name, process), (launch.name, (rank,))]
    cells += [(launch.name, ()), (job_runs.name, ()), (job_runs.name, ("runs",))]
    while True:
        known, ranks_run, latest, without_launch, count = tables.get(cells)
        if known:
            number = known[0]
            break
        is_taken = ranks_run and latest and ranks_run[0] == latest[0]
        if latest and not is_taken and min(report.started, now) <= latest[1] + _STRAGGLER_SECONDS:
            number = latest[0]
            break
        # Of the ranks that race to begin a run one wins, and the others then find it.
        number, claim = 1 + max((without_launch or [0])[0], (count or [0])[0]), Batch()
        claim.expected[job_runs.name, ("runs",)] = count
        claim.add(job_runs, ("runs",), [number])
        claim.add(launch, (), [number, last_time])
        if tables.apply(claim):
            break
    batch.add(processes, process, [number])
    batch.add(launch, (rank,), [number])
    batch.add(launch, (), [number, last_time])
    batch.add(job_runs, ("runs",), [number])
    if report.script and not known:
        batch.add(SCRIPTS, (namespace, job, number), [report.script])
    return Run(namespace, job, number)


def add_events(
    batch: Batch, run: Run, source: Source, events: Sequence[Event], now: float, until: float
) -> None:
    sums = counters.new_row()
    graphs, kernels = run.table("graphs", until), run.table("kernels", until)
    steps: dict[Field, Row] = {}
    for event in events:
        counters.count(sums, event)
        _add_to_step(steps, event, source.rank)
    for field, row in steps.items():
        batch.add(graphs if field[0] in GRAPH_KINDS else kernels, field, row)
    activity = counters.brief(sums)
    first, last = min(row[0] for row in steps.values()), max(row[1] for row in steps.values())
    batch.add(
        RUNS,
        run.field,
        [source.job.strip(), source.torch_version, first, min(last, now), *activity],
    )
    batch.add(run.table("ranks", until), (source.rank,), [source.host, *activity])


def _add_to_step(steps: dict[Field, Row], event: Event, rank: int) -> None:
    """Adds an event to its step, which has a row for each block of ranks, and a bit a rank."""
    is_loaded_along = event.nested and event.outcome == "hit"
    if event.kind in GRAPH_KINDS:
        function, key = event.function, event.key or ""
    else:
        function, key = "" if is_loaded_along else event.function, ""
    block, bit = divmod(rank, MASK_BITS)
    field = (event.kind, function, key, event.outcome, int(is_loaded_along), block)
    start = event.time - min(event.seconds, DAY)
    end = event.time + min(event.compile_seconds or 0.0, DAY)
    if (row := steps.get(field)) is None:
        row = steps[field] = [start, end, 1 << bit, 0, "", 0, 0, 0, 0, 0, 0, 0]
    row[START], row[END] = min(row[START], start), max(row[END], end)
    row[NESTED] |= event.nested
    row[REASON] = event.reason or row[REASON]
    if event.compile_seconds is not None:
        row[COMPILE_SECONDS] += event.compile_seconds
        return
    row[EVENTS] += 1
    row[LOCAL_HITS] += event.local
    row[WAITS] += event.waited_seconds > 0
    row[LOOKUP_SECONDS] += counters.own_seconds(event)
    row[WAITED_SECONDS] += event.waited_seconds
    row[SAVED_SECONDS] += event.saved_seconds


def prune(tables: Tables, before: float) -> None:
    """Forgets the runs that ended before then, and the oldest past the limit."""
    rows = sorted(tables.read([RUNS.name])[0], key=lambda each: each[1][3], reverse=True)
    # Past the limit, the oldest runs of the namespaces that have the most go first.
    seen: Counter[str] = Counter()
    ranked: list[tuple[int, int, Field]] = []
    for field, _ in (each for each in rows if each[1][3] >= before):
        seen[field[0]] += 1
        ranked.append((seen[field[0]], len(ranked), field))
    gone = [Run(*field) for field, row in rows if row[3] < before]
    gone += [Run(*field) for *_, field in sorted(ranked)[MAX_RUNS:]]
    batch = Batch()
    batch.removed += [(table.name, run.field) for run in gone for table in (RUNS, SCRIPTS)]
    tables.apply(batch)
    tables.drop([run.table(part).name for run in gone for part in _RULES])
