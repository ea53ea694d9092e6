"""Many ranks that start the Llama job at the same moment, each on a connection of its own."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import redis

from benchmarks.scale.figures import Figure
from benchmarks.scale.stack import Stack
from compile_cache.protocol.entries import Manifest, Ref
from compile_cache_service.listener import allow_many_connections
from tests.service.protocol_client import Client, event, ref

# Blob sizes recorded from `benchmarks/workloads/first_step.py llama` on a CPU. A fresh machine
# makes one lookup for the ISA probe and one for the graph, and then reports a hit on each entry.
_ISA_BYTES = 24
_AOT_BYTES = 40293
_KERNELS_BY_GRAPH = {
    23427: [20972, 22494, 17905, 16496, 18046, 19063, 17972, 24990],
    34735: [17552, 21009, 17603, 16991, 15789, 19953, 17694, 17308, 16655, 20022],
}
_LOOKUPS = [ref("isa", "isa"), ref("aot", "aot")]


class RankCost(NamedTuple):
    server_seconds: float
    redis_seconds: float
    bytes: int


def measure(stack: Stack, ranks: int) -> tuple[Figure, RankCost]:
    allow_many_connections()
    with stack.redis_and_s3() as cache, redis.Redis.from_url(cache.redis_url) as db:
        job = _store_job(cache.client())
        start = threading.Barrier(ranks)

        def rank_in_herd(rank: int) -> float:
            client = cache.client()
            start.wait()
            return _replay(client, job, rank)

        alone = min(_replay(cache.client(), job, 0) for _ in range(3))
        hits, server_before, redis_before = (
            cache.client().stats()["hits"],
            cache.cpu_seconds(),
            _cpu_seconds(db),
        )
        with ThreadPoolExecutor(ranks) as pool:
            outcomes = [pool.submit(rank_in_herd, rank) for rank in range(ranks)]
        cost = RankCost(
            (cache.cpu_seconds() - server_before) / ranks,
            (_cpu_seconds(db) - redis_before) / ranks,
            sum(map(len, job.values())),
        )
        failures = [outcome.exception() for outcome in outcomes if outcome.exception()]
        uncounted = ranks * len(job) - (cache.client().stats()["hits"] - hits)
    slowest = max((outcome.result() for outcome in outcomes if not outcome.exception()), default=0)
    errors = f"{len(failures)} errors" + (f" ({failures[0]!r:.80})" if failures else "")
    return Figure(
        f"{ranks:,} ranks fetching the Llama job at once",
        f"{slowest:.2f} s, the slowest",
        f"{alone:.3f} s, one alone",
        errors + (f", {uncounted} hits uncounted" if uncounted else ""),
        "no error",
        not failures and not uncounted,
    ), cost


def _store_job(client: Client) -> dict[Ref, bytes]:
    job = {}

    def store(name: str, kind: str, size: int, needs: list[Ref]) -> Ref:
        content = random.Random(name).randbytes(size)
        stored: Manifest = client.store(name, content, kind=kind, needs=needs)
        job[stored.ref] = content
        return stored.ref

    graphs = [
        store(f"graph {size}", "fx", size, [store(f"kernel {k}", "cpp", k, []) for k in kernels])
        for size, kernels in _KERNELS_BY_GRAPH.items()
    ]
    store("aot", "aot", _AOT_BYTES, graphs)
    store("isa", "isa", _ISA_BYTES, [])
    return job


def _replay(client: Client, job: dict[Ref, bytes], rank: int) -> float:
    """The seconds that its lookups took. The report is sent in a job's background."""
    began = time.perf_counter()
    blobs = [blob for asked in _LOOKUPS for blob in client.lookup(asked)[1]]
    seconds = time.perf_counter() - began
    if sorted(blobs) != sorted(job.values()):
        raise ValueError(f"rank {rank} got {len(blobs)} blobs, not the job's {len(job)}")
    events = (
        event("hit", each.key, each.kind, bytes=len(content), nested=each not in _LOOKUPS)
        for each, content in job.items()
    )
    client.report(*events, job="llama", rank=rank)
    return seconds


def _cpu_seconds(db: redis.Redis) -> float:
    info = db.info("cpu")
    return info["used_cpu_sys"] + info["used_cpu_user"]
