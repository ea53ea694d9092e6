"""`cachectl audit`"""

import click
import msgspec

from compile_cache.cli.connection import Connection, print_json
from compile_cache.cli.listing import moment, print_rows
from compile_cache.cli.options import json_option, url_option
from compile_cache.cli.text import duration
from compile_cache.protocol.access import Action, Actions
from compile_cache.protocol.limits import MAX_BATCH
from compile_cache.quantities import parse_span


@click.command()
@click.option(
    "--since", type=parse_span, metavar="AGE", help="Look only this far back, such as 7d."
)
@click.option(
    "--limit",
    type=click.IntRange(1),
    default=100,
    show_default=True,
    metavar="COUNT",
    help="Show at most this many actions.",
)
@json_option
@url_option
def audit(since: float | None, limit: int, as_json: bool, url: str) -> None:
    """Show what admins have done, newest first."""
    connection = Connection(url)
    log = Actions([])
    while len(log.actions) < limit:
        query = {
            "limit": str(min(MAX_BATCH, limit - len(log.actions))),
            "since_seconds": None if since is None else str(since),
            "cursor": log.cursor,
        }
        page = connection.get("/v1/audit", query, Actions)
        log = Actions(log.actions + page.actions, page.cursor)
        if page.cursor is None:
            break
    if as_json:
        print_json(log)
    else:
        rows = [
            [moment(a.time), a.actor or "-", a.address, a.action, _details(a)] for a in log.actions
        ]
        print_rows(
            ["Time", "Token", "From", "Action", "Details"], rows, "No admin actions were found."
        )


def _details(action: Action) -> str:
    return " ".join(
        f"{name}={_value(name, value)}"
        for name, value in action.details.items()
        if value is not None
    )


def _value(name: str, value: object) -> str:
    if isinstance(value, int | float) and name.endswith("_at"):
        return moment(value)
    if isinstance(value, int | float) and name.endswith("_seconds"):
        return duration(value)
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


COMMANDS = [audit]
