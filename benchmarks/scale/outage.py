"""What a flush of Redis costs a large cache whose S3 is 30 ms away."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import redis
from msgspec import msgpack

from benchmarks.scale.figures import Figure
from benchmarks.scale.load import LoadFailed
from benchmarks.scale.stack import NAMESPACE, Cache, Stack
from compile_cache.store_format import layout
from compile_cache.store_format.records import Variant
from compile_cache.stores.s3 import S3Bucket
from compile_cache_service.batching import batched
from compile_cache_service.cache.catalog import BATCH
from compile_cache_service.storage.index import Change, Lease
from compile_cache_service.storage.records import Record
from compile_cache_service.storage.redis.client import RedisClient
from compile_cache_service.storage.redis.index import RedisIndex
from tests.service.protocol_client import manifest
from tests.support.servers import use_test_credentials
from tests.support.waiting import wait_until

LATENCY_SECONDS = 0.03
# Reading each manifest, 52a259c took 112 s for 10,000 entries.
SECONDS_AN_ENTRY_BEFORE = 112 / 10_000
_PATIENCE_SECONDS = 1800


def measure(stack: Stack, entries: int) -> list[Figure]:
    with stack.behind_a_proxy() as (cache, proxy), redis.Redis.from_url(cache.redis_url) as db:
        _fill(stack, cache, entries)
        # The server notices so many new entries by itself, but only every so often.
        time.sleep(1.5)
        cache.server.stop()
        db.delete(*db.keys("*:index:notes"), *db.keys("*:lease:*"), "nothing")
        cache.server.start()
        wait_until(lambda: any(db.hget(it, "summarised") for it in db.keys("*:index:notes")), 600)

        client, wanted = cache.client(), _variant(entries - 1).manifest
        proxy.latency_seconds = LATENCY_SECONDS
        proxy.requests.clear()
        db.flushall()
        start = time.perf_counter()
        if client.lookup(wanted.ref)[1] != [str(entries - 1).encode()]:
            raise LoadFailed("a stored entry missed while the index was rebuilt")
        first_hit = time.perf_counter() - start
        wait_until(lambda: "built the index" in cache.server.output(), _PATIENCE_SECONDS)
        seconds, requests = time.perf_counter() - start, len(proxy.requests)
        if client.stats()["entries"] != entries:
            raise LoadFailed("the rebuilt index lacks entries")
        megabytes = cache.peak_memory_bytes() / 1e6
    before = SECONDS_AN_ENTRY_BEFORE * entries
    title = f"Rebuild of {entries:,} entries"
    return [
        Figure(
            "First hit after a flush", f"{first_hit:.2f} s", "", "", "at most 5 s", first_hit <= 5
        ),
        Figure(
            f"{title}: time",
            f"{seconds:.0f} s, in {megabytes:.0f} MB",
            f"{before:,.0f} s, at the old rate",
            f"{seconds / before:.3f}x",
            "at most 0.1x",
            seconds <= before / 10,
        ),
        Figure(
            f"{title}: S3 requests",
            f"{requests:,}",
            f"{entries:,}, one a manifest",
            f"{requests / entries:.3f}x",
            "at most 0.1x",
            requests <= entries / 10,
        ),
    ]


def _variant(number: int) -> Variant:
    return Variant(NAMESPACE, manifest(str(number), str(number).encode(), "cpp"), time.time())


def _fill(stack: Stack, cache: Cache, count: int) -> None:
    """Writes to the store and the index directly, since publishing takes five requests an entry."""
    with pytest.MonkeyPatch.context() as patch:
        use_test_credentials(patch)
        patch.setenv("AWS_ENDPOINT_URL", stack.s3.endpoint_url)
        bucket = S3Bucket(*cache.name.strip("/").split("/"))

    def store(number: int) -> Change:
        variant = _variant(number)
        bucket.put(layout.blob_name(variant.blob_id), str(number).encode())
        bucket.put(layout.manifest_name(variant), msgpack.encode(variant))
        return Change(Record(variant.entry_id), Record(variant.entry_id, (variant,)))

    with closing(RedisClient(cache.redis_url, cache.name)) as db, ThreadPoolExecutor(8) as pool:
        index, lease = RedisIndex(db), Lease.new(["fill"], 3600)
        index.acquire(lease)
        for numbers in batched(range(count), BATCH):
            index.put(list(pool.map(store, numbers)), lease)
