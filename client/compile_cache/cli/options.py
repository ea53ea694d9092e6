"""Options that several commands share."""

import click

from compile_cache.protocol.admin import DEFAULT_HOST, DEFAULT_PORT


def text(value: str) -> str:
    """An argument that can be sent: bytes that are not UTF-8 reach Python as lone surrogates."""
    try:
        value.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{value!r} is not valid UTF-8") from None
    return value


url_option = click.option(
    "--url",
    envvar="COMPILE_CACHE_URL",
    show_envvar=True,
    default=f"http://{DEFAULT_HOST}:{DEFAULT_PORT}",
    show_default=True,
    metavar="URL",
    help="The server.",
)
# No variable: a shell set up for a job must not silently narrow a purge or a report.
namespace_option = click.option(
    "--namespace", type=text, metavar="NAME", help="Only this namespace."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
