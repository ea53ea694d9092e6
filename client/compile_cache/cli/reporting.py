"""What `stats`, `jobs` and `explain` share."""

import sys
from collections.abc import Iterator, Sequence

import click
from msgspec import structs

from compile_cache.cli.connection import Connection, Query, with_query
from compile_cache.cli.listing import Heading, print_lines
from compile_cache.cli.options import (
    json_option,
    namespace_option,
    together,
    url_option,
    value_option,
)
from compile_cache.cli.text import SHORT_KEY, counted, duration
from compile_cache.protocol.admin import Explanation
from compile_cache.protocol.names import DEFAULT_NAMESPACE
from compile_cache.protocol.reports import (
    MAX_PAGE,
    Activity,
    RankedCause,
    describe_ranks,
    ranges_of,
)
from compile_cache.quantities import parse_span

# Longer lists are cut short here; --json has them whole.
MAX_REASONS = 12
MAX_LISTED = 4
CATCHING_UP = "Some recent misses are still being explained."


def _since(text: str) -> str:
    if (seconds := parse_span(text)) <= 0:
        raise ValueError(f"{text!r} must be longer than zero")
    return repr(seconds)


since_option = value_option(
    "--since", "AGE", "Look only this far back, such as 30m, 36h or 7d.", _since
)
csv_option = click.option("--csv", "as_csv", is_flag=True, help="Print every row as CSV.")
limit_option = value_option(
    "--limit", "COUNT", "Show at most this many rows.", click.IntRange(1, MAX_PAGE)
)
offset_option = value_option(
    "--offset", "COUNT", "Skip this many rows first.", click.IntRange(0), default=0
)
# The last options of a paged report.
report_options = together(
    limit_option, offset_option, namespace_option, json_option, csv_option, url_option
)


def refuse_together(**given: object) -> None:
    if len(names := [f"--{name}" for name, value in given.items() if value]) > 1:
        raise click.UsageError(f"{' and '.join(names)} cannot be used together")


def print_csv(connection: Connection, name: str, query: Query) -> None:
    content = connection.request("GET", with_query(f"/v1/{name}.csv", query)).data
    if sys.stdout.isatty():
        print_lines(content.decode("utf-8-sig", "replace").splitlines())
    else:
        click.echo(content, nl=False)


def more(shown: int, offset: int, total: int, noun: str) -> Iterator[str]:
    if (end := offset + shown) < total:
        yield ""
        yield f"Showing {shown:,} of {counted(total, noun)}; use --offset {end} for the next."


def title(kind: str, function: str, namespace: str) -> str:
    words = f"{kind} {function}" if function else kind
    return words if namespace == DEFAULT_NAMESPACE else f"{words} in {namespace}"


def listed(noun: str, items: Sequence[str], count: int) -> str:
    shown = ", ".join(items[:MAX_LISTED])
    rest = f", ... {count:,} in all" if len(items) > MAX_LISTED else ""
    return f"{noun}{'' if count == 1 else 's'} {shown}{rest}"


def outcome_words(explanation: Explanation) -> str:
    times = f" {explanation.events:,} times" if explanation.events > 1 else ""
    return explanation.outcome.replace("_", " ") + times


def reason_lines(explanation: Explanation) -> Iterator[str]:
    for reason in explanation.reasons[:MAX_REASONS]:
        yield f"  {reason}"
    if len(explanation.reasons) > MAX_REASONS:
        yield f"  and {len(explanation.reasons) - MAX_REASONS} more; use --json to see them all"
    if explanation.where:
        yield f"  at {explanation.where}"
    if explanation.nearest_key:
        yield f"  (compared with {explanation.nearest_key[:SHORT_KEY]})"
    if explanation.remedy:
        yield f"  To cache it: {explanation.remedy}"
    elif explanation.advice:
        yield f"  What to do: {explanation.advice}"


def served(counts: Activity) -> str:
    return f"{counts.functions_served:,} of {counts.functions:,}"


def kept_note(kept_seconds: float | None, since: str | None, what: str) -> Iterator[str]:
    if kept_seconds and since:
        yield f"{what} are kept for only {kept_seconds / 86400:.3g} days; see --event-ttl."


def cause_lines(cause: RankedCause, *, name_jobs: bool) -> Iterator[str]:
    functions = ", ".join(cause.functions[:2]) + (", ..." if len(cause.functions) > 2 else "")
    subject = title(cause.kind, functions, cause.namespace)
    yield ""
    yield Heading(f"{duration(cause.compile_seconds)}  {subject}: {outcome_words(cause)}")
    if cause.where and cause.functions[1:]:
        cause = structs.replace(cause, where=f"{cause.where}, for {cause.function}")
    yield from reason_lines(cause)
    ranks = listed("rank", describe_ranks(ranges_of(cause.ranks)), len(cause.ranks))
    if name_jobs and cause.jobs:
        names = [f"{each.job} run {each.run}" for each in cause.runs] or cause.jobs
        names[0] += f" ({ranks})" * bool(cause.ranks)
        yield f"  Seen in: {', '.join(names)}"
    elif cause.ranks:
        yield f"  On {ranks}"
