"""The `cachectl` group: finds the commands, and lists them by purpose."""

import importlib
import os
import pkgutil
import sys

import click

from compile_cache.cli import commands
from compile_cache.cli.failure import ExitCode, Failure

PROGRAM = "cachectl"
COMPLETION_VARIABLE = "_CACHECTL_COMPLETE"
SECTIONS = {
    "Set up": ["serve", "doctor", "completion"],
    "See what the cache does": ["stats", "jobs", "explain", "ls", "show", "profile"],
    "Manage entries": ["purge", "pin", "unpin", "gc", "export", "import"],
    "Control access": ["token", "read-through", "keygen", "audit"],
}


class _Sectioned(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        left = {name: each for name, each in sorted(self.commands.items()) if not each.hidden}
        width = max(map(len, left))
        for title, names in [*SECTIONS.items(), ("Other commands", list(left))]:
            rows = [
                (name.ljust(width), left.pop(name).get_short_help_str(formatter.width))
                for name in names
                if name in left
            ]
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


@click.group(
    cls=_Sectioned,
    commands=[
        command
        for module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}.")
        for command in importlib.import_module(module.name).COMMANDS
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    invoke_without_command=True,
    epilog="`cachectl COMMAND --help` describes a command.",
)
@click.version_option(package_name="torch-compile-cache")
@click.pass_context
def cachectl(context: click.Context) -> None:
    """Run and manage a remote cache for torch.compile."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


def run() -> int:
    """Not click's own `main`, which would hide a broken pipe and Ctrl-C from ours."""
    if instruction := os.environ.get(COMPLETION_VARIABLE):
        from click.shell_completion import shell_complete

        return shell_complete(cachectl, {}, PROGRAM, COMPLETION_VARIABLE, instruction)
    try:
        with cachectl.make_context(PROGRAM, sys.argv[1:]) as context:
            cachectl.invoke(context)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.Abort:
        raise KeyboardInterrupt from None
    except click.ClickException as error:
        # A group that was given no command, from click 8.2 on.
        if type(error).__name__ == "NoArgsIsHelpError":
            click.echo(error.format_message())
            return 0
        code = ExitCode.USAGE if isinstance(error, click.UsageError) else ExitCode.FAILED
        raise Failure(" ".join(error.format_message().split()), code) from None
    return 0
