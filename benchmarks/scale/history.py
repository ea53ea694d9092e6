"""What a long past costs: purges for a publish, dead tokens for a start, and days for a flush."""

import io
import itertools
import statistics
import time
from collections.abc import Callable
from contextlib import closing

import pytest
import redis
from msgspec import msgpack

from benchmarks.scale.figures import Figure
from benchmarks.scale.stack import NAMESPACE, Cache, Stack
from compile_cache.store_format import layout
from compile_cache.store_format.records import PurgeRule, Selector
from compile_cache_service.access.control import CHANGES
from compile_cache_service.access.policy import Issued, Revoked
from compile_cache_service.reports import counters, snapshots
from compile_cache_service.reports.periods import HOUR
from compile_cache_service.storage.redis.client import RedisClient
from compile_cache_service.storage.redis.index import RedisIndex
from tests.faults.s3_proxy import Proxy
from tests.service.protocol_client import key, manifest
from tests.service.stores import open_store
from tests.support.servers import use_test_credentials
from tests.support.waiting import wait_until

GOAL = 1.5
_S3_SECONDS = 0.03
# Does the thing once, and returns how long that took.
Work = Callable[[], float]


def measure(stack: Stack) -> list[Figure]:
    def compare(
        title: str,
        prepare: Callable[[Cache, Proxy, int], Work],
        usual: int,
        unit: str,
        rounds: int = 3,
    ) -> Figure:
        with stack.behind_a_proxy() as young, stack.behind_a_proxy() as old:
            works = prepare(*young, usual), prepare(*old, 10 * usual)
            # They take turns, so that noise falls on both alike.
            timings = [[work() for work in works] for _ in range(rounds)]
        few, many = map(statistics.median, zip(*timings, strict=True))
        return Figure(
            title.format(10 * usual),
            f"{many:.2f} {unit}",
            f"{few:.2f} {unit}, with {usual:,}",
            f"{many / few:.2f}x",
            f"at most {GOAL}x",
            many <= GOAL * few,
        )

    with pytest.MonkeyPatch.context() as patch:
        use_test_credentials(patch)
        return [
            compare("An offer, after {:,} purges", _offer, 1000, "ms", rounds=200),
            compare("A start, with {:,} dead tokens", _start, 100, "s"),
            compare("A flush, with {:,} days of statistics", _flush, 30, "s"),
        ]


def _offer(cache: Cache, proxy: Proxy, purges: int) -> Work:
    with closing(RedisClient(cache.redis_url, cache.name)) as db:
        for number in range(purges):
            RedisIndex(db).add_purge(PurgeRule(Selector(job=str(number)), time.time() - 60))
    client, numbers = cache.client(), itertools.count()

    def offer() -> float:
        start = time.perf_counter()
        client.offer(manifest(str(next(numbers)), b"not uploaded"))
        return 1000 * (time.perf_counter() - start)

    return offer


def _start(cache: Cache, proxy: Proxy, tokens: int) -> Work:
    with open_store(cache.server) as store:
        for number in range(tokens):
            sha256, at = key(str(number)), time.time() - 60
            issued = Issued(
                at=at, sha256=sha256, name=str(number), grants={}, expires_at=None, by=""
            )
            for change in (issued, Revoked(at=at + 1, sha256=sha256)):
                store.put(
                    layout.new_record_name(CHANGES, change.at), io.BytesIO(msgpack.encode(change))
                )

    def restart() -> float:
        cache.server.stop()
        start = time.perf_counter()
        cache.server.start()
        return time.perf_counter() - start

    restart()  # this reads them, as the server would have in their time
    proxy.latency_seconds = _S3_SECONDS
    return restart


def _flush(cache: Cache, proxy: Proxy, days: int) -> Work:
    row = counters.new_row()
    row[counters.COLUMN["hits"]] = row[counters.CHANGES] = 1
    with open_store(cache.server) as store:
        for age in range(1, 24 * days + 1):
            hour = int(time.time()) // HOUR * HOUR - age * HOUR
            record = {"saved_at": hour + 1.0, "rows": [((NAMESPACE, "fx", "2.13.0"), row)]}
            store.put(f"{snapshots.FOLDER}{hour:012d}/0-1", io.BytesIO(msgpack.encode(record)))

    def is_restored() -> bool:
        answer = cache.client().request("GET", "/v1/stats")
        return answer.status == 200 and answer.json()["hits"] == 24 * days

    def flush() -> float:
        with redis.Redis.from_url(cache.redis_url) as db:
            start = time.perf_counter()
            db.flushall()
            wait_until(is_restored, 300)
        return time.perf_counter() - start

    flush()
    proxy.latency_seconds = _S3_SECONDS
    return flush
