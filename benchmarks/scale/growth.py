"""The latency of a lookup in a large index, beside that in a small one."""

import random
import socket
import time
from contextlib import closing
from urllib.parse import urlsplit

import redis
from msgspec import structs

from benchmarks.scale.figures import Figure
from benchmarks.scale.load import LoadFailed, compare
from benchmarks.scale.lookups import KERNEL_BYTES, lookup_load
from benchmarks.scale.stack import NAMESPACE, Cache, Stack
from compile_cache.protocol.entries import Blob, Manifest
from compile_cache.store_format.records import Variant
from compile_cache_service.batching import batched
from compile_cache_service.cache.catalog import BATCH
from compile_cache_service.storage.index import Change
from compile_cache_service.storage.records import Record
from compile_cache_service.storage.redis.client import RedisClient
from compile_cache_service.storage.redis.index import RedisIndex
from tests.service.protocol_client import key, manifest

SMALL_INDEX = 10_000
GOAL = 1.5
# One connection's latency is the noisiest of the figures.
ROUNDS = 7


def measure(stack: Stack, entries: int, seconds: int) -> tuple[Figure, float]:
    """Also gives the bytes of Redis memory that an entry takes."""
    with stack.redis_and_s3() as small, stack.redis_and_s3() as large:
        loads = {}
        for name, cache, count in [("small", small, SMALL_INDEX), ("large", large, entries)]:
            entry_bytes = _fill(cache, count) / count
            asked = map(_manifest, random.Random(0).sample(range(count), SMALL_INDEX))
            loads[name] = lookup_load(cache, asked, 1, with_blobs=False)
        latency = compare(loads, seconds, lambda rate: rate.median_seconds * 1000, ROUNDS)
    ratio = latency["large"] / latency["small"]
    return Figure(
        f"Lookup latency at {entries:,} entries",
        f"{latency['large']:.2f} ms",
        f"{latency['small']:.2f} ms, at {SMALL_INDEX:,}",
        f"{ratio:.2f}x",
        f"at most {GOAL}x",
        ratio <= GOAL,
    ), entry_bytes


def _manifest(number: int) -> Manifest:
    blob = Blob(f"sha256-{key(str(number))}", KERNEL_BYTES)
    return structs.replace(manifest(str(number), b"", "cpp"), blob=blob)


def _fill(cache: Cache, count: int) -> int:
    """Repeats under other keys the commands by which the index adds an entry.

    Publishing a million entries would take an hour. Returns the memory that they take.
    """
    variant = Variant(NAMESPACE, _manifest(0), time.time())
    empty = Record(variant.entry_id)
    with (
        redis.Redis.from_url(cache.redis_url) as db,
        closing(RedisClient(cache.redis_url, cache.name)) as client,
    ):
        index, recorder = RedisIndex(client), db.pipeline()
        index._apply(recorder, Change(empty, empty.with_variant(variant)))
        commands = redis.Connection().pack_commands([args for args, _ in recorder.command_stack])
        pieces = b"".join(commands).split(variant.manifest.key.encode())
        before = db.info("memory")["used_memory"]
        address = urlsplit(cache.redis_url)
        with socket.create_connection((address.hostname, address.port)) as pipe:
            pipe.sendall(b"CLIENT REPLY OFF\r\n")
            # In order, which Redis's sorted sets take faster and with the same result.
            for keys in batched(sorted(key(str(n)) for n in range(count)), BATCH):
                pipe.sendall(b"".join(each.encode().join(pieces) for each in keys))
            pipe.sendall(b"CLIENT REPLY ON\r\n")
            pipe.recv(16)
        last = _manifest(count - 1)
        found, _ = cache.client().lookup(last.ref, have=[last.blob.digest])
        if found[last.ref].variants != [last]:
            raise LoadFailed("the server does not find the entries that were put in its index")
        return db.info("memory")["used_memory"] - before
