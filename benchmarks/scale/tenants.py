"""One namespace's lookups, while another does all that once held them up."""

import multiprocessing
import os
import statistics
import threading
import time
from contextlib import closing, suppress
from multiprocessing.synchronize import Event

import redis
import urllib3
from msgspec import msgpack

from benchmarks.scale.figures import Figure
from benchmarks.scale.load import LoadFailed
from benchmarks.scale.stack import ADMIN_TOKEN, Stack
from compile_cache.protocol.entries import Lookup, Offer, Publish, Source
from compile_cache.protocol.events import Report
from compile_cache_service.storage.index import Lease
from compile_cache_service.storage.redis.client import RedisClient
from compile_cache_service.storage.redis.index import RedisIndex
from tests.service.protocol_client import Client, event, key, manifest, ref

SECONDS = 30
RANKS = 64
_PAUSE_SECONDS = 0.01


def measure(stack: Stack) -> list[Figure]:
    with stack.behind_a_proxy("--max-size", "1GB") as (cache, proxy):
        noisy = Client(cache.server.url, token=ADMIN_TOKEN).holder_of("write", "noisy")
        noisy.put_blob(b"tiny")
        for number in range(60):
            padding = {"padding": ["x" * 1_000_000]}
            noisy.offer(manifest(f"huge {number}", b"tiny", details=padding, compile_seconds=1e11))
        for number in range(RANKS):
            noisy.store(f"stalled {number}")
        with redis.Redis.from_url(cache.redis_url) as hot:
            hot.delete(*hot.keys("*:hot:*"))
        client = cache.client()
        client.store("wanted", bytes(20_000))
        quiet = _p99_ms(client)

        proxy.stalls = "/blobs/noisy/"
        proxy.flowing.clear()
        with closing(RedisClient(cache.redis_url, cache.name)) as db:
            RedisIndex(db).acquire(Lease.new([f"write/{key('locked')}/noisy/fx"], 3600))
        spawn = multiprocessing.get_context("spawn")
        begun = spawn.Event()
        tenant = spawn.Process(target=_make_noise, args=(noisy.url, noisy.token, begun))
        tenant.start()
        try:
            begun.wait()
            loud = _p99_ms(client)
        finally:
            tenant.kill()
            proxy.flowing.set()
        megabytes = cache.peak_memory_bytes() / 1e6
        cache.server.process.kill()
    return [
        Figure(
            "Lookup p99 beside a noisy tenant",
            f"{loud:.1f} ms",
            f"{quiet:.1f} ms, quiet",
            f"{loud / quiet:.2f}x",
            "at most 3x",
            loud <= 3 * quiet,
        ),
        Figure(
            "Worker's memory meanwhile",
            f"{megabytes:.0f} MB",
            "",
            "",
            "under 400 MB",
            megabytes < 400,
        ),
    ]


def _p99_ms(client: Client) -> float:
    timings, end = [], time.monotonic() + SECONDS
    while time.monotonic() < end:
        start = time.perf_counter()
        if not client.lookup(ref("wanted"))[1]:
            raise LoadFailed("the quiet tenant's entry missed")
        timings.append(time.perf_counter() - start)
        time.sleep(_PAUSE_SECONDS)
    return 1000 * statistics.quantiles(timings, n=100)[-1]


def _make_noise(url: str, token: str, begun: Event) -> None:
    os.nice(10)  # it stands for other machines, and must not take the server's cores
    parts = {f"part {number}": "x" * 30 for number in range(280)}
    events = [
        event("bypass" if n % 2 else "miss", str(n), reason=str(n).ljust(1900, "x"), parts=parts)
        for n in range(1000)
    ]
    requests = [("events", msgpack.encode(Report(Source(job="noisy"), events)))] * 12
    requests += [("lookup", msgpack.encode(Lookup([ref(f"huge {n}") for n in range(60)])))]
    requests += [("publish", msgpack.encode(Publish([Offer(manifest("locked", b"tiny"))])))] * RANKS
    requests += [("lookup", msgpack.encode(Lookup([ref(f"stalled {n}")]))) for n in range(RANKS)]

    def repeat(route: str, body: bytes) -> None:
        client = Client(url, "noisy", token)
        while True:
            with suppress(urllib3.exceptions.HTTPError):
                client.post(route, body, status=None)

    for request in requests:
        threading.Thread(target=repeat, args=request).start()
    begun.set()
