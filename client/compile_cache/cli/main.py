"""The entry point of `cachectl`, where every failure becomes one line and an exit code."""

import io
import os
import signal
import sys
from contextlib import suppress

from compile_cache.cli.failure import ExitCode, Failure
from compile_cache.cli.text import printable

TRACEBACK_VARIABLE = "COMPILE_CACHE_TRACEBACK"
# What a shell reports for a program that SIGPIPE ended.
BROKEN_PIPE = 128 + signal.SIGPIPE


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a user's letters
    try:
        # Imported here, so that Ctrl-C is answered while the commands load.
        from compile_cache.cli.root import run

        exit_code = run()
        if sys.stdout:
            sys.stdout.flush()
    except Failure as error:
        exit_code = _fail(str(error), error.exit_code)
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second one does not wait for threads
        exit_code = _fail("interrupted", ExitCode.INTERRUPTED)
    except BrokenPipeError:
        _end_output()
        exit_code = BROKEN_PIPE
    except Exception as error:
        if os.environ.get(TRACEBACK_VARIABLE):
            raise
        exit_code = _fail(_describe(error), ExitCode.FAILED)
    sys.exit(exit_code)


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"unexpected {type(error).__name__}: {error} ({TRACEBACK_VARIABLE}=1 shows where)"


def _fail(message: str, exit_code: int) -> int:
    _end_output()
    if sys.stderr:
        with suppress(OSError):
            print(f"cachectl: {printable(message)}", file=sys.stderr, flush=True)
    return exit_code


def _end_output() -> None:
    """Drops what cannot be written, of which Python would otherwise complain as it exits."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
