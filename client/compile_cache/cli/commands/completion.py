"""`cachectl completion`"""

import os
from pathlib import Path

import click

SHELLS = ["bash", "zsh", "fish"]


@click.command()
@click.argument("shell", type=click.Choice(SHELLS, case_sensitive=False), required=False)
def completion(shell: str | None) -> None:
    """Print a script that completes commands and flags.

    The default shell is the one in $SHELL. To turn completion on:

    \b
    bash  echo 'eval "$(cachectl completion bash)"' >> ~/.bashrc
    zsh   echo 'eval "$(cachectl completion zsh)"' >> ~/.zshrc
    fish  cachectl completion fish > ~/.config/fish/completions/cachectl.fish
    """
    from click.shell_completion import get_completion_class

    from compile_cache.cli.root import COMPLETION_VARIABLE, PROGRAM, cachectl

    name = shell or Path(os.environ.get("SHELL", "")).name
    if name not in SHELLS or not (completer := get_completion_class(name)):
        raise click.UsageError("name the shell: bash, zsh or fish")
    click.echo(completer(cachectl, {}, PROGRAM, COMPLETION_VARIABLE).source())
