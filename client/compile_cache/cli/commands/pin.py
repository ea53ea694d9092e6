"""`cachectl pin` and `cachectl unpin`"""

import click

from compile_cache.cli.commands.entries import kind_option
from compile_cache.cli.connection import Connection
from compile_cache.cli.listing import print_answer
from compile_cache.cli.options import json_option, namespace_option, text, url_option, value_option
from compile_cache.cli.text import counted, size
from compile_cache.protocol.inventory import Pin, Pinned

_PIN = """Keep entries and their kernels from eviction.

Pins the entries that match every filter given. KEY may be the start of a key. A pin does not stop a
purge. `cachectl ls --pinned` lists the pins, and `cachectl unpin` removes them.
"""
_UNPIN = """Let pinned entries be evicted again.

Unpins the entries that match every filter given. KEY may be the start of a key.
"""


def _command(name: str, help_text: str, pinned: bool) -> click.Command:
    @click.command(name, help=help_text)
    @click.argument("key", type=text, required=False)
    @value_option("--job", "JOB", "Include only what this job wrote.")
    @kind_option
    @namespace_option
    @click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
    @json_option
    @url_option
    def command(dry_run: bool, as_json: bool, url: str, **filters: str | None) -> None:
        if all(value is None for value in filters.values()):
            raise click.UsageError(f"say what to {name}: a KEY, or a filter such as --job")
        request = Pin(pinned=pinned, dry_run=dry_run, **filters)
        result = Connection(url, writes=not dry_run).post("/v1/pins", request, Pinned, long=True)
        print_answer(result, as_json, [_describe(name, result)])

    return command


def _describe(verb: str, result: Pinned) -> str:
    done = f"Would {verb}" if result.dry_run else f"{verb.capitalize()}ned"
    entries = counted(result.entries, "entry", "entries")
    if rest := result.entries - result.changed:
        # The sizes are those of all that match, so they would mislead here.
        state = "pinned already" if verb == "pin" else "not pinned"
        were = "was" if rest == 1 else "were"
        return f"{done} {result.changed:,} of {entries}; {rest:,} {were} {state}."
    words = f"{done} {entries} ({size(result.stored_bytes)})"
    if result.needs_count:
        they_need = "it needs" if result.entries == 1 else "they need"
        words += f" with the {result.needs_count:,} that {they_need} ({size(result.needs_bytes)})"
    return words + "."


pin, unpin = _command("pin", _PIN, pinned=True), _command("unpin", _UNPIN, pinned=False)
