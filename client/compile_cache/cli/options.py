"""Options that several commands share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from compile_cache.protocol.admin import DEFAULT_HOST, DEFAULT_PORT

Decorator = Callable[[Any], Any]


def text(value: str) -> str:
    """An argument that can be sent: bytes that are not UTF-8 reach Python as lone surrogates."""
    try:
        value.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{value!r} is not valid UTF-8") from None
    return value


def value_option(flag: str, metavar: str, help: str, type: Any = text, **details: Any) -> Decorator:
    return click.option(flag, metavar=metavar, help=help, type=type, **details)


def together(*options: Decorator) -> Decorator:
    """Applies them so that the help lists them in this order."""
    return lambda command: functools.reduce(lambda done, add: add(done), reversed(options), command)


def _credential(flag: str, metavar: str, help: str) -> Decorator:
    """An option that goes to `Connection` and not to the command."""

    def keep(context: click.Context, _option: click.Parameter, value: str | None) -> None:
        context.meta[flag] = value

    return click.option(flag, metavar=metavar, help=help, callback=keep, expose_value=False)


# --url comes with the options that say how to reach it.
url_option = together(
    click.option(
        "--url",
        envvar="COMPILE_CACHE_URL",
        show_envvar=True,
        default=f"http://{DEFAULT_HOST}:{DEFAULT_PORT}",
        show_default=True,
        metavar="URL",
        help="Use this server, folder, bucket or archive.",
    ),
    _credential(
        "--token", "TOKEN", "Send this token. Prefer COMPILE_CACHE_TOKEN, which `ps` does not show."
    ),
    _credential(
        "--token-file",
        "FILE",
        "Read the token from this file. The default is COMPILE_CACHE_TOKEN_FILE.",
    ),
    _credential(
        "--ca-file", "FILE", "Also trust the CA in this file. The default is COMPILE_CACHE_CA_FILE."
    ),
)
# No variable: a shell set up for a job must not silently narrow a purge or a report.
namespace_option = value_option("--namespace", "NAME", "Include only this namespace.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
