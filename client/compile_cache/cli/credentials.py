"""Finds a command's token and CA, in its flags or else in variables. No message quotes a token."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from compile_cache.cli.failure import ExitCode, Failure
from compile_cache.paths import expanded

if TYPE_CHECKING:
    import ssl


def token_flags() -> tuple[str, str]:
    given, file = _flag("--token"), _flag("--token-file")
    if given and file:
        raise Failure("give either --token or --token-file", ExitCode.USAGE)
    return given, file


def token() -> str:
    given, file = token_flags()
    if not (given or file):
        given, file = _variable("TOKEN"), _variable("TOKEN_FILE")
    return read_secret(given, file, "the token")


def read_secret(given: str | None, file: str | None, what: str) -> str:
    """Empty if there is neither a value nor a file."""
    if not given and file:
        try:
            given = Path(expanded(file)).read_text("utf-8-sig", "replace")
        except OSError as error:
            # Not the file's name, which may be the secret given to the wrong flag.
            raise Failure(f"cannot read {what}'s file: {error.strerror}", ExitCode.USAGE) from None
    elif not given:
        return ""
    if not re.fullmatch(r"[!-~]+", secret := given.strip()):
        raise Failure(f"{what} must be one word of ASCII characters", ExitCode.USAGE)
    return secret


def ca_file() -> str | None:
    return expanded(_flag("--ca-file") or _variable("CA_FILE")) or None


def trust(ca_file: str | None) -> "ssl.SSLContext | None":
    """A private CA is trusted besides the system's, which S3 may need."""
    import ssl

    if ca_file is None:
        return None
    context = ssl.create_default_context()
    try:
        context.load_verify_locations(ca_file)
    except OSError as error:
        raise Failure(f"cannot read certificates from {ca_file}: {error}", ExitCode.USAGE) from None
    return context


def _flag(name: str) -> str:
    context = click.get_current_context(silent=True)
    return str((context and context.meta.get(name)) or "").strip()


def _variable(name: str) -> str:
    return os.environ.get(f"COMPILE_CACHE_{name}", "").strip()
