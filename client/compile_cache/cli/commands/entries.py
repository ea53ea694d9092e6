"""`cachectl ls` and `cachectl show`"""

import re
from collections.abc import Iterator
from contextlib import suppress

import click

from compile_cache.cli.connection import Connection
from compile_cache.cli.entry_table import entry_table
from compile_cache.cli.failure import Failure
from compile_cache.cli.listing import moment, print_answer, ruled
from compile_cache.cli.options import json_option, namespace_option, text, url_option, value_option
from compile_cache.cli.text import SHORT_KEY, counted, duration, size
from compile_cache.protocol.admin import parse_key_prefix
from compile_cache.protocol.inventory import (
    DEFAULT_PAGE_ENTRIES,
    KINDS,
    MAX_PAGE_ENTRIES,
    SORTS,
    EntryDetails,
    EntryPage,
)
from compile_cache.protocol.parts import OPAQUE, Parts

_PARTS_SHOWN = 20
_OF_THE_CALL = re.compile(r"\b(argument|inputs?|function|graph)\b")

kind_option = value_option("--kind", "KIND", "Include only this layer, such as fx.")


@click.command()
@click.argument("search", type=text, required=False)
@value_option("--key", "KEY", "List only keys that start with this.")
@value_option("--function", "TEXT", "List only functions whose name contains this.")
@value_option("--job", "JOB", "List only what this job wrote.")
@value_option("--writer", "NAME", "List only what this token wrote.")
@kind_option
@namespace_option
@click.option(
    "--pinned/--unpinned", default=None, help="List only pinned, or only unpinned, entries."
)
@click.option(
    "--limit",
    "-n",
    type=click.IntRange(1),
    default=DEFAULT_PAGE_ENTRIES,
    show_default=True,
    metavar="N",
    help="List at most this many entries.",
)
@click.option("--all", "everything", is_flag=True, help="List every entry that matches.")
@click.option(
    "--sort",
    type=click.Choice(SORTS, case_sensitive=False),
    help="Order by this, the largest or latest first, or by name from A to Z.",
)
@click.option("--reverse", is_flag=True, help="Turn the order around.")
@value_option("--after", "NEXT", "Continue from the `next` value that --json printed.")
@json_option
@url_option
def ls(
    pinned: bool | None,
    limit: int,
    everything: bool,
    sort: str | None,
    reverse: bool,
    after: str | None,
    as_json: bool,
    url: str,
    **filters: str | None,
) -> None:
    """List stored entries, newest first.

    SEARCH is any part of a function's or a job's name, or the start of a key.
    """
    if after and (sort or reverse):
        raise click.UsageError("--after is for the usual order; with --sort, raise --limit")
    connection = Connection(url)
    query = {**filters, "pinned": None if pinned is None else str(pinned)}
    found = EntryPage(next=after)
    while everything or len(found.entries) < limit:
        wanted = min(
            MAX_PAGE_ENTRIES, MAX_PAGE_ENTRIES if everything else limit - len(found.entries)
        )
        paging = {"limit": str(wanted), "after": found.next}
        if sort or reverse:
            order = "-" * (reverse == (sort == "name")) + (sort or "stored")
            paging = {"limit": str(wanted), "sort": order, "offset": str(len(found.entries))}
        page = connection.get("/v1/entries", query | paging, EntryPage)
        found.entries += page.entries
        found.next, found.total = page.next, page.total
        if not (page.next or (page.entries and len(found.entries) < (page.total or 0))):
            break
    if found.next:
        with suppress(Failure):  # an older server cannot count
            counting = {"sort": "-stored", "limit": "1"}
            found.total = connection.get("/v1/entries", query | counting, EntryPage).total
    elif found.total is None and not after:
        found.total = len(found.entries)
    nothing = "No entry matches." if any(query.values()) else "Nothing is stored."
    if (kind := (filters["kind"] or "").strip().lower()) and kind not in KINDS:
        nothing += f" The usual kinds are {', '.join(KINDS)}."
    print_answer(found, as_json, entry_table(found.entries, nothing, sort or ""))
    if (found.next or len(found.entries) < (found.total or 0)) and not as_json:
        total = f", {found.total:,} in all" if found.total else ""
        advice = "narrow the search, or give --limit or --all"
        click.echo(f"There are more entries{total}; {advice}.", err=True)


@click.command()
@click.argument("key", type=parse_key_prefix)
@kind_option
@click.option("--parts", is_flag=True, help="Show all of the key's parts.")
@namespace_option
@json_option
@url_option
def show(
    key: str, kind: str | None, parts: bool, namespace: str | None, as_json: bool, url: str
) -> None:
    """Show an entry's variants, kernels and key.

    KEY may be the start of a key.
    """
    query = {"kind": kind, "namespace": namespace}
    entry = Connection(url).get(f"/v1/entries/{key}", query, EntryDetails)
    print_answer(entry, as_json, _lines(entry, all_parts=parts))


def _lines(entry: EntryDetails, *, all_parts: bool) -> Iterator[str]:
    yield from _field_lines(_summary(entry))
    if entry.variant_details:
        yield from ("", f"{counted(entry.variants, 'variant')}:", *_variant_table(entry))
    if entry.needs:
        needs = counted(entry.needs_count, "entry", "entries")
        some = f", of which the first {len(entry.needs):,}" * (len(entry.needs) < entry.needs_count)
        yield from ("", f"Needs {needs} ({size(entry.needs_bytes)}){some}:")
        yield from entry_table(entry.needs)
    if entry.parts:
        # What the function was called with matters most, and options least.
        ordered = sorted(entry.parts, key=lambda it: (not _OF_THE_CALL.search(it), "option" in it))
        shown = (
            list(entry.parts)
            if all_parts or len(ordered) <= _PARTS_SHOWN
            else ordered[:_PARTS_SHOWN]
        )
        parts = {subject: _short(entry.parts[subject]) for subject in shown}
        yield from ("", "The key's parts:", *_field_lines(parts, "  "))
        if more := len(ordered) - len(shown):
            yield f"  --parts shows {more:,} more."
    if entry.removals:
        rows = [[moment(each.at), each.cause, each.by, each.reason] for each in entry.removals]
        columns = zip(["When", "What", "By", "Why"], *rows, strict=True)
        headings, *cells = zip(*(column for column in columns if any(column[1:])), strict=True)
        yield from ("", "Removals:", *ruled(headings, cells))


def _summary(entry: EntryDetails) -> Parts:
    fields = {"Key": entry.key, "Namespace": entry.namespace, "Kind": entry.kind}
    if entry.variants:
        fields |= {
            "Function": entry.function,
            "Size": size(entry.stored_bytes),
            "Compile": duration(entry.compile_seconds),
            "Hits": f"{entry.hits:,}",
            "Last used": moment(entry.used_at) if entry.used_at else "",
        }
    else:
        fields |= {"Function": entry.function} if entry.function else {}
        fields["State"] = entry.status
    if entry.pinned_at is not None:
        fields["Pinned"] = moment(entry.pinned_at) + f" by {entry.pinned_by}" * bool(
            entry.pinned_by
        )
    return fields


def _variant_table(entry: EntryDetails) -> list[str]:
    headings = ["Variant", "Stored", "Size", "Compile", "Writer", "Job", "Rank", "Host", "Torch"]
    rows = [
        [
            variant.variant[:SHORT_KEY],
            moment(variant.stored_at),
            size(variant.stored_bytes),
            duration(variant.compile_seconds),
            variant.writer,
            variant.source.job,
            str(variant.source.rank),
            variant.source.host,
            variant.source.torch_version,
        ]
        for variant in entry.variant_details
    ]
    return ruled(headings, rows)


def _short(value: str) -> str:
    return value[: SHORT_KEY + 1] if value.startswith(OPAQUE) else value


def _field_lines(fields: Parts, indent: str = "") -> list[str]:
    width = min(40, max(map(len, fields)))
    return [f"{indent}{name:<{width}}  {value}".rstrip() for name, value in fields.items()]
