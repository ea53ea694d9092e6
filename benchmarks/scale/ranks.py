"""Many ranks that start the Llama job at the same moment, each on a connection of its own."""

import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import redis
from msgspec import msgpack

from benchmarks.scale.figures import Figure
from benchmarks.scale.stack import Cache, Stack
from compile_cache.protocol.entries import Manifest, Ref
from compile_cache.protocol.usage import Recall, Recalled, Remember, Usage
from compile_cache_service.listener import allow_many_connections
from tests.service.protocol_client import Client, event, key, ref
from tests.support.waiting import wait_until

# Blob sizes recorded from `benchmarks/workloads/first_step.py llama` on a CPU. A fresh machine
# asks what the job's last run used, looks that up, and then reports a hit on each entry.
_ISA_BYTES = 24
_AOT_BYTES = 40293
_KERNELS_BY_GRAPH = {
    23427: [20972, 22494, 17905, 16496, 18046, 19063, 17972, 24990],
    34735: [17552, 21009, 17603, 16991, 15789, 19953, 17694, 17308, 16655, 20022],
}
_LOOKUPS = [ref("isa", "isa"), ref("aot", "aot")]
_NAMES = [key("job"), key("script")]


class Cost(NamedTuple):
    """CPU seconds for one rank."""

    server: float
    redis: float


class RankCost(NamedTuple):
    fetch: Cost
    fetch_and_report: Cost
    bytes: int


class _Herd(NamedTuple):
    cost: Cost
    slowest_seconds: float
    failures: list[BaseException]


def measure(stack: Stack, ranks: int) -> tuple[Figure, RankCost]:
    allow_many_connections()
    with stack.redis_and_s3() as cache:
        job = _store_job(cache.client())
        alone = min(_fetch(cache.client(), job, 0) for _ in range(3))
        fetching = _stampede(cache, ranks, partial(_fetch, job=job))
        whole = _stampede(cache, ranks, partial(_fetch_and_report, job=job))
        uncounted = ranks * len(job) - cache.client().stats()["hits"]
    failures = fetching.failures + whole.failures
    errors = f"{len(failures)} errors" + (f" ({failures[0]!r:.80})" if failures else "")
    return Figure(
        f"{ranks:,} ranks replaying the Llama job at once",
        f"{whole.slowest_seconds:.2f} s, the slowest fetch",
        f"{alone:.3f} s, one alone",
        errors + (f", {uncounted} hits uncounted" if uncounted else ""),
        "no error",
        not failures and not uncounted,
    ), RankCost(fetching.cost, whole.cost, sum(map(len, job.values())))


def _stampede(cache: Cache, ranks: int, replay: Callable[..., float]) -> _Herd:
    start = threading.Barrier(ranks)

    def one_rank(rank: int) -> float:
        client = cache.client()
        start.wait()
        return replay(client, rank=rank)

    before = _cpu_seconds(cache)
    with ThreadPoolExecutor(ranks) as pool:
        outcomes = [pool.submit(one_rank, rank) for rank in range(ranks)]
    after = _cpu_seconds(cache)
    return _Herd(
        Cost((after.server - before.server) / ranks, (after.redis - before.redis) / ranks),
        max((outcome.result() for outcome in outcomes if not outcome.exception()), default=0),
        [failure for outcome in outcomes if (failure := outcome.exception())],
    )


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
    usage = Usage(id="first run", script="llama", arguments="", rank=0, refs=_LOOKUPS)
    client.post("usage/remember", Remember(_NAMES, usage), 202)
    wait_until(lambda: _recall(client))
    return job


def _recall(client: Client) -> list[Usage]:
    return msgpack.decode(client.post("usage/recall", Recall(_NAMES)).data, type=Recalled).usages


def _fetch(client: Client, job: dict[Ref, bytes], rank: int) -> float:
    """The seconds that it took."""
    began = time.perf_counter()
    _, blobs = client.lookup(*_recall(client)[0].refs)
    seconds = time.perf_counter() - began
    if sorted(blobs) != sorted(job.values()):
        raise ValueError(f"rank {rank} got {len(blobs)} blobs, not the job's {len(job)}")
    return seconds


def _fetch_and_report(client: Client, job: dict[Ref, bytes], rank: int) -> float:
    """The seconds of the fetch alone: a job reports in the background."""
    seconds = _fetch(client, job, rank)
    events = (
        event("hit", each.key, each.kind, bytes=len(content), nested=each not in _LOOKUPS)
        for each, content in job.items()
    )
    client.report(*events, job="llama", rank=rank)
    return seconds


def _cpu_seconds(cache: Cache) -> Cost:
    with redis.Redis.from_url(cache.redis_url) as db:
        info = db.info("cpu")
    return Cost(cache.cpu_seconds(), info["used_cpu_sys"] + info["used_cpu_user"])
