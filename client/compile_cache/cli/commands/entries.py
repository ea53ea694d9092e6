"""`cachectl ls` and `cachectl show`"""

import click

from compile_cache.cli.connection import Connection, print_json
from compile_cache.cli.entry_table import print_entries
from compile_cache.cli.listing import moment, print_rows
from compile_cache.cli.options import json_option, namespace_option, text, url_option
from compile_cache.cli.text import SHORT_KEY, counted, duration, printable, size
from compile_cache.protocol.admin import parse_key_prefix
from compile_cache.protocol.inventory import (
    DEFAULT_PAGE_ENTRIES,
    KINDS,
    MAX_PAGE_ENTRIES,
    EntryDetails,
    EntryPage,
)
from compile_cache.protocol.parts import OPAQUE, Parts

kind_option = click.option(
    "--kind", type=text, metavar="KIND", help="Include only this layer, such as fx."
)


@click.command()
@click.argument("search", type=text, required=False)
@click.option("--key", type=text, metavar="KEY", help="List only keys that start with this.")
@click.option(
    "--function", type=text, metavar="TEXT", help="List only functions whose name contains this."
)
@click.option("--job", type=text, metavar="JOB", help="List only what this job wrote.")
@click.option("--writer", type=text, metavar="NAME", help="List only what this token wrote.")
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
    "--after", type=text, metavar="NEXT", help="Continue from the `next` value that --json printed."
)
@json_option
@url_option
def ls(
    pinned: bool | None,
    limit: int,
    everything: bool,
    after: str | None,
    as_json: bool,
    url: str,
    **filters: str | None,
) -> None:
    """List stored entries, newest first.

    SEARCH is any part of a function's or a job's name, or the start of a key.
    """
    connection = Connection(url)
    query = {**filters, "pinned": None if pinned is None else str(pinned)}
    found = EntryPage(next=after)
    while everything or len(found.entries) < limit:
        wanted = min(
            MAX_PAGE_ENTRIES, MAX_PAGE_ENTRIES if everything else limit - len(found.entries)
        )
        paging = {"limit": str(wanted), "after": found.next}
        page = connection.get("/v1/entries", query | paging, EntryPage)
        found.entries += page.entries
        found.next = page.next
        if page.next is None:
            break
    if as_json:
        print_json(found)
        return
    nothing = "No entry matches." if any(query.values()) else "Nothing is stored."
    if (kind := (filters["kind"] or "").strip().lower()) and kind not in KINDS:
        nothing += f" The usual kinds are {', '.join(KINDS)}."
    print_entries(found.entries, nothing)
    if found.next:
        click.echo("There are more entries; narrow the search, or give --limit or --all.", err=True)


@click.command()
@click.argument("key", type=parse_key_prefix)
@kind_option
@namespace_option
@json_option
@url_option
def show(key: str, kind: str | None, namespace: str | None, as_json: bool, url: str) -> None:
    """Show an entry's variants, kernels and key.

    KEY may be the start of a key.
    """
    query = {"kind": kind, "namespace": namespace}
    entry = Connection(url).get(f"/v1/entries/{key}", query, EntryDetails)
    if as_json:
        print_json(entry)
        return
    _print_fields(_summary(entry))
    if entry.variant_details:
        click.echo(f"\n{counted(entry.variants, 'variant')}:")
        _print_variants(entry)
    if entry.needs:
        needs = counted(entry.needs_count, "entry", "entries")
        some = f", of which the first {len(entry.needs):,}" * (len(entry.needs) < entry.needs_count)
        click.echo(f"\nNeeds {needs} ({size(entry.needs_bytes)}){some}:")
        print_entries(entry.needs)
    if entry.parts:
        click.echo("\nThe key's parts:")
        _print_fields({subject: _short(value) for subject, value in entry.parts.items()}, "  ")
    if entry.removals:
        click.echo("\nRemovals:")
        rows = [[moment(each.at), each.cause, each.by, each.reason] for each in entry.removals]
        print_rows(["When", "What", "By", "Why"], rows, "")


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
        fields["State"] = entry.status
    if entry.pinned_at is not None:
        fields["Pinned"] = moment(entry.pinned_at) + f" by {entry.pinned_by}" * bool(
            entry.pinned_by
        )
    return fields


def _print_variants(entry: EntryDetails) -> None:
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
    print_rows(headings, rows, "")


def _short(value: str) -> str:
    return value[: SHORT_KEY + 1] if value.startswith(OPAQUE) else value


def _print_fields(fields: Parts, indent: str = "") -> None:
    width = min(40, max(map(len, fields)))
    for name, value in fields.items():
        click.echo(printable(f"{indent}{name:<{width}}  {value}".rstrip()))


COMMANDS = [ls, show]
