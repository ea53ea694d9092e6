"""The event log in Redis, shared by every replica."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import msgpack

from compile_cache.store_format.records import EntryId, fold_label
from compile_cache_service.storage.event_log import MAX_PARTS_BYTES, PAGE
from compile_cache_service.storage.records import LoggedEvent
from compile_cache_service.storage.redis.client import AFTER_ALL, RedisClient, short_hash
from compile_cache_service.storage.redis.lru import RedisLru
from compile_cache_service.storage.redis.tables import RedisTables

# `order` remembers "job/key/number/time" so that an old event can be taken out of both sets.
_COMMON = """
local last, order, bodies, by_job, by_key = unpack(KEYS)
local function forget_oldest()
    local job, key, number = string.match(redis.call('LPOP', order), '^(%x*)/(%x*)/(%d+)')
    redis.call('HDEL', bodies, number)
    redis.call('ZREM', by_job, job .. '/' .. number)
    redis.call('ZREM', by_key, key .. '/' .. number)
end
"""
# ARGV is the limit, then the job, key, time and body of each event. At most 2,000 go in one call:
# a limit that was lowered is reached gradually, without stalling Redis.
_APPEND = """
local count = (#ARGV - 1) / 4
local before = redis.call('INCRBY', last, count) - count
for n = 1, count do
    local job, key, time, body = unpack(ARGV, 4 * n - 2, 4 * n + 1)
    local number = string.format('%016d', before + n)
    redis.call('RPUSH', order, job .. '/' .. key .. '/' .. number .. '/' .. time)
    redis.call('HSET', bodies, number, body)
    redis.call('ZADD', by_job, '0', job .. '/' .. number)
    if key ~= '' then redis.call('ZADD', by_key, '0', key .. '/' .. number) end
end
for _ = 1, math.min(2000, redis.call('LLEN', order) - tonumber(ARGV[1])) do forget_oldest() end
"""
_FORGET = """
for forgotten = 0, ARGV[2] - 1 do
    local oldest = redis.call('LINDEX', order, 0)
    if not oldest or tonumber(string.match(oldest, '[^/]+$')) >= tonumber(ARGV[1]) then
        return forgotten
    end
    forget_oldest()
end
return tonumber(ARGV[2])
"""

_decode_event = msgpack.Decoder(LoggedEvent).decode


class RedisEventLog:
    """Implements `EventLog` with a hash of events, and sorted sets by job and by key."""

    def __init__(
        self, client: RedisClient, max_events: int, max_parts_bytes: int = MAX_PARTS_BYTES
    ) -> None:
        self._client = client
        self._max_events = max_events
        self._keys = [
            client.key(f"events:{name}") for name in ("last", "order", "bodies", "by-job", "by-key")
        ]
        self._bodies, self._by_job, self._by_key = self._keys[2:]
        self._append = client.script(_COMMON + _APPEND)
        self._forget = client.script(_COMMON + _FORGET)
        self.tables = RedisTables(client)
        self._parts = RedisLru(client, "events:parts", max_parts_bytes)

    def append(self, events: Sequence[LoggedEvent]) -> None:
        jobs = {label: _job(label) for label in {logged.source.job for logged in events}}
        fields = [
            field
            for e in events
            for field in (jobs[e.source.job], e.event.key or "", e.received_at, msgpack.encode(e))
        ]
        with self._client.session():
            self._append(self._keys, [self._max_events, *fields])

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
