"""Large blobs: their download beside nginx's, and the server's memory under the largest."""

import hashlib
import random
from collections.abc import Iterable, Iterator

from benchmarks.results import MEGABYTE
from benchmarks.scale.figures import Figure, at_least_half
from benchmarks.scale.load import Load, LoadFailed, compare, http_request
from benchmarks.scale.stack import NAMESPACE, Cache, Stack
from compile_cache.protocol.limits import MIB
from compile_cache.protocol.names import digest_of

FILES = 4
FILE_BYTES = 32 * MIB
MEMORY_GOAL_BYTES = 300 * MEGABYTE
_BLOBS = f"/v1/namespaces/{NAMESPACE}/blobs/"


def measure_downloads(stack: Stack, seconds: int) -> list[Figure]:
    root = stack.folder / "files"
    root.mkdir()
    digests = []
    with stack.both() as caches, stack.nginx(root) as nginx_port:
        for number in range(FILES):
            content = random.Random(number).randbytes(FILE_BYTES)
            digests.append(digest_of(content))
            (root / digests[-1]).write_bytes(content)
            for cache in caches.values():
                cache.client().store(f"large {number}", content)
                if cache.client().get_blob(content) != content:
                    raise LoadFailed("a blob came back changed")
        loads = {
            "nginx": Load(nginx_port, [http_request(f"/{d}") for d in digests], FILES, FILE_BYTES)
        }
        for backend, cache in caches.items():
            requests = [http_request(_BLOBS + digest, token=cache.token) for digest in digests]
            loads[f"Downloads of 32 MiB, {backend}"] = Load(
                cache.server.port, requests, FILES, FILE_BYTES
            )
        rates = compare(loads, seconds, lambda rate: rate.bytes_per_second / MEGABYTE)
    nginx = rates.pop("nginx")
    return [
        at_least_half(title, rate, nginx, "{:,.0f} MB/s", "nginx") for title, rate in rates.items()
    ]


def measure_memory(stack: Stack, mebibytes: int) -> list[Figure]:
    digest = _digest(_content(mebibytes))
    figures = []
    with stack.both() as caches:
        for backend, cache in caches.items():
            idle = cache.peak_memory_bytes()
            _round_trip(cache, digest, mebibytes)
            peak = cache.peak_memory_bytes()
            figures.append(
                Figure(
                    f"Peak memory, {mebibytes:,} MiB up and down, {backend}",
                    f"{peak / MEGABYTE:.0f} MB",
                    f"{idle / MEGABYTE:.0f} MB, idle",
                    f"{peak / MEGABYTE:.0f} MB",
                    f"under {MEMORY_GOAL_BYTES / MEGABYTE:.0f} MB",
                    peak < MEMORY_GOAL_BYTES,
                )
            )
    return figures


def _round_trip(cache: Cache, digest: str, mebibytes: int) -> None:
    client = cache.client()
    length = {"Content-Length": str(mebibytes * MIB)}
    response = client.request("PUT", _BLOBS + digest, _content(mebibytes), length)
    if response.status != 204:
        raise LoadFailed(f"the upload failed: {response.data!r}")
    response = client.request("GET", _BLOBS + digest, preload_content=False)
    if _digest(response.stream(MIB)) != digest:
        raise LoadFailed(f"the blob came back changed (HTTP {response.status})")


def _content(mebibytes: int) -> Iterator[bytes]:
    block = random.Random(0).randbytes(MIB)
    return (block[number:] + block[:number] for number in range(mebibytes))


def _digest(chunks: Iterable[bytes]) -> str:
    state = hashlib.sha256()
    for chunk in chunks:
        state.update(chunk)
    return f"sha256-{state.hexdigest()}"
