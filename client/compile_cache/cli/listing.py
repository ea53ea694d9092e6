"""Prints lines and tables."""

import json
import time
from collections.abc import Iterable, Sequence

import click
import msgspec

from compile_cache.cli.text import aligned, printable


class Heading(str):
    """A line that is printed in bold."""


def moment(seconds_since_epoch: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds_since_epoch))


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        click.secho(printable(line), bold=isinstance(line, Heading) or None)


def table(rows: Sequence[Sequence[str]], alignment: str) -> list[str]:
    """The first row is the headings."""
    headings, *rest = aligned(rows, alignment)
    return [Heading(headings), *rest]


def ruled(headings: Sequence[str], rows: Sequence[Sequence[str]], if_empty: str = "") -> list[str]:
    rule = ["-" * len(heading) for heading in headings]
    return table([headings, rule, *rows], "<" * len(headings)) if rows else [if_empty]


def print_answer(answer: msgspec.Struct, as_json: bool, lines: Iterable[str]) -> None:
    if as_json:
        # Escaping all but ASCII keeps users' control characters away from the terminal.
        click.echo(json.dumps(msgspec.to_builtins(answer), indent=2))
    else:
        print_lines(lines)
