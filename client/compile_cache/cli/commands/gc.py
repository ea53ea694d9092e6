"""`cachectl gc`"""

import click

from compile_cache.cli.connection import Connection
from compile_cache.cli.listing import print_answer
from compile_cache.cli.options import json_option, namespace_option, url_option, value_option
from compile_cache.cli.progress import Bar
from compile_cache.cli.text import counted, size
from compile_cache.protocol.inventory import CHORES, Collect, Collected
from compile_cache.quantities import parse_age, parse_size_limit, positive

_DOING = {
    "evict": "Evicting",
    "reconcile": "Checking manifests",
    "sweep": "Sweeping blobs",
    "compact": "Compacting records",
}


@click.command()
@namespace_option
@click.option("--dry-run", is_flag=True, help="Show what would be removed, and change nothing.")
@value_option(
    "--max-size", "SIZE", "Evict a folder or a bucket down to this size.", parse_size_limit
)
@value_option(
    "--ttl",
    "AGE",
    "Evict what a folder or a bucket has not served for this long.",
    positive(parse_age),
)
@json_option
@url_option
def gc(
    namespace: str | None,
    dry_run: bool,
    max_size: int | None,
    ttl: float | None,
    as_json: bool,
    url: str,
) -> None:
    """Apply the limits and collect garbage now.

    A server does the same by itself, with its own limits. It is safe while jobs run, and may be
    interrupted.
    """
    if max_size and namespace:
        raise click.UsageError(
            "--max-size is for the whole store, so it cannot go with --namespace"
        )
    connection = Connection(url, writes=not dry_run, max_bytes=max_size, ttl_seconds=ttl)
    if (max_size or ttl) and not connection.is_visit:
        raise click.UsageError("a server has its own limits; give them to `cachectl serve`")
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
