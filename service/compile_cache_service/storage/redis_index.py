"""The index in Redis, shared by every replica."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import msgpack
from redis import WatchError

from compile_cache_service.errors import Unavailable
from compile_cache_service.storage.index import LEASE_LOST, Change, Lease, Tally
from compile_cache_service.storage.records import BlobId, EntryId, PurgeRule, Record, Selector
from compile_cache_service.storage.redis_client import (
    AFTER_ALL,
    RedisClient,
    add_tallies,
    short_hash,
)

# KEYS are the lease's names, and ARGV its token and milliseconds.
_ACQUIRE = """
for _, name in ipairs(KEYS) do
    if redis.call('EXISTS', name) == 1 then return 0 end
end
for _, name in ipairs(KEYS) do redis.call('SET', name, ARGV[1], 'PX', ARGV[2]) end
return 1
"""
_RELEASE = """
for _, name in ipairs(KEYS) do
    if redis.call('GET', name) == ARGV[1] then redis.call('DEL', name) end
end
"""

_decode_record = msgpack.Decoder(Record).decode
_decode_selector = msgpack.Decoder(Selector).decode


class RedisIndex:
    def __init__(self, client: RedisClient) -> None:
        self._client = client
        self._acquire = client.script(_ACQUIRE)
        self._release = client.script(_RELEASE)
        self._complete = client.key("index:complete")
        # Hashes: entry to record, and tally to number.
        self._records = client.key("index:records")
        self._usage = client.key("index:usage")
        # Sets in lexical order: entries, and "blob/entry" pairs.
        self._ids = client.key("index:ids")
        self._referrers = client.key("index:referrers")
        # Sets in order of time: blobs, and selectors.
        self._loose = client.key("index:loose")
        self._purges = client.key("index:purges")

    def is_complete(self) -> bool:
        with self._client.session() as db:
            return bool(db.exists(self._complete))

    def mark_complete(self, lease: Lease) -> None:
        with self._while_held(lease) as transaction:
            transaction.set(self._complete, 1)

    def get(self, ids: Sequence[EntryId]) -> list[Record]:
        if not ids:
            return []
        with self._client.session() as db:
            found = db.hmget(self._records, [str(entry) for entry in ids])
        return [
            _decode_record(packed) if packed else Record(entry)
            for entry, packed in zip(ids, found, strict=True)
        ]

    def put(self, changes: Sequence[Change], lease: Lease) -> None:
        with self._while_held(lease) as transaction:
            for change in changes:
                self._apply(transaction, change)

    def ids(self, key_prefix: str, after: EntryId | None, limit: int) -> list[EntryId]:
        start, end = f"({after or key_prefix}", f"({key_prefix}{AFTER_ALL}"
        with self._client.session() as db:
            found = db.zrangebylex(self._ids, start, end, 0, limit)
        return [EntryId.parse(text.decode()) for text in found]

    def of_function(self, like: EntryId, function: str, before: float, limit: int) -> list[EntryId]:
        with self._client.session() as db:
            found = db.zrevrangebyscore(self._function(like, function), before, "-inf", 0, limit)
        return [like._replace(key=key.decode()) for key in found]

    def referrers(self, blobs: Sequence[BlobId]) -> list[list[EntryId]]:
        with self._client.session() as db, db.pipeline(transaction=False) as pipeline:
            for blob in blobs:
                pipeline.zrangebylex(self._referrers, f"({blob}/", f"({blob}/{AFTER_ALL}")
            found = pipeline.execute()
        return [
            [EntryId.parse(pair.decode().removeprefix(f"{blob}/")) for pair in pairs]
            for blob, pairs in zip(blobs, found, strict=True)
        ]

    def usage(self) -> Mapping[Tally, float]:
        return self._client.tallies(self._usage)

    def add_purge(self, rule: PurgeRule) -> None:
        with self._client.session() as db:
            db.zadd(self._purges, {msgpack.encode(rule.selector): rule.at}, gt=True)

    def purges(self) -> list[PurgeRule]:
        with self._client.session() as db:
            found = db.zrange(self._purges, 0, -1, withscores=True)
        return [PurgeRule(_decode_selector(selector), at) for selector, at in found]

    def set_loose(self, blobs: Sequence[BlobId], due: float) -> None:
        if blobs:
            with self._client.session() as db:
                db.zadd(self._loose, {str(blob): due for blob in blobs})

    def loose(self, due_by: float, limit: int) -> list[BlobId]:
        with self._client.session() as db:
            found = db.zrangebyscore(self._loose, "-inf", due_by, 0, limit)
        return [BlobId.parse(text.decode()) for text in found]

    def due_times(self, blobs: Sequence[BlobId]) -> list[float | None]:
        if not blobs:
            return []
        with self._client.session() as db:
            return list(db.zmscore(self._loose, [str(blob) for blob in blobs]))

    def clear_loose(self, blobs: Sequence[BlobId]) -> None:
        if blobs:
            with self._client.session() as db:
                db.zrem(self._loose, *map(str, blobs))

    def acquire(self, lease: Lease) -> bool:
        with self._client.session():
            return bool(self._acquire(self._keys_of(lease), [lease.token, _milliseconds(lease)]))

    def renew(self, lease: Lease) -> None:
        with self._while_held(lease) as transaction:
            for key in self._keys_of(lease):
                transaction.pexpire(key, _milliseconds(lease))

    def release(self, lease: Lease) -> None:
        with self._client.session():
            self._release(self._keys_of(lease), [lease.token])

    def _apply(self, transaction: Any, change: Change) -> None:
        before, after = change
        entry = after.id
        transaction.hset(self._records, str(entry), msgpack.encode(after))
        transaction.zadd(self._ids, {str(entry): 0})
        for function in before.functions.keys() - after.functions.keys():
            transaction.zrem(self._function(entry, function), entry.key)
        for function, stored_at in after.functions.items():
            transaction.zadd(self._function(entry, function), {entry.key: stored_at})
        for blob in after.blob_ids - before.blob_ids:
            transaction.zadd(self._referrers, {f"{blob}/{entry}": 0})
            transaction.zrem(self._loose, str(blob))
        for blob in before.blob_ids - after.blob_ids:
            transaction.zrem(self._referrers, f"{blob}/{entry}")
            transaction.zadd(self._loose, {str(blob): 0}, nx=True)
        add_tallies(transaction, self._usage, change.usage())

    @contextmanager
    def _while_held(self, lease: Lease) -> Iterator[Any]:
        """A transaction that fails if the lease has expired, or has gone with a flush."""
        # A lease's names are taken and expire together, so one speaks for all.
        key = self._keys_of(lease)[0]
        with self._client.session() as db, db.pipeline() as transaction:
            try:
                transaction.watch(key)
                if transaction.get(key) != lease.token.encode():
                    raise Unavailable(LEASE_LOST)
                transaction.multi()
                yield transaction
                transaction.execute()
            except WatchError:
                raise Unavailable(LEASE_LOST) from None

    def _keys_of(self, lease: Lease) -> list[str]:
        return [self._client.key(f"lease:{name}") for name in lease.names]

    def _function(self, like: EntryId, function: str) -> str:
        """The set of a function's keys, in order of time."""
        name = f"{like.namespace}/{like.kind}/{short_hash(function)}"
        return self._client.key(f"index:function:{name}")


def _milliseconds(lease: Lease) -> int:
    return max(1, round(lease.seconds * 1000))
