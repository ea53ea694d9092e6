"""`cachectl purge`"""

import sys
from typing import Any

import click
from msgspec import structs

from compile_cache.cli.connection import Connection
from compile_cache.cli.entry_table import entry_table
from compile_cache.cli.failure import Failure
from compile_cache.cli.listing import print_answer, print_lines
from compile_cache.cli.options import json_option, namespace_option, text, url_option, value_option
from compile_cache.cli.progress import Bar
from compile_cache.cli.text import counted, size
from compile_cache.protocol.admin import PURGE_SAMPLE, Purge, Purged
from compile_cache.quantities import parse_age


@click.command()
@click.argument("key", type=text, required=False)
@click.option("--key", "key_option", type=text, metavar="KEY", help="Give KEY as a flag instead.")
@value_option("--kind", "KIND", "Purge only this layer, such as aot, fx or cpp.")
@value_option("--job", "JOB", "Purge only what this job wrote.")
@value_option("--writer", "NAME", "Purge only what this token wrote or quarantined.")
@namespace_option
@value_option(
    "--torch-version",
    "VERSION",
    "Purge only what this torch version wrote. 2.13 covers 2.13.0+cpu.",
)
@value_option(
    "--older-than",
    "AGE",
    "Purge only what was stored at least this long ago, such as 7d.",
    parse_age,
)
@click.option("--all", "everything", is_flag=True, help="Purge everything, in every namespace.")
@click.option("--dry-run", is_flag=True, help="Show what would be purged, and change nothing.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
@json_option
@url_option
def purge(
    key: str | None,
    key_option: str | None,
    older_than: float | None,
    everything: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
    url: str,
    **filters: Any,
) -> None:
    """Remove the entries that match every filter given.

    KEY may be the start of a key. Machines drop their own copies of what is purged, and
    purging a key lifts its quarantine. Once confirmed, it runs to its end on the server.
    """
    if key is not None and key_option is not None:
        raise click.UsageError("give the key once, as an argument or with --key")
    request = Purge(
        key=key_option if key is None else key, older_than_seconds=older_than, **filters
    )
    if request == Purge() and not everything:
        raise click.UsageError("say what to purge: a KEY, a filter such as --job, or --all")
    if request != Purge() and everything:
        raise click.UsageError(
            "--all purges everything, so it cannot be used with a key or a filter"
        )
    request.all = everything
    connection = Connection(url, writes=not dry_run)
    if dry_run or not yes:
        result = _run(connection, structs.replace(request, dry_run=True))
        if result.sample and not as_json and sys.stdout.isatty():
            print_lines(entry_table(result.sample))
        if not dry_run and (result.variants or result.quarantines_lifted):
            _confirm(result)
    if not dry_run:
        # Even if nothing is stored: machines may hold copies, or have uploads waiting.
        result = _run(connection, request)
    print_answer(
        result, as_json, [f"{'Would purge' if dry_run else 'Purged'} {_describe(result)}."]
    )
    if (writer := request.writer) and not (result.variants or result.quarantines_lifted):
        click.echo(
            f"Nothing matched; check the name {writer!r} in `cachectl token list`.", err=True
        )


def _run(connection: Connection, request: Purge) -> Purged:
    total = Purged(dry_run=request.dry_run)
    step_request = structs.replace(request, stepwise=True)
    doing = "Searching" if request.dry_run else "Purging"
    with Bar(doing, 1, in_bytes=False) as bar:
        while True:
            try:
                step = connection.post("/v1/purge", step_request, Purged, long=True)
            except Failure as failure:
                if request.dry_run or step_request.after is None:
                    raise
                message = (
                    f"{failure}; purged {_describe(total)} so far, and the server will finish it"
                )
                raise Failure(message, failure.exit_code) from None
            for field in (
                "entries",
                "variants",
                "stored_bytes",
                "quarantines_lifted",
                "pinned",
            ):
                setattr(total, field, getattr(total, field) + getattr(step, field))
            total.needed_by_pins = total.needed_by_pins or step.needed_by_pins
            total.sample = (total.sample + step.sample)[:PURGE_SAMPLE]
            if step.next is None:
                return total
            step_request.after = step.next
            bar.show(f"{doing}: {counted(total.entries, 'entry', 'entries')}", step.progress)


def _confirm(preview: Purged) -> None:
    # Not click.confirm, which cannot tell a script's closed input from Ctrl-C.
    click.echo(f"Purge {_describe(preview)}? [y/N] ", nl=False, err=True)
    reply = sys.stdin.readline() if sys.stdin else ""
    if not reply:
        click.echo(err=True)
        raise Failure("nothing was purged; add --yes to purge without being asked")
    if reply.strip().lower() not in ("y", "yes"):
        raise Failure("nothing was purged")


def _describe(result: Purged) -> str:
    entries = counted(result.entries, "entry", "entries")
    words = f"{entries} ({counted(result.variants, 'variant')}, {size(result.stored_bytes)})"
    if result.pinned:
        words += f", {result.pinned:,} of them pinned"
    if result.quarantines_lifted:
        words += f", lifting {counted(result.quarantines_lifted, 'quarantine')}"
    if isinstance(result.needed_by_pins, int):
        pinned = counted(result.needed_by_pins, "other pinned entry", "other pinned entries")
        words += f", without which {pinned} will miss"
    return words
