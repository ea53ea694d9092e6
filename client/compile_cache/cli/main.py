"""The entry point of `cachectl`."""

import importlib
import pkgutil
import sys
from typing import NoReturn

import click

from compile_cache.cli import commands
from compile_cache.cli.failure import ExitCode, Failure
from compile_cache.cli.text import printable


@click.group(
    commands=[
        command
        for module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}.")
        for command in importlib.import_module(module.name).COMMANDS
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    invoke_without_command=True,
)
@click.version_option(package_name="torch-compile-cache")
@click.pass_context
def cachectl(context: click.Context) -> None:
    """Run and manage a remote cache for torch.compile."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


def main() -> None:
    try:
        sys.exit(cachectl.main(prog_name="cachectl", standalone_mode=False))
    except Failure as error:
        _fail(str(error), error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except click.Abort:
        _fail("interrupted", ExitCode.INTERRUPTED)


def _fail(message: str, exit_code: int) -> NoReturn:
    click.echo(f"cachectl: {printable(message)}", err=True)
    sys.exit(exit_code)
