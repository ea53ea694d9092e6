"""The index in Redis, shared by every replica."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

from msgspec import msgpack
from redis import WatchError

from compile_cache.store_format.records import BlobId, EntryId, PurgeRule, Selector
from compile_cache_service.errors import StorageFull, Unavailable
from compile_cache_service.storage.index import LEASE_LOST, Change, Lease, Looked, UsageKey, Use
from compile_cache_service.storage.records import (
    SEARCHABLE,
    Columns,
    Facet,
    Purging,
    Record,
    ids_at,
)
from compile_cache_service.storage.redis.client import AFTER_ALL, RedisClient, add_usage, short_hash
from compile_cache_service.storage.redis.merger import Merger

# KEYS are the epoch and the lease's names; ARGV its token and milliseconds, and the primary. A
# name holds "token/epoch". The epoch is set here too, because a flush takes it.
_ACQUIRE = """
local epoch = '/' .. (redis.call('HGET', KEYS[1], 'name') or '')
for i = 2, #KEYS do
    local holder = redis.call('GET', KEYS[i])
    if holder and holder:sub(-#epoch) == epoch then return 0 end
end
for i = 2, #KEYS do redis.call('SET', KEYS[i], ARGV[1] .. epoch, 'PX', ARGV[2]) end
redis.call('HSETNX', KEYS[1], 'primary', ARGV[3])
return 1
"""
_RELEASE = """
for _, name in ipairs(KEYS) do
    local holder = redis.call('GET', name)
    if holder and holder:sub(1, #ARGV[1]) == ARGV[1] then redis.call('DEL', name) end
end
"""
# KEYS are a facet's positions and its field's values; ARGV is its value.
_FORGET_UNUSED_VALUE = """
if redis.call('EXISTS', KEYS[1]) == 0 then redis.call('SREM', KEYS[2], ARGV[1]) end
"""
# KEYS are a namespace's times of use and the hits; ARGV is an entry and its new hits.
_COUNT_HITS = """
if redis.call('ZSCORE', KEYS[1], ARGV[1]) then redis.call('HINCRBY', KEYS[2], ARGV[1], ARGV[2]) end
"""
# KEYS are the mark of completeness, the records and the running purges; ARGV is a size, then ids.
_LOOK_UP = """
if redis.call('EXISTS', KEYS[1]) == 0 then return false end
local found, room = {redis.call('HVALS', KEYS[3])}, tonumber(ARGV[1])
for i = 2, #ARGV do
    found[i] = redis.call('HGET', KEYS[2], ARGV[i]) or ''
    room = room - #found[i]
    if room < 0 then break end
end
return found
"""
# KEYS are listings; ARGV is a position in the first, and a number. It returns how many listings it
# finished, and up to that many positions after the given one, as lines.
_POSITIONS = """
local lines, after, room = {}, ARGV[1], tonumber(ARGV[2])
for i, key in ipairs(KEYS) do
    local page = redis.call('ZRANGEBYLEX', key, '(' .. after, '+', 'LIMIT', 0, room)
    lines[i], after, room = table.concat(page, '\\n'), '', room - #page
    if room == 0 then return {i - 1, table.concat(lines, '\\n')} end
end
return {#KEYS, table.concat(lines, '\\n')}
"""
# Members in one command, so that none holds Redis up for long.
_CHUNK = 5000
# More values than this take too long to search.
_MAX_SEARCHED_VALUES = 200_000
# An entry takes about this much of Redis beside its record.
_ENTRY_BYTES = 1400
_SHARE_WHEN_TIGHT = 1 / 20

_decode_record = msgpack.Decoder(Record).decode
_decode_columns = msgpack.Decoder(tuple).decode
_decode_purge = msgpack.Decoder(Purging).decode
_decode_selector = msgpack.Decoder(Selector).decode


class RedisIndex:
    """Implements `Index`. Each write is a transaction that fails if its lease has been lost."""

    def __init__(self, client: RedisClient) -> None:
        self._client = client
        self._acquire = client.script(_ACQUIRE)
        self._release = client.script(_RELEASE)
        self._count_hits = client.script(_COUNT_HITS)
        self._look_up = client.script(_LOOK_UP)
        self._positions = client.script(_POSITIONS)
        self._complete = client.watch.complete_key
        self._epoch = client.watch.epoch_key
        # Hashes: entry to record, and usage key to number.
        self._records = client.key("index:records")
        self._usage = client.key("index:usage")
        # Hashes: a name to a running purge or a note, and a namespace to its records' bytes.
        self._purging = client.key("index:purging")
        self._notes = client.key("index:notes")
        self._bytes = client.key("index:bytes")
        # Sets in lexical order: entries, and "blob/entry" pairs.
        self._ids = client.key("index:ids")
        self._referrers = client.key("index:referrers")
        # Sets in order of time: blobs, and selectors.
        self._loose = client.key("index:loose")
        self._purges = client.key("index:purges")
        # A hash of entry to number. It is outside "index:", as a rebuild could not restore it.
        self._hits = client.key("hits")

    def is_complete(self) -> bool:
        with self._client.session() as db:
            return bool(db.exists(self._complete))

    def mark_complete(self, lease: Lease) -> None:
        with self._while_held(lease) as transaction:
            transaction.set(self._complete, 1)

    def mark_incomplete(self) -> None:
        with self._client.session() as db:
            db.delete(self._complete)

    def verify(self) -> None:
        self._client.verify()

    def clear(self, lease: Lease) -> None:
        # The hot tier goes too: it may hold what has since been purged.
        for family in ("index", "hot"):
            cursor = None
            while cursor != 0:
                with self._client.session() as db:
                    cursor, keys = db.scan(cursor or 0, self._client.key(f"{family}:*"), _CHUNK)
                self.renew(lease)
                if keys:
                    with self._while_held(lease) as transaction:
                        transaction.unlink(*keys)

    def get_if_complete(self, ids: Sequence[EntryId]) -> list[Record] | None:
        if not ids:
            return [] if self.is_complete() else None
        # Not a transaction, which a full Redis refuses. No rebuild fits between the three.
        with self._client.session() as db, db.pipeline(transaction=False) as pipeline:
            pipeline.exists(self._complete)
            pipeline.hmget(self._records, [str(entry) for entry in ids])
            pipeline.exists(self._complete)
            was_complete, found, is_complete = pipeline.execute()
        return _decoded(ids, found) if was_complete and is_complete else None

    def look_up(self, ids: Sequence[EntryId], max_bytes: int) -> Looked | None:
        keys = [self._complete, self._records, self._purging]
        with self._client.session():
            if not (answer := self._look_up(keys, [max_bytes, *map(str, ids)])):
                return None
        purges, *found = answer
        rules = [_decode_purge(purge).rule for purge in purges]
        return Looked(_decoded(ids[: len(found)], found), sum(map(len, found)), rules)

    def may_be_revoked(self, ids: Sequence[EntryId]) -> list[bool]:
        return [True] * len(ids)

    def note(self, name: str, text: str, lease: Lease) -> None:
        epoch = self._epoch_name()
        with self._while_held(lease) as transaction:
            transaction.hset(self._notes, name, f"{epoch} {text}")

    def noted(self, name: str) -> str:
        with self._client.session() as db:
            epoch, _, text = (db.hget(self._notes, name) or b"").decode().partition(" ")
        return str(text) if epoch == self._epoch_name() else ""

    def _epoch_name(self) -> str:
        with self._client.session() as db:
            return str((db.hget(self._epoch, "name") or b"").decode())

    def require_room(self, namespace: str) -> None:
        """Keeps the last of Redis's memory for purges, and for the namespaces that hold little."""
        if (watch := self._client.watch).is_tight:
            self._client.verify()  # it may have been given more room just now
        if watch.is_tight:
            with self._client.session() as db:
                held = int(db.hget(self._bytes, namespace) or 0)
            if held > watch.limit * _SHARE_WHEN_TIGHT:
                raise StorageFull(
                    f"Redis is nearly full, and the namespace {namespace} has a large share of "
                    "it; purge, set --max-size, or raise Redis's maxmemory"
                )

    def get(self, ids: Sequence[EntryId]) -> list[Record]:
        if not ids:
            return []
        with self._client.session() as db:
            found = db.hmget(self._records, [str(entry) for entry in ids])
        return _decoded(ids, found)

    def put(self, changes: Sequence[Change], lease: Lease) -> None:
        growth: Counter[UsageKey] = Counter()
        with self._while_held(lease) as transaction:
            # New records' commands can go in any order, and a rebuild has little else.
            merger = Merger(transaction) if all(it.before.is_empty for it in changes) else None
            sizes: Counter[str] = Counter()
            for change in changes:
                self._apply(merger or transaction, change)
                growth.update(change.usage())
                sizes[change.after.id.namespace] += _footprint(change.after) - _footprint(
                    change.before
                )
            if merger:
                merger.flush()
            for namespace, size in sizes.items():
                transaction.hincrby(self._bytes, namespace, size)
            add_usage(transaction, self._usage, growth)
        self._client.watch.note_write(sizes.total())

    def ids(self, key_prefix: str, after: EntryId | None, limit: int) -> list[EntryId]:
        start, end = f"({after or key_prefix}", f"({key_prefix}{AFTER_ALL}"
        with self._client.session() as db:
            found = db.zrangebylex(self._ids, start, end, 0, limit)
        return [EntryId.parse(text.decode()) for text in found]

    def of_function(self, like: EntryId, function: str, before: float, limit: int) -> list[EntryId]:
        with self._client.session() as db:
            found = db.zrevrangebyscore(self._function(like, function), before, "-inf", 0, limit)
        return [like._replace(key=key.decode()) for key in found]

    def positions(self, facets: Sequence[Facet], after: str, limit: int) -> list[list[str]]:
        with self._client.session() as db, db.pipeline(transaction=False) as pipeline:
            for facet in facets:
                pipeline.zrangebylex(self._listing(facet), f"({after}", "+", 0, limit)
            return [[text.decode() for text in page] for page in pipeline.execute()]

    def count(self, facets: Sequence[Facet], limit: int) -> int:
        with self._client.session() as db, db.pipeline(transaction=False) as pipeline:
            for facet in facets:
                pipeline.zcard(self._listing(facet))
            return min(limit, int(sum(pipeline.execute())))

    def members(self, facets: Sequence[Facet], limit: int) -> set[str] | None:
        keys, after, found = list(map(self._listing, facets)), "", set[str]()
        while keys:
            with self._client.session():
                finished, lines = self._positions(some := keys[: _CHUNK // 5], [after, _CHUNK])
            positions = lines.decode().split()
            found.update(ids_at(positions))
            if len(found) > limit:
                return None
            keys, after = keys[finished:], positions[-1] if finished < len(some) else ""
        return found

    def facets_containing(self, field: str, text: str, limit: int) -> list[Facet] | None:
        pattern = "*" + re.sub(r"[][*?\\]", r"\\\g<0>", text) + "*"
        found = set()
        with self._client.session() as db:
            if db.scard(self._values(field)) > _MAX_SEARCHED_VALUES:
                return None
            for value in db.sscan_iter(self._values(field), pattern, _CHUNK):
                found.add(Facet._make([field, value.decode()]))
                if len(found) > limit:
                    return None
        return sorted(found)

    def note_uses(self, used: Collection[EntryId], at: float, hits: Mapping[EntryId, int]) -> None:
        with self._client.session() as db, db.pipeline(transaction=False) as pipeline:
            for namespace, entries in _by_namespace(used).items():
                for start in range(0, len(entries), _CHUNK):
                    times = dict.fromkeys(entries[start : start + _CHUNK], at)
                    pipeline.zadd(self._used(namespace), times, xx=True, gt=True)
            for entry, count in hits.items():
                keys = [self._used(entry.namespace), self._hits]
                self._count_hits(keys, [str(entry), count], pipeline)
            pipeline.execute()

    def uses(self, ids: Sequence[EntryId]) -> list[Use]:
        if not ids:
            return []
        with self._client.session() as db, db.pipeline(transaction=False) as pipeline:
            pipeline.hmget(self._hits, [str(entry) for entry in ids])
            for namespace, entries in (by_namespace := _by_namespace(ids)).items():
                pipeline.zmscore(self._used(namespace), entries)
            hits, *times = pipeline.execute()
        at = dict(zip(chain(*by_namespace.values()), chain(*times), strict=True))
        return [Use(at[str(it)], int(count or 0)) for it, count in zip(ids, hits, strict=True)]

    def column(self, namespaces: Collection[str], name: str) -> dict[str, Any]:
        used, columns = list(map(self._used, namespaces)), list(map(self._columns, namespaces))
        with self._client.session() as db:
            times = (pair for key in used for pair in db.zscan_iter(key, count=_CHUNK))
            if name == "used":
                return {entry.decode(): at for entry, at in times}
            if name == "hits":
                hits = dict(db.hscan_iter(self._hits, count=_CHUNK))
                return {entry.decode(): int(hits.get(entry, 0)) for entry, _ in times}
            packed = (pair for key in columns for pair in db.hscan_iter(key, count=_CHUNK))
            field = Columns._fields.index(name)
            found = {entry.decode(): _decode_columns(it)[field] for entry, it in packed}
            if len(found) == sum(map(db.zcard, used)):
                return found
            return {entry.decode(): found.get(entry.decode()) for entry, _ in times}

    def least_recently_used(
        self, namespace: str, used_by: float, limit: int
    ) -> list[tuple[float, EntryId]]:
        with self._client.session() as db:
            found = db.zrangebyscore(self._used(namespace), "-inf", used_by, 0, limit, True)
        return [(at, EntryId.parse(text.decode())) for text, at in found]

    def referrers(self, blobs: Sequence[BlobId]) -> list[list[EntryId]]:
        with self._client.session() as db, db.pipeline(transaction=False) as pipeline:
            for blob in blobs:
                pipeline.zrangebylex(self._referrers, f"({blob}/", f"({blob}/{AFTER_ALL}")
            found = pipeline.execute()
        return [
            [EntryId.parse(pair.decode().removeprefix(f"{blob}/")) for pair in pairs]
            for blob, pairs in zip(blobs, found, strict=True)
        ]

    def usage(self) -> Mapping[UsageKey, float]:
        return self._client.read_usage(self._usage)

    def add_purge(self, rule: PurgeRule) -> None:
        with self._client.session() as db:
            db.zadd(self._purges, {msgpack.encode(rule.selector): rule.at}, gt=True)
        self._client.watch.note_write()

    def purges(self, since: float = 0.0) -> list[PurgeRule]:
        with self._client.session() as db:
            found = db.zrangebyscore(self._purges, since, "+inf", withscores=True)
        return [PurgeRule(_decode_selector(selector), at) for selector, at in found]

    def begin_purge(self, purge: Purging) -> None:
        with self._client.session() as db:
            db.hset(self._purging, purge.name, msgpack.encode(purge))
        self._client.watch.note_write()

    def end_purge(self, purge: Purging) -> None:
        with self._client.session() as db:
            db.hdel(self._purging, purge.name)

    def unfinished_purges(self) -> list[Purging]:
        with self._client.session() as db:
            return [_decode_purge(purge) for purge in db.hvals(self._purging)]

    def drop_purges(self, made_by: float) -> None:
        with self._client.session() as db:
            db.zremrangebyscore(self._purges, "-inf", made_by)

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
        arguments = [lease.token, _milliseconds(lease), self._client.watch.primary]
        with self._client.session():
            return bool(self._acquire([self._epoch, *self._keys_of(lease)], arguments))

    def holders(self, names: Sequence[str]) -> list[str | None]:
        if not names:
            return []
        with self._client.session() as db, db.pipeline(transaction=False) as pipeline:
            pipeline.hget(self._epoch, "name")
            pipeline.mget(self._keys_of(Lease(names, "", 0)))
            epoch, values = pipeline.execute()
        held = [(value or b"").rpartition(b"/") for value in values]
        return [token.decode() if token and of == (epoch or b"") else None for token, _, of in held]

    def renew(self, lease: Lease) -> None:
        with self._while_held(lease) as transaction:
            for key in self._keys_of(lease):
                transaction.pexpire(key, _milliseconds(lease))

    def release(self, lease: Lease) -> None:
        with self._client.session():
            self._release(self._keys_of(lease), [f"{lease.token}/"])

    def _apply(self, transaction: Any, change: Change) -> None:
        before, after = change
        entry = after.id
        if after.is_empty:
            transaction.hdel(self._records, str(entry))
            transaction.zrem(self._ids, str(entry))
        else:
            transaction.hset(self._records, str(entry), msgpack.encode(after))
            transaction.zadd(self._ids, {str(entry): 0})
        if after.variants:
            columns = msgpack.encode(after.columns)
            transaction.hset(self._columns(entry.namespace), str(entry), columns)
        if before.variants and not after.variants:
            transaction.hdel(self._columns(entry.namespace), str(entry))
            transaction.zrem(self._used(entry.namespace), str(entry))
            transaction.hdel(self._hits, str(entry))
        elif change.gains_variant:
            transaction.zadd(self._used(entry.namespace), {str(entry): time.time()})
        self._relist(transaction, change)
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

    def _relist(self, transaction: Any, change: Change) -> None:
        left, joined = change.listings()
        for facet, position in joined:
            transaction.zadd(self._listing(facet), {position: 0})
            if facet.field in SEARCHABLE:
                transaction.sadd(self._values(facet.field), facet.value)
        for facet, position in left:
            transaction.zrem(self._listing(facet), position)
            if facet.field in SEARCHABLE:
                keys = [self._listing(facet), self._values(facet.field)]
                transaction.eval(_FORGET_UNUSED_VALUE, len(keys), *keys, facet.value)

    @contextmanager
    def _while_held(self, lease: Lease) -> Iterator[Any]:
        """Yields a transaction that fails if the lease has expired or been lost."""
        # A lease's names are taken and expire together, so one speaks for all.
        key = self._keys_of(lease)[0]
        with self._client.session() as db, db.pipeline() as transaction:
            try:
                transaction.watch(key, self._epoch)
                epoch = transaction.hget(self._epoch, "name") or b""
                if transaction.get(key) != f"{lease.token}/".encode() + epoch:
                    raise Unavailable(LEASE_LOST)
                transaction.multi()
                yield transaction
                transaction.execute()
            except WatchError:
                raise Unavailable(LEASE_LOST) from None

    def _keys_of(self, lease: Lease) -> list[str]:
        return [self._client.key(f"lease:{name}") for name in lease.names]

    def _function(self, like: EntryId, function: str) -> str:
        """Names the set of a function's keys, which is sorted by time."""
        name = f"{like.namespace}/{like.kind}/{short_hash(function)}"
        return self._client.key(f"index:function:{name}")

    def _listing(self, facet: Facet) -> str:
        """Names the set of a facet's positions, which is sorted as text."""
        return self._client.key(f"index:listing:{facet.field}:{short_hash(facet.value)}")

    def _values(self, field: str) -> str:
        return self._client.key(f"index:values:{field}")

    def _columns(self, namespace: str) -> str:
        """Names the hash of a namespace's stored entries, with the `Columns` of each."""
        return self._client.key(f"index:columns:{namespace}")

    def _used(self, namespace: str) -> str:
        """Names the set of a namespace's stored entries, which is sorted by their last use."""
        return self._client.key(f"index:used:{namespace}")


def _by_namespace(ids: Collection[EntryId]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for entry in ids:
        found[entry.namespace].append(str(entry))
    return found


def _footprint(record: Record) -> int:
    return record.size and record.size + _ENTRY_BYTES


def _decoded(ids: Sequence[EntryId], found: list[bytes | None]) -> list[Record]:
    return [
        _decode_record(packed) if packed else Record(entry)
        for entry, packed in zip(ids, found, strict=True)
    ]


def _milliseconds(lease: Lease) -> int:
    return max(1, round(lease.seconds * 1000))
