"""Drives wrk, since a Python client would be slower than the server."""

import json
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.proxy import LOOPBACK
from compile_cache.protocol.entries import CONTENT_TYPE

ROUNDS = 3
_SCRIPT = Path(__file__).with_name("load.lua")


class LoadFailed(Exception):
    """The answers were not those that the figure is meant to count."""


@dataclass(frozen=True)
class Load:
    port: int
    requests: Sequence[bytes]
    connections: int
    # The least that each answer must hold, so that misses or refusals cannot pass for work.
    answer_bytes: int = 0


@dataclass(frozen=True)
class Rate:
    requests_per_second: float
    bytes_per_second: float
    median_seconds: float


def http_request(path: str, body: bytes | None = None, token: str = "") -> bytes:
    lines = [f"{'GET' if body is None else 'POST'} {path} HTTP/1.1", f"Host: {LOOPBACK}"]
    if token:
        lines.append(f"Authorization: Bearer {token}")
    if body is not None:
        lines += [f"Content-Type: {CONTENT_TYPE}", f"Content-Length: {len(body)}"]
    return "\r\n".join([*lines, "", ""]).encode() + (body or b"")


def run(load: Load, seconds: int) -> Rate:
    with tempfile.NamedTemporaryFile() as file:
        file.writelines(b"%d\n%s" % (len(request), request) for request in load.requests)
        file.flush()
        command = ["wrk", "-t1", f"-c{load.connections}", f"-d{seconds}s", "--timeout=30s"]
        command += ["-s", str(_SCRIPT), f"http://{LOOPBACK}:{load.port}", "--", file.name]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    totals = json.loads(output.splitlines()[-1])
    if (
        totals["errors"]
        or not totals["bytes"]
        or totals["bytes"] < totals["requests"] * load.answer_bytes
    ):
        raise LoadFailed(f"wrk met errors or short answers:\n{output}")
    return Rate(
        totals["requests"] / totals["seconds"],
        totals["bytes"] / totals["seconds"],
        totals["median"],
    )


def compare(
    loads: Mapping[str, Load], seconds: int, figure: Callable[[Rate], float], count: int = ROUNDS
) -> dict[str, float]:
    """Medians over rounds in which the loads take turns, so that noise falls on all alike."""
    rounds = [
        {name: figure(run(load, seconds)) for name, load in loads.items()} for _ in range(count)
    ]
    return {name: statistics.median(each[name] for each in rounds) for name in loads}
