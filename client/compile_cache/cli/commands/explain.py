"""`cachectl explain`"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

import click

from compile_cache.cli import reporting
from compile_cache.cli.connection import Connection
from compile_cache.cli.listing import Heading, moment, print_answer
from compile_cache.cli.options import text, value_option
from compile_cache.cli.reporting import listed, title
from compile_cache.cli.text import SHORT_KEY, counted, duration, size
from compile_cache.protocol.admin import EntrySummary, Explained, Explanation, parse_key_prefix
from compile_cache.protocol.causes import precedence, subject_of
from compile_cache.protocol.reports import Causes, describe_ranks, ranges_of

DEFAULT_CAUSES = 10

_OUTCOMES = {
    "hits": "hit",
    "local_hits": "local hit",
    "misses": "miss",
    "bypasses": "bypass",
    "errors": "error",
    "timeouts": "timeout",
    "store_failures": "store failure",
    "mismatches": "mismatch",
}


@click.command()
@click.argument("key", type=text, required=False)
@value_option("--job", "JOB", "Explain every lookup of this job that did not hit.")
@reporting.since_option
@reporting.report_options
def explain(
    key: str | None,
    job: str | None,
    since: str | None,
    limit: int | None,
    offset: int,
    namespace: str | None,
    as_json: bool,
    as_csv: bool,
    url: str,
) -> None:
    """Say why a key, a job or the fleet did not hit.

    KEY may be the start of a key. With no KEY and no --job, causes are ranked by the compile time
    that they cost.
    """
    reporting.refuse_together(json=as_json, csv=as_csv)
    if key is not None and job is not None:
        raise click.UsageError("give either a KEY or --job JOB, not both")
    if key is not None:
        try:
            parse_key_prefix(key)
        except ValueError as error:
            raise click.UsageError(f"{error}; for a job, use --job") from None
    is_ranking = key is None and job is None
    if not is_ranking and (since or limit or offset or as_csv):
        raise click.UsageError(
            "--since, --limit, --offset and --csv cannot be used with KEY or --job"
        )
    query = {"key": key, "job": job, "namespace": namespace, "since": since}
    if as_csv:
        reporting.print_csv(Connection(url), "causes", query)
        return
    answer: Causes | Explained
    lines: Iterator[str]
    if is_ranking:
        page = {"limit": str(limit or DEFAULT_CAUSES), "offset": str(offset)}
        answer = Connection(url).get("/v1/causes", query | page, Causes)
        lines = chain(
            _ranking_lines(answer, offset),
            reporting.kept_note(answer.kept_seconds, since, "Causes"),
        )
    else:
        answer = Connection(url).get("/v1/explain", query, Explained)
        lines = _lines(answer)
    print_answer(answer, as_json, lines)


def _ranking_lines(answer: Causes, offset: int) -> Iterator[str]:
    cost = f"{counted(answer.total, 'cause')} cost {duration(answer.compile_seconds)} of compiling"
    yield Heading(f"{cost if answer.total else 'Nothing missed'} since {moment(answer.start or 0)}")
    for cause in answer.causes:
        yield from reporting.cause_lines(cause, name_jobs=True)
    yield from reporting.more(len(answer.causes), offset, answer.total, "cause")
    if answer.catching_up:
        yield reporting.CATCHING_UP


def _lines(answer: Explained) -> Iterator[str]:
    counts = [
        counted(answer.outcomes[name], singular, name.replace("_", " "))
        for name, singular in _OUTCOMES.items()
        if name in answer.outcomes
    ]
    subject = f"Key {answer.key}" if answer.key else f"Job {answer.job}"
    yield Heading(f"{subject}: {', '.join(counts) or 'no recent lookups'}")
    if answer.key:
        yield from map(_entry_line, answer.entries)
        if not answer.entries:
            yield "  It is not stored."
    for explanation, along in _by_change(answer.explanations):
        yield ""
        yield from _explanation_lines(explanation, name_jobs=answer.key is not None)
        if along:
            yield f"  The same cause accounts for its {' and '.join(along)} lookups."
    if answer.routine_misses:
        kinds = sorted(answer.routine_misses.items())
        misses = [counted(count, f"{kind} miss", f"{kind} misses") for kind, count in kinds]
        yield ""
        yield f"Kernels and probes: {', '.join(misses)}"


def _by_change(explanations: list[Explanation]) -> Iterator[tuple[Explanation, list[str]]]:
    """Yields each that stands for a change, with the other layers that went the same way."""
    alike = defaultdict(list)
    for each in explanations:
        alike[subject_of(each), each.run].append(each)
    for each in explanations:
        others = alike[subject, each.run] if (subject := subject_of(each)) else []
        if each.kind == min(others, key=precedence, default=each).kind:
            yield each, sorted({other.kind for other in others} - {each.kind})


def _entry_line(entry: EntrySummary) -> str:
    line = f"  {title(entry.kind, entry.function, entry.namespace)}: {entry.status}"
    if entry.writer and entry.writer.job:
        line += f" by job {entry.writer.job}"
    if entry.variants:
        line += f" ({counted(entry.variants, 'variant')}, {size(entry.stored_bytes)})"
    return line


def _explanation_lines(explanation: Explanation, name_jobs: bool) -> Iterator[str]:
    details = [listed("rank", describe_ranks(ranges_of(explanation.ranks)), len(explanation.ranks))]
    if name_jobs:
        details.append(listed("job", explanation.jobs, len(explanation.jobs)))
    elif keys := explanation.keys:
        details.append(listed("key", [key[:SHORT_KEY] for key in keys], len(keys)))
    subject = title(explanation.kind, explanation.function, explanation.namespace)
    yield Heading(f"{subject}: {reporting.outcome_words(explanation)} ({'; '.join(details)})")
    yield from reporting.reason_lines(explanation)
