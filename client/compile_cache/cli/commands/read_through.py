"""`cachectl read-through`"""

import click

from compile_cache.cli.connection import Connection
from compile_cache.cli.listing import print_answer, ruled
from compile_cache.cli.options import json_option, text, url_option
from compile_cache.cli.text import printable
from compile_cache.protocol.access import ReadThrough, ReadThroughs

ROUTE = "/v1/read-through"


@click.group("read-through")
def read_through() -> None:
    """Let one namespace read another that it trusts."""


@read_through.command("set")
@click.argument("namespace", type=text)
@click.argument("trusted", type=text)
@url_option
def set_link(namespace: str, trusted: str, url: str) -> None:
    """Let jobs in NAMESPACE also read TRUSTED."""
    link = Connection(url, needs_server=True).post(
        ROUTE, ReadThrough(namespace, trusted), ReadThrough
    )
    click.echo(printable(f"Jobs in {link.namespace} now also read {link.trusted}."))


@read_through.command()
@click.argument("namespace", type=text)
@url_option
def remove(namespace: str, url: str) -> None:
    """Stop jobs in NAMESPACE from reading another namespace."""
    link = Connection(url, needs_server=True).post(ROUTE, ReadThrough(namespace, None), ReadThrough)
    click.echo(printable(f"Jobs in {link.namespace} now read no other namespace."))


@read_through.command("list")
@json_option
@url_option
def list_links(as_json: bool, url: str) -> None:
    """Show which namespace reads which."""
    answer = Connection(url, needs_server=True).get(ROUTE, {}, ReadThroughs)
    rows = [[link.namespace, link.trusted or ""] for link in answer.links]
    lines = ruled(["Namespace", "Also reads"], rows, "No namespace reads through to another.")
    print_answer(answer, as_json, lines)
