"""`cachectl explain`"""

from collections.abc import Iterator
from itertools import groupby

import click

from compile_cache.cli.connection import Connection, print_json
from compile_cache.cli.options import json_option, namespace_option, text, url_option
from compile_cache.cli.text import counted, printable, size
from compile_cache.protocol.admin import EntrySummary, Explained, Explanation
from compile_cache.protocol.names import DEFAULT_NAMESPACE

SHORT_KEY_LENGTH = 12
# Longer lists are cut short here; --json has them whole.
MAX_REASONS = 12
MAX_LISTED = 4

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
@click.option("--job", type=text, metavar="JOB", help="Explain all that this job did not hit.")
@namespace_option
@json_option
@url_option
def explain(
    key: str | None, job: str | None, namespace: str | None, as_json: bool, url: str
) -> None:
    """Say why a key, or a job's lookups, did not hit.

    KEY may be the start of a key.
    """
    if (key is None) == (job is None):
        raise click.UsageError("give either a KEY or --job JOB")
    query = {"key": key, "job": job, "namespace": namespace}
    answer = Connection(url).get("/v1/explain", query, Explained)
    if as_json:
        print_json(answer)
        return
    for line in _lines(answer):
        is_heading = not line.startswith(" ")
        click.secho(printable(line), bold=is_heading or None)


def _lines(answer: Explained) -> Iterator[str]:
    counts = [
        counted(answer.outcomes[name], singular, name.replace("_", " "))
        for name, singular in _OUTCOMES.items()
        if name in answer.outcomes
    ]
    subject = f"Key {answer.key}" if answer.key else f"Job {answer.job}"
    yield f"{subject}: {', '.join(counts) or 'no recent lookups'}"
    if answer.key:
        yield from map(_entry_line, answer.entries)
        if not answer.entries:
            yield "  not stored"
    for explanation in answer.explanations:
        yield ""
        yield from _explanation_lines(explanation, name_jobs=answer.key is not None)
    if answer.routine_misses:
        kinds = sorted(answer.routine_misses.items())
        misses = [counted(count, f"{kind} miss", f"{kind} misses") for kind, count in kinds]
        yield ""
        yield f"Kernels and probes: {', '.join(misses)}"


def _entry_line(entry: EntrySummary) -> str:
    line = f"  {_title(entry.kind, entry.function, entry.namespace)}: {entry.status}"
    if entry.writer and entry.writer.job:
        line += f" by job {entry.writer.job}"
    if entry.variants:
        line += f" ({counted(entry.variants, 'variant')}, {size(entry.stored_bytes)})"
    return line


def _explanation_lines(explanation: Explanation, name_jobs: bool) -> Iterator[str]:
    details = [_listed("rank", _ranges(explanation.ranks), len(explanation.ranks))]
    if name_jobs:
        details.append(_listed("job", explanation.jobs, len(explanation.jobs)))
    elif keys := explanation.keys:
        details.append(_listed("key", [key[:SHORT_KEY_LENGTH] for key in keys], len(keys)))
    title = _title(explanation.kind, explanation.function, explanation.namespace)
    times = f" {explanation.events:,} times" if explanation.events > 1 else ""
    yield f"{title}: {explanation.outcome.replace('_', ' ')}{times} ({'; '.join(details)})"
    for reason in explanation.reasons[:MAX_REASONS]:
        yield f"  {reason}"
    if len(explanation.reasons) > MAX_REASONS:
        yield f"  and {len(explanation.reasons) - MAX_REASONS} more; --json has them all"
    if explanation.nearest_key:
        yield f"  (compared with {explanation.nearest_key[:SHORT_KEY_LENGTH]})"
    if explanation.remedy:
        yield f"  To cache it: {explanation.remedy}"


def _title(kind: str, function: str, namespace: str) -> str:
    title = f"{kind} {function}" if function else kind
    return title if namespace == DEFAULT_NAMESPACE else f"{title} in {namespace}"


def _listed(noun: str, items: list[str], count: int) -> str:
    shown = ", ".join(items[:MAX_LISTED])
    rest = f", ... {count:,} in all" if len(items) > MAX_LISTED else ""
    return f"{noun}{'' if count == 1 else 's'} {shown}{rest}"


def _ranges(numbers: list[int]) -> list[str]:
    """[0, 1, 2, 5] gives ["0-2", "5"]."""
    runs = (
        [number for _, number in run]
        for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    )
    return [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]


COMMANDS = [explain]
