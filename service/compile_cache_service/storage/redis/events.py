"""The event log in Redis, shared by every replica."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import msgpack

from compile_cache.store_format.records import EntryId, fold_label
from compile_cache_service.storage.event_log import MAX_PARTS_BYTES, PAGE
from compile_cache_service.storage.records import LoggedEvent
from compile_cache_service.storage.redis.client import AFTER_ALL, RedisClient, short_hash
from compile_cache_service.storage.redis.lru import RedisLru
from compile_cache_service.storage.redis.tables import RedisTables

# Each namespace has a list of "job/key/number/weight/time", by which an old event is taken out of
# both sets. The list without a namespace was written by an older release, and has no weights.
_COMMON = """
local last, order, bodies, by_job, by_key, weights, total = unpack(KEYS)
local function forget_oldest(namespace)
    local list = namespace and order .. ':' .. namespace or order
    local oldest = redis.call('LPOP', list) or ''
    local job, key, number, weight = string.match(oldest, '^(%x*)/(%x*)/(%d+)/(%d+)')
    if number then
        redis.call('HDEL', bodies, number)
        redis.call('ZREM', by_job, job .. '/' .. number)
        redis.call('ZREM', by_key, key .. '/' .. number)
    end
    if not namespace then return end
    if redis.call('EXISTS', list) == 0 then
        weight = redis.call('ZSCORE', weights, namespace)
        redis.call('ZREM', weights, namespace)
    else
        redis.call('ZINCRBY', weights, -weight, namespace)
    end
    redis.call('DECRBY', total, weight)
end
"""
# ARGV is the limit, then the namespace, job, key, weight, time and body of each event. A limit that
# was lowered is reached gradually, without stalling Redis.
_APPEND = """
local count, added = (#ARGV - 1) / 6, 0
local before = redis.call('INCRBY', last, count) - count
for n = 1, count do
    local namespace, job, key, weight, time, body = unpack(ARGV, 6 * n - 4, 6 * n + 1)
    local number = string.format('%016d', before + n)
    local line = table.concat({job, key, number, weight, time}, '/')
    redis.call('RPUSH', order .. ':' .. namespace, line)
    redis.call('ZINCRBY', weights, weight, namespace)
    redis.call('HSET', bodies, number, body)
    redis.call('ZADD', by_job, '0', job .. '/' .. number)
    if key ~= '' then redis.call('ZADD', by_key, '0', key .. '/' .. number) end
    added = added + weight
end
redis.call('INCRBY', total, added)
for _ = 1, added + 1000 do
    local old = redis.call('LLEN', order)
    if old + redis.call('GET', total) <= tonumber(ARGV[1]) then break end
    local largest = redis.call('ZREVRANGE', weights, 0, 0)[1]
    if old == 0 and not largest then return redis.call('DEL', total) end
    forget_oldest(old == 0 and largest)
end
"""
_FORGET = """
local forgotten, namespaces = 0, redis.call('ZRANGE', weights, 0, -1)
for n = 0, #namespaces do
    local namespace = namespaces[n]
    while forgotten < tonumber(ARGV[2]) do
        local oldest = redis.call('LINDEX', namespace and order .. ':' .. namespace or order, 0)
        local time = oldest and tonumber(string.match(oldest, '[^/]+$'))
        if not time or time >= tonumber(ARGV[1]) then break end
        forget_oldest(namespace)
        forgotten = forgotten + 1
    end
end
return forgotten
"""
# An event of weight 1 takes up to about this much. Events and parts each get a share of Redis.
_EVENT_BYTES = 1000
_SHARE_OF_REDIS = 1 / 8

_decode_event = msgpack.Decoder(LoggedEvent).decode


class RedisEventLog:
    """Implements `EventLog` with a hash of events, and sorted sets by job and by key."""

    def __init__(
        self, client: RedisClient, max_events: int, max_parts_bytes: int = MAX_PARTS_BYTES
    ) -> None:
        self._client = client
        self._max_events = max_events
        names = ("last", "order", "bodies", "by-job", "by-key", "weights", "weight")
        self._keys = [client.key(f"events:{name}") for name in names]
        self._bodies, self._by_job, self._by_key = self._keys[2:5]
        self._append = client.script(_COMMON + _APPEND)
        self._forget = client.script(_COMMON + _FORGET)
        self.tables = RedisTables(client)
        self._parts = RedisLru(client, "events:parts", max_parts_bytes, _SHARE_OF_REDIS)

    def append(self, events: Sequence[LoggedEvent]) -> None:
        jobs = {label: _job(label) for label in {logged.source.job for logged in events}}
        fields = [
            field
            for e in events
            for field in (
                e.namespace,
                jobs[e.source.job],
                e.event.key or "",
                e.weight,
                e.received_at,
                msgpack.encode(e),
            )
        ]
        limit = self._client.share(self._max_events * _EVENT_BYTES, _SHARE_OF_REDIS) // _EVENT_BYTES
        with self._client.session():
            self._append(self._keys, [limit, *fields])

    def forget(self, received_before: float) -> int:
        with self._client.session():
            return int(self._forget(self._keys, [received_before, PAGE]))

    def of_job(self, job: str) -> Iterator[LoggedEvent]:
        return self._under(self._by_job, _job(job))

    def of_key(self, key: str) -> Iterator[LoggedEvent]:
        return self._under(self._by_key, key)

    def keys(self, prefix: str, limit: int) -> list[str]:
        keys: list[str] = []
        with self._client.session() as db:
            while len(keys) < limit:
                start = f"({keys[-1]}/{AFTER_ALL}" if keys else f"({prefix}"
                found = db.zrangebylex(self._by_key, start, f"({prefix}{AFTER_ALL}", 0, 1)
                if not found:
                    break
                keys.append(found[0].decode().partition("/")[0])
        return keys

    def put_parts(self, parts: Mapping[EntryId, bytes]) -> None:
        self._parts.put({str(entry): content for entry, content in parts.items()})

    def parts(self, entry: EntryId) -> bytes | None:
        return self._parts.get([str(entry)])[0]

    def _under(self, members: str, subject: str) -> Iterator[LoggedEvent]:
        last = ""
        while True:
            with self._client.session() as db:
                start, end = f"({subject}/{last}", f"({subject}/{AFTER_ALL}"
                page = db.zrangebylex(members, start, end, 0, PAGE)
                if not page:
                    return
                numbers = [member.decode().partition("/")[2] for member in page]
                bodies = db.hmget(self._bodies, numbers)
            yield from (_decode_event(body) for body in bodies if body)
            last = numbers[-1]


def _job(label: str) -> str:
    return short_hash(fold_label(label))
