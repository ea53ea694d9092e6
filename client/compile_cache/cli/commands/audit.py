"""`cachectl audit`"""

import click
import msgspec

from compile_cache.cli.connection import Connection
from compile_cache.cli.listing import moment, print_answer, ruled
from compile_cache.cli.options import json_option, url_option, value_option
from compile_cache.cli.text import duration
from compile_cache.protocol.access import Action, Actions
from compile_cache.protocol.limits import MAX_BATCH
from compile_cache.quantities import parse_span


@click.command()
@value_option("--since", "AGE", "Look only this far back, such as 7d.", parse_span)
@value_option(
    "--limit",
    "COUNT",
    "Show at most this many actions.",
    click.IntRange(1),
    default=100,
    show_default=True,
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
    rows = [
        [moment(a.time), a.actor or "-", a.address, _action(a), _details(a)] for a in log.actions
    ]
    headings = ["Time", "Token", "From", "Action", "Details"]
    print_answer(log, as_json, ruled(headings, rows, "No admin actions were found."))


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


def _action(action: Action) -> str:
    return (
        action.action + {None: "", True: " (finished)", False: " (not finished)"}[action.finished]
    )
