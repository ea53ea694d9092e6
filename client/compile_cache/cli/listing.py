"""Prints a list as a table."""

import sys
import time
from collections.abc import Sequence

import click

from compile_cache.cli.text import printable


def moment(seconds_since_epoch: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds_since_epoch))


def print_rows(headings: Sequence[str], rows: Sequence[Sequence[str]], if_empty: str) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    if not rows:
        click.echo(if_empty)
        return
    columns = (Column(heading, overflow="fold") for heading in headings)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    # In a pipe a row stays on one line, for grep.
    width = None if sys.stdout.isatty() else 10_000
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)
