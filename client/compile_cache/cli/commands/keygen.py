"""`cachectl keygen`"""

import os
from pathlib import Path

import click

from compile_cache.cli.failure import ExitCode, Failure
from compile_cache.paths import expanded


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--public", is_flag=True, help="Print the public key of an existing FILE instead.")
def keygen(file: Path, public: bool) -> None:
    """Make a key for signing entries.

    The private key goes into FILE, for writers' COMPILE_CACHE_SIGNING_KEY_FILE. The public key is
    printed, for readers' COMPILE_CACHE_TRUSTED_KEYS.
    """
    from compile_cache import signing

    file = Path(expanded(file))
    try:
        if not public:
            _write_new(file, signing.new_private_key())
        key = signing.read_private_key(file)
    except FileExistsError:
        raise Failure(f"{file} exists; --public prints its public key") from None
    except OSError as error:
        is_absent = public and isinstance(error, FileNotFoundError)
        code = ExitCode.NOT_FOUND if is_absent else ExitCode.FAILED
        raise Failure(f"{file}: {error.strerror}", code) from None
    except ValueError as error:
        raise Failure(str(error)) from None
    click.echo(signing.format_public_key(key.public_key().public_bytes_raw()))


def _write_new(path: Path, content: bytes) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(content)
