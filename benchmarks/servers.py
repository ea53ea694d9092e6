"""Empty cache servers on loopback, each gone with its data when its block ends."""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from benchmarks.machine import clean_environment
from benchmarks.proxy import LOOPBACK

_CACHECTL = Path(sys.executable).with_name("cachectl")
_START_SECONDS = 60


class ServerFailed(Exception):
    """A server did not come up; the message ends with its log."""


def cachectl(*arguments: str | Path, **variables: str) -> None:
    environment = clean_environment() | variables
    done = subprocess.run([_CACHECTL, *arguments], env=environment, capture_output=True, text=True)
    if done.returncode:
        raise ServerFailed(done.stderr)


@contextmanager
def embedded_server(cachectl: Path = _CACHECTL) -> Iterator[int]:
    """Runs `cachectl serve` and yields its port."""
    with serving([str(cachectl), "serve", "--host", LOOPBACK, "--data-dir", "data"]) as port:
        yield port


@contextmanager
def redis_server() -> Iterator[int]:
    """Runs the redis-server on PATH and yields its port."""
    with serving(["redis-server", "--bind", LOOPBACK, "--save", ""]) as port:
        yield port


@contextmanager
def serving(command: Sequence[str]) -> Iterator[int]:
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="server-") as folder:
        log = Path(folder, "log")
        with log.open("w") as output:
            server = subprocess.Popen(
                [*command, "--port", str(port)],
                cwd=folder,
                env=clean_environment(),
                stdout=output,
                stderr=output,
            )
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _listening(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise ServerFailed(f"{command[0]} did not start:\n{log.read_text()}")
                time.sleep(0.05)
            yield port
        finally:
            server.kill()
            server.wait()


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
