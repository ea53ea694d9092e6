"""The rate of hot lookups, beside an empty route's."""

import random
from collections.abc import Iterable

from msgspec import msgpack

from benchmarks.scale.figures import Figure, at_least_half
from benchmarks.scale.load import Load, compare, http_request
from benchmarks.scale.stack import NAMESPACE, Cache, Stack, empty_fastapi
from compile_cache.protocol.entries import Lookup, Manifest
from tests.service.protocol_client import manifest

CONNECTIONS = 64
# More than there are connections, so that no two lookups in flight share their answer.
KEYS = 256
KERNEL_BYTES = 20_000
# These rates swing by a third from one round to the next.
ROUNDS = 11


def lookup_load(
    cache: Cache, manifests: Iterable[Manifest], connections: int, *, with_blobs: bool
) -> Load:
    """Each request asks for one entry."""
    requests, least = [], []
    for each in manifests:
        body = msgpack.encode(Lookup([each.ref], [] if with_blobs else [each.blob.digest]))
        requests.append(http_request(f"/v1/namespaces/{NAMESPACE}/lookup", body, cache.token))
        least.append(len(msgpack.encode(each)) + with_blobs * each.blob.size)
    return Load(cache.server.port, requests, connections, min(least))


def measure(stack: Stack, seconds: int) -> list[Figure]:
    kernels = {f"kernel {n}": random.Random(n).randbytes(KERNEL_BYTES) for n in range(KEYS)}
    manifests = [manifest(name, content, "cpp") for name, content in kernels.items()]
    with stack.both() as caches, empty_fastapi() as empty_port:
        loads = {"empty": Load(empty_port, [http_request("/")], CONNECTIONS)}
        for backend, cache in caches.items():
            client = cache.client()
            for name, content in kernels.items():
                client.store(name, content, kind="cpp")
            for what, with_blobs in [
                ("Hot lookups", False),
                ("Hot lookups with a 20 kB blob", True),
            ]:
                loads[f"{what}, {backend}"] = lookup_load(
                    cache, manifests, CONNECTIONS, with_blobs=with_blobs
                )
        rates = compare(loads, seconds, lambda rate: rate.requests_per_second, ROUNDS)
    empty = rates.pop("empty")
    return [
        at_least_half(title, rate, empty, "{:,.0f}/s", "empty FastAPI route")
        for title, rate in rates.items()
    ]
