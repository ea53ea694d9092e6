"""`cachectl token`"""

import click

from compile_cache.cli.connection import Connection
from compile_cache.cli.listing import moment, print_answer, ruled
from compile_cache.cli.options import json_option, text, url_option, value_option
from compile_cache.cli.text import printable
from compile_cache.protocol.access import (
    Grants,
    IssuedToken,
    NewToken,
    RevokeToken,
    Right,
    Tokens,
    merge_grants,
)
from compile_cache.quantities import parse_age


@click.group()
def token() -> None:
    """Create, list and revoke tokens."""


@token.command()
@click.argument("name", type=text)
@value_option(
    "--read", "NAMESPACE", "Let it look entries up, and report hits and misses.", multiple=True
)
@value_option(
    "--write",
    "NAMESPACE",
    "Let it also publish, and so run code in every job that reads.",
    multiple=True,
)
@value_option("--admin", "NAMESPACE", "Let it also purge, pin and manage tokens.", multiple=True)
@value_option("--expires", "AGE", "Let it expire after this long, such as 90d.", parse_age)
@json_option
@url_option
def create(
    name: str,
    read: tuple[str, ...],
    write: tuple[str, ...],
    admin: tuple[str, ...],
    expires: float | None,
    as_json: bool,
    url: str,
) -> None:
    """Create a token and print it. It is shown only once.

    Repeat a right, or separate namespaces with commas. '*' is every namespace.
    """
    given: dict[Right, tuple[str, ...]] = {"read": read, "write": write, "admin": admin}
    try:
        grants = merge_grants(
            (namespace, right)
            for right, lists in given.items()
            for namespaces in lists
            for namespace in namespaces.strip(", ").split(",")
        )
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if not grants:
        raise click.UsageError("say what the token may do, as in --write default or --read '*'")
    request = NewToken(name=name, grants=grants, lifetime_seconds=expires)
    issued = Connection(url, needs_server=True).post("/v1/tokens", request, IssuedToken)
    if not as_json:
        expiry = f"until {moment(issued.expires_at)}" if issued.expires_at else "with no expiry"
        note = f"Created {issued.name} ({_rights(issued.grants)}) {expiry}. It is not shown again."
        click.echo(printable(note), err=True)
    print_answer(issued, as_json, [issued.token])


@token.command("list")
@json_option
@url_option
def list_tokens(as_json: bool, url: str) -> None:
    """List the tokens that you manage."""
    answer = Connection(url, needs_server=True).get("/v1/tokens", {}, Tokens)
    rows = [
        [
            *(each.name, _rights(each.grants), each.status, moment(each.created_at)),
            *(each.created_by, moment(each.expires_at) if each.expires_at else "never"),
        ]
        for each in answer.tokens
    ]
    headings = ["Name", "Rights", "Status", "Created", "By", "Expires"]
    none = "There are no tokens. Make one with `cachectl token create`."
    print_answer(answer, as_json, ruled(headings, rows, none))


@token.command()
@click.argument("name", type=text)
@json_option
@url_option
def revoke(name: str, as_json: bool, url: str) -> None:
    """Revoke a token. Every server refuses it within seconds.

    NAME may also be the token itself.
    """
    answer = Connection(url, needs_server=True).post("/v1/tokens/revoke", RevokeToken(name), Tokens)
    name = answer.tokens[0].name
    line = f"Revoked {name}. To remove what it wrote: cachectl purge --writer {name}"
    print_answer(answer, as_json, [line])


def _rights(grants: Grants) -> str:
    return ", ".join(f"{right} {namespace}" for namespace, right in sorted(grants.items()))
