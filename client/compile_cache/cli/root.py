"""The `cachectl` group: loads the commands, and lists them by purpose."""

import importlib
import os
import sys
from collections.abc import Iterable

import click

from compile_cache.cli.failure import ExitCode, Failure

PROGRAM = "cachectl"
COMPLETION_VARIABLE = "_CACHECTL_COMPLETE"
# Each command's module and summary, so that the help loads none and a command only its own.
SECTIONS = {
    "Set up": {
        "serve": ("serve", "Run the server, on a local folder or on Redis and S3."),
        "bake": ("bake", "Run a job once, and save what it compiles as one file."),
        "doctor": ("doctor", "Check that jobs on this machine can use the cache."),
        "completion": ("completion", "Print a script that completes commands and flags."),
    },
    "See what the cache does": {
        "dashboard": ("dashboard", "Open the dashboard in a browser."),
        "stats": ("stats", "Show hits, misses, time saved and what is stored."),
        "jobs": ("jobs", "List recent jobs, or show the timeline of one."),
        "explain": ("explain", "Say why a key, a job or the fleet did not hit."),
        "ls": ("entries", "List stored entries."),
        "show": ("entries", "Show an entry's variants, kernels and key."),
        "profile": ("profile", "Show or reset a job's shape profile."),
    },
    "Manage entries": {
        "purge": ("purge", "Remove the entries that match every filter given."),
        "pin": ("pin", "Keep entries and their kernels from eviction."),
        "unpin": ("pin", "Let pinned entries be evicted again."),
        "gc": ("gc", "Apply the limits and collect garbage now."),
        "export": ("transfer", "Save a job's or a namespace's entries as one file."),
        "import": ("transfer", "Check an exported file, and store its entries."),
    },
    "Control access": {
        "token": ("token", "Create, list and revoke tokens."),
        "read-through": ("read_through", "Let one namespace read another that it trusts."),
        "keygen": ("keygen", "Make a key for signing entries."),
        "audit": ("audit", "Show what admins have done."),
    },
}
_MODULES = {name: module for each in SECTIONS.values() for name, (module, _) in each.items()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        self._load(_MODULES.values())
        return super().list_commands(ctx)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For an unknown name, click suggests the nearest of those that are loaded.
        self._load([_MODULES[cmd_name]] if cmd_name in _MODULES else _MODULES.values())
        return super().get_command(ctx, cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), s) for name, (_, s) in section.items()])

    def _load(self, modules: Iterable[str]) -> None:
        for module in modules:
            for held in vars(importlib.import_module(f"{__package__}.commands.{module}")).values():
                if isinstance(held, click.Command) and _MODULES.get(held.name or "") == module:
                    self.add_command(held)


@click.group(
    cls=_LazyGroup,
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
