"""The files of an export and an import, where `-` is a standard stream."""

import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from compile_cache.cli.failure import ExitCode, Failure
from compile_cache.paths import expanded
from compile_cache.protocol.archive import MAGIC

STANDARD_STREAM = "-"


@contextmanager
def created(name: str) -> Iterator[IO[bytes]]:
    """The file appears, or replaces an older archive, only if the block succeeds."""
    if name == STANDARD_STREAM:
        if sys.stdout.isatty():
            raise Failure("an archive cannot be written to a terminal; name a file", ExitCode.USAGE)
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    path = Path(expanded(name))
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as device:
                yield device
            return
        path = path.resolve()
        if _holds_something_else(path):
            message = f"{name} exists and is not an archive; remove it, or name another file"
            raise Failure(message, ExitCode.USAGE)
        # As an exception, so that a scheduler's SIGTERM leaves no partial file.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        descriptor, partial = tempfile.mkstemp(".partial", ".cachectl-", path.parent)
        try:
            # Like any new file, so that an image's other users can read it.
            os.umask(umask := os.umask(0o077))
            os.fchmod(descriptor, 0o666 & ~umask)
            with os.fdopen(descriptor, "wb") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
            Path(partial).replace(path)
        finally:
            Path(partial).unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Failure(f"cannot write {name}: {error.strerror}") from None


def _holds_something_else(path: Path) -> bool:
    """An empty file, as `mktemp` makes, has nothing to lose."""
    if not path.exists():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) not in (b"", MAGIC)


@contextmanager
def opened(name: str) -> Iterator[IO[bytes]]:
    """A file that can be read more than once, so a pipe is first copied."""
    if name == STANDARD_STREAM and sys.stdin.isatty():
        raise Failure("name a file, or send one to standard input", ExitCode.USAGE)
    try:
        source = sys.stdin.buffer if name == STANDARD_STREAM else Path(expanded(name)).open("rb")  # noqa: SIM115
    except OSError as error:
        code = ExitCode.NOT_FOUND if isinstance(error, FileNotFoundError) else ExitCode.FAILED
        raise Failure(f"cannot read {name}: {error.strerror}", code) from None
    with source:
        if source.seekable():
            yield source
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(source, copy)
            copy.flush()
            yield copy
