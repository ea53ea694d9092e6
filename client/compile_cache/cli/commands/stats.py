"""`cachectl stats`"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import click
import msgspec

from compile_cache.cli.connection import Connection
from compile_cache.cli.failure import ExitCode, Failure
from compile_cache.cli.listing import Heading, moment, print_answer, print_lines, table
from compile_cache.cli.options import json_option, namespace_option, url_option, value_option
from compile_cache.cli.reporting import csv_option, print_csv, refuse_together, served, since_option
from compile_cache.cli.text import aligned, counted, duration, latency, percent, printable, size
from compile_cache.protocol.reports import Counts, Stats, parse_grouping
from compile_cache.quantities import parse_seconds

_HEADINGS = {"kind": "Layer", "namespace": "Namespace", "torch_version": "Torch"}


def _interval(text: str) -> float:
    if not 0.1 <= (seconds := parse_seconds(text)) <= 86400:
        raise ValueError(f"{text!r} is not between 0.1 s and a day")
    return seconds


@click.command()
@since_option
@value_option(
    "--by",
    "WHAT",
    "Show a row for each layer (the default), namespace or torch-version.",
    parse_grouping,
    default="layer",
)
@click.option("--watch", is_flag=True, help="Refresh the figures until you press Ctrl-C.")
@value_option(
    "--interval",
    "TIME",
    "Refresh this often with --watch. The default is 2s.",
    _interval,
    default="2s",
)
@namespace_option
@json_option
@csv_option
@url_option
def stats(
    since: str | None,
    by: str,
    watch: bool,
    interval: float,
    namespace: str | None,
    as_json: bool,
    as_csv: bool,
    url: str,
) -> None:
    """Show hits, misses, time saved and what is stored."""
    refuse_together(json=as_json, csv=as_csv)
    refuse_together(watch=watch, csv=as_csv)
    connection, query = Connection(url), {"namespace": namespace, "since": since}

    def show() -> None:
        answer = connection.get("/v1/stats", query, Stats)
        if as_json and watch:
            click.echo(json.dumps(msgspec.to_builtins(answer)))
        elif watch:
            click.clear()
            ending = "Press Ctrl-C to stop." if sys.stdout.isatty() else ""
            print_lines([*_lines(answer, by), "", f"As of {moment(time.time())}. {ending}", ""])
        else:
            print_answer(answer, as_json, _lines(answer, by))

    if as_csv:
        print_csv(connection, "stats", {**query, "by": by})
    elif watch:
        with suppress(KeyboardInterrupt):
            _watch(show, interval)
    else:
        show()


def _watch(show: Callable[[], None], interval: float) -> None:
    """Outlasts a server's restart, but does not wait for one that never answered."""
    show()
    while True:
        time.sleep(interval)
        try:
            show()
        except Failure as failure:
            if failure.exit_code != ExitCode.UNAVAILABLE:
                raise
            click.echo(f"cachectl: {printable(str(failure))}", err=True)


def _lines(answer: Stats, by: str) -> Iterator[str]:
    yield Heading("All time" if answer.start is None else f"Since {moment(answer.start)}")
    yield from aligned([(f"  {label}", value) for label, value in _summary(answer)], "<<")
    if groups := answer.by(by):
        columns = {name: _cells(counts, by) for name, counts in sorted(groups.items())}
        headings = [_HEADINGS[by], *_cells(answer, by)]
        rows = [[name, *cells.values()] for name, cells in columns.items()]
        yield ""
        yield from table([headings, *rows], "<" + ">" * len(headings))


def _summary(answer: Stats) -> Iterator[tuple[str, str]]:
    """What is rare is left out while it is zero, as `ccache -s` does."""
    yield "Compile time avoided", percent(answer.avoided_share)
    yield "Functions served", served(answer)
    yield "Time saved", duration(answer.saved_seconds)
    yield "Time compiling", duration(answer.compile_seconds)
    if answer.waits:
        waits = counted(answer.waits, "wait")
        yield "Time waiting", f"{duration(answer.waited_seconds)} in {waits} for other machines"
    yield (
        "Hit rate",
        f"{percent(answer.hit_rate)} of {counted(answer.lookups, 'lookup')}, in all layers",
    )
    yield "Hits", f"{answer.hits:,} ({size(answer.served_bytes)} served)"
    for name in ("local_hits", "misses", "bypasses", "errors"):
        yield name.replace("_", " ").capitalize(), f"{getattr(answer, name):,}"
    for name in ("timeouts", "store_failures", "mismatches"):
        if count := getattr(answer, name):
            yield name.replace("_", " ").capitalize(), f"{count:,}"
    if answer.latency:
        percentiles = msgspec.structs.asdict(answer.latency).items()
        yield "Latency", ", ".join(f"{name} {latency(seconds)}" for name, seconds in percentiles)
    yield "Entries", f"{answer.entries:,} ({counted(answer.variants, 'variant')})"
    yield "Stored", _stored(answer)
    if answer.evictions:
        yield "Evicted", f"{counted(answer.evictions, 'variant')} ({size(answer.evicted_bytes)})"


def _cells(counts: Counts, by: str) -> dict[str, str]:
    cells = {
        "Rate": percent(counts.hit_rate),
        "Hits": f"{counts.hits:,}",
        "Local": f"{counts.local_hits:,}",
        "Misses": f"{counts.misses:,}",
        "Bypasses": f"{counts.bypasses:,}",
        "Errors": f"{counts.errors:,}",
        "Timeouts": f"{counts.timeouts:,}",
        "Saved": duration(counts.saved_seconds),
    }
    return cells if by == "torch_version" else cells | {"Stored": _stored(counts)}


def _stored(counts: Counts) -> str:
    if not counts.max_bytes:
        return size(counts.stored_bytes)
    share = percent(counts.stored_bytes / counts.max_bytes)
    return f"{size(counts.stored_bytes)} of {size(counts.max_bytes)} ({share})"
