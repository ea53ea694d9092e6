"""`cachectl ls` and `cachectl show`"""

from collections.abc import Iterator

import click

from compile_cache.cli.connection import Connection
from compile_cache.cli.entry_table import entry_table
from compile_cache.cli.listing import moment, print_answer, ruled
from compile_cache.cli.options import json_option, namespace_option, text, url_option, value_option
from compile_cache.cli.text import SHORT_KEY, counted, duration, size
from compile_cache.protocol.admin import parse_key_prefix
from compile_cache.protocol.inventory import (
    DEFAULT_PAGE_ENTRIES,
    KINDS,
    MAX_PAGE_ENTRIES,
    EntryDetails,
    EntryPage,
)
from compile_cache.protocol.parts import OPAQUE, Parts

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
@value_option("--after", "NEXT", "Continue from the `next` value that --json printed.")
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
    nothing = "No entry matches." if any(query.values()) else "Nothing is stored."
    if (kind := (filters["kind"] or "").strip().lower()) and kind not in KINDS:
        nothing += f" The usual kinds are {', '.join(KINDS)}."
    print_answer(found, as_json, entry_table(found.entries, nothing))
    if found.next and not as_json:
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
    print_answer(entry, as_json, _lines(entry))


def _lines(entry: EntryDetails) -> Iterator[str]:
    yield from _field_lines(_summary(entry))
    if entry.variant_details:
        yield from ("", f"{counted(entry.variants, 'variant')}:", *_variant_table(entry))
    if entry.needs:
        needs = counted(entry.needs_count, "entry", "entries")
        some = f", of which the first {len(entry.needs):,}" * (len(entry.needs) < entry.needs_count)
        yield from ("", f"Needs {needs} ({size(entry.needs_bytes)}){some}:")
        yield from entry_table(entry.needs)
    if entry.parts:
        parts = {subject: _short(value) for subject, value in entry.parts.items()}
        yield from ("", "The key's parts:", *_field_lines(parts, "  "))
    if entry.removals:
        rows = [[moment(each.at), each.cause, each.by, each.reason] for each in entry.removals]
        yield from ("", "Removals:", *ruled(["When", "What", "By", "Why"], rows))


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
