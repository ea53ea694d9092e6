"""`cachectl stats`"""

import click

from compile_cache.cli.connection import Connection, print_json
from compile_cache.cli.options import json_option, namespace_option, url_option
from compile_cache.cli.text import duration, printable, size
from compile_cache.protocol.reports import Counts, Stats


@click.command()
@namespace_option
@json_option
@url_option
def stats(namespace: str | None, as_json: bool, url: str) -> None:
    """Show hits, misses, time saved and what is stored."""
    answer = Connection(url).get("/v1/stats", {"namespace": namespace}, Stats)
    if as_json:
        print_json(answer)
    else:
        _print_table(answer)


def _print_table(answer: Stats) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    columns = [("Total", _cells(answer))]
    columns += [(printable(kind), _cells(counts)) for kind, counts in sorted(answer.kinds.items())]
    table = Table("", box=box.SIMPLE_HEAD, show_edge=False)
    for heading, _ in columns:
        table.add_column(heading, justify="right", overflow="fold")
    for label in columns[0][1]:
        table.add_row(label, *(cells[label] for _, cells in columns))
    Console(markup=False, emoji=False, highlight=False).print(table)


def _cells(counts: Counts) -> dict[str, str]:
    served = counts.hits + counts.local_hits
    lookups = served + counts.misses + counts.bypasses + counts.errors + counts.timeouts
    return {
        "Time saved": duration(counts.saved_seconds),
        "Hit rate": f"{served / lookups:.1%}" if lookups else "-",
        "Hits": f"{counts.hits:,}",
        "Local hits": f"{counts.local_hits:,}",
        "Misses": f"{counts.misses:,}",
        "Bypasses": f"{counts.bypasses:,}",
        "Errors": f"{counts.errors:,}",
        "Timeouts": f"{counts.timeouts:,}",
        "Store failures": f"{counts.store_failures:,}",
        "Mismatches": f"{counts.mismatches:,}",
        "Served": size(counts.served_bytes),
        "Entries": f"{counts.entries:,}",
        "Variants": f"{counts.variants:,}",
        "Stored": size(counts.stored_bytes),
    }


COMMANDS = [stats]
