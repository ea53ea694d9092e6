"""`cachectl jobs`"""

from collections.abc import Iterator
from itertools import chain

import click

from compile_cache.cli import reporting
from compile_cache.cli.connection import Connection
from compile_cache.cli.listing import Heading, moment, print_answer, table
from compile_cache.cli.options import text, value_option
from compile_cache.cli.reporting import listed, more
from compile_cache.cli.text import counted, duration, percent, shortened
from compile_cache.protocol.events import GRAPH_KINDS
from compile_cache.protocol.names import DEFAULT_NAMESPACE
from compile_cache.protocol.reports import Job, Jobs, JobSummary, Step, describe_ranks, ranges_of

MAX_FUNCTION_LENGTH = 48
MAX_CAUSES = 5


@click.command()
@click.argument("job", type=text, required=False)
@value_option("--search", "WORDS", "List only jobs whose name or script contains these words.")
@reporting.since_option
@value_option("--run", "NUMBER", "Show this run of JOB instead of its latest.", click.IntRange(1))
@click.option("--ranks", is_flag=True, help="Show JOB's ranks instead of its timeline.")
@click.option("--kernels", is_flag=True, help="Show the kernels within JOB's graphs too.")
@reporting.report_options
def jobs(
    job: str | None,
    search: str | None,
    since: str | None,
    run: int | None,
    ranks: bool,
    kernels: bool,
    limit: int | None,
    offset: int,
    namespace: str | None,
    as_json: bool,
    as_csv: bool,
    url: str,
) -> None:
    """List recent jobs, or show the timeline of one."""
    reporting.refuse_together(json=as_json, csv=as_csv)
    if job is None and (run or ranks or kernels):
        raise click.UsageError("--run, --ranks and --kernels need a JOB")
    if job is not None and (search or since):
        raise click.UsageError("--search and --since filter the list of jobs; leave out the JOB")
    numbers = {"run": run, "limit": limit, "offset": offset}
    query = {"job": job, "search": search, "since": since, "namespace": namespace}
    query |= {name: str(number) for name, number in numbers.items() if number}
    connection = Connection(url)
    if as_csv:
        name = "jobs" if job is None else "ranks" if ranks else "timeline"
        reporting.print_csv(connection, name, query)
        return
    answer: Jobs | Job
    lines: Iterator[str]
    if job is None:
        answer = connection.get("/v1/jobs", query, Jobs)
        lines = chain(
            _list_lines(answer, offset, is_filtered=bool(search or since or offset)),
            reporting.kept_note(answer.kept_seconds, since, "Runs"),
        )
    else:
        answer = connection.get("/v1/job", query, Job)
        lines = _job_lines(answer, offset, ranks=ranks, kernels=kernels)
    print_answer(answer, as_json, lines)


def _list_lines(answer: Jobs, offset: int, *, is_filtered: bool) -> Iterator[str]:
    if not answer.jobs:
        advice = "A job appears here once it compiles with COMPILE_CACHE_URL set."
        yield "No job matches." if is_filtered else f"No job has run recently. {advice}"
        return
    rows = [
        [
            "Job",
            "Run",
            "Namespace",
            "Last seen",
            "Ranks",
            "Avoided",
            "Served",
            "Saved",
            "Compiling",
            "",
        ]
    ]
    rows += [
        [
            *(
                _name(job),
                str(job.run),
                job.namespace,
                moment(job.last_time),
                f"{job.rank_count:,}",
            ),
            *(
                percent(job.avoided_share),
                reporting.served(job),
                duration(job.saved_seconds),
                duration(job.compile_seconds),
            ),
            counted(job.disagreeing_ranks, "rank disagrees", "ranks disagree")
            if job.disagreeing_ranks
            else "",
        ]
        for job in answer.jobs
    ]
    yield from table(rows, "<><<>>>>><")
    yield from more(len(answer.jobs), offset, answer.total, "run")


def _name(job: JobSummary) -> str:
    return job.job + f" ({job.script})" * (job.script not in ("", job.job))


def _job_lines(job: Job, offset: int, *, ranks: bool, kernels: bool) -> Iterator[str]:
    place = "" if job.namespace == DEFAULT_NAMESPACE else f" in {job.namespace}"
    torch = f", torch {job.torch_version}" if job.torch_version else ""
    yield Heading(f"Job {_name(job)}{place}, run {job.run}")
    yield f"  {counted(job.rank_count, 'rank')} from {moment(job.first_time)}{torch}"
    avoided, served = percent(job.avoided_share), reporting.served(job)
    yield f"  {avoided} of compile time avoided; {served} functions served"
    waited = f", waited {duration(job.waited_seconds)}" if job.waits else ""
    yield (
        f"  {percent(job.hit_rate)} of {counted(job.lookups, 'lookup')} hit; together the ranks "
        f"saved {duration(job.saved_seconds)}, compiled for {duration(job.compile_seconds)}{waited}"
    )
    if odd := [rank.rank for rank in job.ranks if rank.disagrees]:
        which = listed("rank", describe_ranks(ranges_of(odd)), len(odd))
        yield f"  ! {which.capitalize()} compiled what other ranks did not have to."
    yield ""
    yield from _rank_lines(job) if ranks else _timeline_lines(job, offset, kernels=kernels)


def _rank_lines(job: Job) -> list[str]:
    counts = ("hits", "local_hits", "misses", "bypasses", "errors", "timeouts")
    times = ("saved_seconds", "compile_seconds", "waited_seconds")
    headings = "Rank Host Hits Local Misses Bypasses Errors Timeouts Saved Compiling Waiting"
    rows = [
        [
            *("!" if rank.disagrees else "", str(rank.rank), rank.host),
            *(f"{getattr(rank, name):,}" for name in counts),
            *(duration(getattr(rank, name)) for name in times),
        ]
        for rank in job.ranks
    ]
    return table([["", *headings.split()], *rows], "<><" + ">" * 9)


def _timeline_lines(job: Job, offset: int, *, kernels: bool) -> Iterator[str]:
    steps = [step for step in job.steps if kernels or not _is_routine(step)]
    rows = [["", "Start", "Layer", "Function", "Outcome", "Ranks", "Time on a rank"]]
    rows += [
        [
            *("!" if step.disagrees else "", f"+{duration(step.start - job.first_time)}"),
            *(step.kind, shortened(step.function, MAX_FUNCTION_LENGTH), _outcome(step)),
            "all" if step.rank_count == job.rank_count > 1 else _ranks(step),
            _cost(step),
        ]
        for step in steps
    ]
    yield from table(rows, "<><<<<<")
    if hidden := len(job.steps) - len(steps):
        yield f"--kernels shows {counted(hidden, 'more step')} within these."
    yield from more(len(job.steps), offset, job.total_steps, "step")
    if job.causes:
        yield ""
        yield Heading("Why it compiled, starting with what cost the most time")
        for cause in job.causes[:MAX_CAUSES]:
            yield from reporting.cause_lines(cause, name_jobs=False)
        if len(job.causes) > MAX_CAUSES:
            yield ""
            yield "Run `cachectl explain --job` to see the other causes."
    if job.catching_up:
        yield reporting.CATCHING_UP


def _is_routine(step: Step) -> bool:
    return step.nested and step.kind not in GRAPH_KINDS and step.outcome in ("hit", "miss")


def _outcome(step: Step) -> str:
    words = "local hit" if 0 < step.events == step.local_hits else step.outcome.replace("_", " ")
    times = round(step.events / step.rank_count)
    return f"{words} x{times:,}" if times > 1 else words


def _ranks(step: Step) -> str:
    ranges = describe_ranks(step.ranks)
    return ", ".join(ranges) if len(ranges) <= 3 else counted(step.rank_count, "rank")


def _cost(step: Step) -> str:
    times = {
        "waited": step.waited_seconds,
        "compiled": step.compile_seconds,
        "saved": step.saved_seconds,
    }
    spent = {verb: seconds for verb, seconds in times.items() if seconds}
    shown = spent or {"took": step.lookup_seconds}
    words = ", ".join(f"{verb} {duration(s / step.rank_count)}" for verb, s in shown.items())
    return f"({words})" if step.nested else words
