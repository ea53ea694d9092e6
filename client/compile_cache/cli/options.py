"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from compile_cache.protocol.admin import DEFAULT_HOST, DEFAULT_PORT

Command = TypeVar("Command", bound=Callable[..., Any])


def text(value: str) -> str:
    """An argument that can be sent: bytes that are not UTF-8 reach Python as lone surrogates."""
    try:
        value.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{value!r} is not valid UTF-8") from None
    return value


def _credential(flag: str, **details: Any) -> Callable[[Command], Command]:
    """An option that goes to `Connection` and not to the command."""

    def keep(context: click.Context, _option: click.Parameter, value: str | None) -> None:
        context.meta[flag] = value

    return click.option(flag, callback=keep, expose_value=False, **details)


def url_option(command: Command) -> Command:
    """--url, with the options that say how to reach it."""
    options = [
        click.option(
            "--url",
            envvar="COMPILE_CACHE_URL",
            show_envvar=True,
            default=f"http://{DEFAULT_HOST}:{DEFAULT_PORT}",
            show_default=True,
            metavar="URL",
            help="Connect to the server at this URL.",
        ),
        _credential(
            "--token",
            metavar="TOKEN",
            help="Send this token. Prefer COMPILE_CACHE_TOKEN, which `ps` does not show.",
        ),
        _credential(
            "--token-file",
            metavar="FILE",
            help="Read the token from this file. The default is COMPILE_CACHE_TOKEN_FILE.",
        ),
        _credential(
            "--ca-file",
            metavar="FILE",
            help="Also trust the CA in this file. The default is COMPILE_CACHE_CA_FILE.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


# No variable: a shell set up for a job must not silently narrow a purge or a report.
namespace_option = click.option(
    "--namespace", type=text, metavar="NAME", help="Include only this namespace."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
