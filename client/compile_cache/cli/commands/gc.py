"""`cachectl gc`"""

import click

from compile_cache.cli.connection import Connection
from compile_cache.cli.listing import print_answer
from compile_cache.cli.options import json_option, namespace_option, url_option
from compile_cache.cli.progress import Bar
from compile_cache.cli.text import counted, size
from compile_cache.protocol.inventory import CHORES, Collect, Collected

_DOING = {
    "evict": "Evicting",
    "reconcile": "Checking manifests",
    "sweep": "Sweeping blobs",
    "compact": "Compacting records",
}


@click.command()
@namespace_option
@click.option("--dry-run", is_flag=True, help="Show what would be removed, and change nothing.")
@json_option
@url_option
def gc(namespace: str | None, dry_run: bool, as_json: bool, url: str) -> None:
    """Apply the limits and collect garbage now.

    The server does the same by itself. It is safe while jobs run, and may be interrupted.
    """
    connection = Connection(url)
    total = Collected(dry_run=dry_run)
    with Bar("Collecting", len(CHORES), in_bytes=False) as bar:
        for done, chore in enumerate(CHORES):
            bar.show(_DOING[chore], done)
            request = Collect(namespace=namespace, chores=(chore,), dry_run=dry_run)
            step = connection.post("/v1/gc", request, Collected, long=True)
            for field in set(Collected.__struct_fields__) - {"dry_run"}:
                setattr(total, field, getattr(total, field) + getattr(step, field))
    print_answer(total, as_json, _describe(total))


def _describe(result: Collected) -> list[str]:
    def entries(count: int, stored_bytes: int) -> str:
        return f"{counted(count, 'entry', 'entries')} ({size(stored_bytes)})"

    expired, evicted = result.expired_entries, result.evicted_entries
    recovered, stray = result.recovered_manifests, result.deleted_manifests
    blobs, records = result.deleted_blobs, result.compacted_records
    steps = [
        (expired, "expire", "Expired", entries(expired, result.expired_bytes)),
        (evicted, "evict", "Evicted", entries(evicted, result.evicted_bytes)),
        (recovered, "recover", "Recovered", f"{counted(recovered, 'variant')} from the store"),
        (stray, "delete", "Deleted", counted(stray, "stray manifest")),
        (blobs, "delete", "Deleted", f"{counted(blobs, 'blob')} that no entry uses"),
        (records, "compact", "Compacted", counted(records, "record")),
    ]
    lines = [
        f"Would {verb} {what}." if result.dry_run else f"{past} {what}."
        for count, verb, past, what in steps
        if count
    ] or ["There is nothing to collect."]
    if result.excess_bytes:
        lines.append(
            f"Pinned or busy entries keep the cache {size(result.excess_bytes)} over its limit."
        )
    return lines
