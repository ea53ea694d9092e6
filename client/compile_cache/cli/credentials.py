"""Finds a command's token and CA, in its flags or else in variables. No message quotes a token."""

import os
import re
from pathlib import Path

import click

from compile_cache.cli.failure import ExitCode, Failure


def token() -> str:
    given, file = _flag("--token"), _flag("--token-file")
    if given and file:
        raise Failure("give either --token or --token-file", ExitCode.USAGE)
    if not (given or file):
        given, file = _variable("TOKEN"), _variable("TOKEN_FILE")
    return read_secret(given, file, "the token")


def read_secret(given: str | None, file: str | None, what: str) -> str:
    """Empty if there is neither a value nor a file."""
    if not given and file:
        try:
            given = Path(os.path.expanduser(file)).read_text("utf-8-sig", "replace")  # noqa: PTH111
        except OSError as error:
            # Not the file's name, which may be the secret given to the wrong flag.
            raise Failure(f"cannot read {what}'s file: {error.strerror}", ExitCode.USAGE) from None
    elif not given:
        return ""
    if not re.fullmatch(r"[!-~]+", secret := given.strip()):
        raise Failure(f"{what} must be one word of ASCII characters", ExitCode.USAGE)
    return secret


def ca_file() -> str | None:
    import ssl

    if not (file := _flag("--ca-file") or _variable("CA_FILE")):
        return None
    file = os.path.expanduser(file)  # noqa: PTH111
    try:
        ssl.create_default_context(cafile=file)
    except OSError as error:
        raise Failure(f"cannot read certificates from {file}: {error}", ExitCode.USAGE) from None
    return file


def _flag(name: str) -> str:
    context = click.get_current_context(silent=True)
    return str((context and context.meta.get(name)) or "").strip()


def _variable(name: str) -> str:
    return os.environ.get(f"COMPILE_CACHE_{name}", "").strip()
