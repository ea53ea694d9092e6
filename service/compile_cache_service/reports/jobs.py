"""Reads the list of jobs, and one job's ranks and timeline."""

import math
import time
from collections.abc import Callable
from typing import Any

from compile_cache.protocol.reports import Job, Jobs, JobSummary, Rank, Step
from compile_cache.store_format.records import fold_label
from compile_cache_service.batching import batched
from compile_cache_service.cache.scope import Scope
from compile_cache_service.errors import NotFound
from compile_cache_service.reports import allowance, counters
from compile_cache_service.reports.causes import ranking
from compile_cache_service.reports.runs import RUNS, SCRIPTS, Run
from compile_cache_service.reports.timeline import Timeline
from compile_cache_service.storage.backend import Backend
from compile_cache_service.storage.tables import Field, Row, Rows, Tables

# Timelines are read in batches, so that an export of every job never holds them all.
_READ_TOGETHER = 50


def list_jobs(backend: Backend, scope: Scope, search: str, since: float, page: slice) -> Jobs:
    tables, words = backend.events.tables, fold_label(search).split()
    found, scripts = _runs(tables, scope, since), _scripts(tables)
    if words:
        names = (f"{field[1]} {fold_label(scripts.get(field, ''))}" for field, _ in found)
        found = [
            each for each, name in zip(found, names, strict=True) if all(w in name for w in words)
        ]
    runs = {Run(*field): row for field, row in found[page]}
    sizes = tables.sizes([run.table("ranks").name for run in runs])
    jobs = {
        run: JobSummary(**_summary(run, row), rank_count=size, script=scripts.get(run.field, ""))
        for (run, row), size in zip(runs.items(), sizes, strict=True)
    }
    several = [run for run, job in jobs.items() if job.rank_count > 1]
    for some in batched(several, _READ_TOGETHER):
        graphs = tables.read([run.table("graphs").name for run in some])
        for run, rows in zip(some, graphs, strict=True):
            jobs[run].disagreeing_ranks = len(Timeline(rows, []).disagreeing)
    return Jobs(jobs=list(jobs.values()), total=len(found))


def one_job(
    backend: Backend,
    scope: Scope,
    name: str,
    number: int | None,
    kept: float,
    page: slice,
    wanted: Callable[[Step], bool] = bool,
) -> Job:
    tables, folded = backend.events.tables, fold_label(name)
    recent, scripts = _runs(tables, scope, kept), _scripts(tables)
    if all(field[1] != folded for field, _ in recent):  # it may be the name of a job's script
        by_script = (
            field[1] for field, _ in recent if fold_label(scripts.get(field, "")) == folded
        )
        folded = next(by_script, folded)
    runs = {Run(*field): row for field, row in recent if field[1] == folded}
    if not runs:
        raise NotFound(f"the job {name.strip()!r} has no recent events{scope.message_suffix}")
    # If several namespaces have a job of this name, the one that was active last is shown.
    namespace = next(iter(runs)).namespace
    numbers = sorted((run.number for run in runs if run.namespace == namespace), reverse=True)
    run = Run(namespace, folded, numbers[0] if number is None else number)
    if run not in runs:
        raise NotFound(f"the job {name.strip()!r} has no run {number}; its latest is {numbers[0]}")
    parts = [run.table(part).name for part in ("ranks", "graphs", "kernels", "causes")]
    ranks, graphs, kernels, causes = tables.read(parts)
    timeline = Timeline(graphs, kernels)
    steps, odd = list(filter(wanted, timeline.steps())), timeline.disagreeing
    return Job(
        **_summary(run, runs[run]),
        rank_count=len(ranks),
        disagreeing_ranks=len(odd),
        runs=numbers,
        ranks=[
            Rank(rank=rank, host=row[0], disagrees=rank in odd, **counters.activity(row[1:]))
            for (rank,), row in sorted(ranks)
        ],
        steps=steps[page],
        total_steps=len(steps),
        causes=ranking.of_run(tables, run, causes, runs[run][0]),
        script=scripts.get(run.field, ""),
        catching_up=ranking.is_behind(tables),
    )


def _scripts(tables: Tables) -> dict[Field, str]:
    return {field: row[0] for field, row in tables.read([SCRIPTS.name])[0]}


def _runs(tables: Tables, scope: Scope, since: float) -> Rows:
    """Returns the recent runs, starting with the one that was active last."""
    start = time.time() - since
    rows = [(f, row) for f, row in tables.read([RUNS.name])[0] if row[3] >= start and f[0] in scope]
    return sorted(rows, key=lambda each: (-each[1][3], each[0]))


def _summary(run: Run, row: Row) -> dict[str, Any]:
    job, torch_version, first_time, last_time, *activity = row
    return {
        "namespace": run.namespace,
        "job": job,
        "run": run.number,
        "torch_version": torch_version,
        "first_time": first_time,
        "last_time": last_time,
        **counters.activity(activity),
    }


def events_of(backend: Backend, scope: Scope, name: str, kept: float) -> float:
    """Counts the events of a job's recent runs, or returns infinity if some went uncounted."""
    runs = [
        (f, row) for f, row in _runs(backend.events.tables, scope, kept) if f[1] == fold_label(name)
    ]
    if any(allowance.is_spent(backend, namespace, kept) for namespace in {f[0] for f, _ in runs}):
        return math.inf
    return float(sum(sum(row[4 : 4 + counters.COLUMN["saved_seconds"]]) for _, row in runs))
