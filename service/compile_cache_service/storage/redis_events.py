"""The event log in Redis, shared by every replica."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import msgpack

from compile_cache_service.storage.event_log import MAX_PARTS_BYTES, PAGE
from compile_cache_service.storage.index import Tally
from compile_cache_service.storage.records import EntryId, LoggedEvent, fold_label
from compile_cache_service.storage.redis_client import (
    AFTER_ALL,
    RedisClient,
    add_tallies,
    short_hash,
)
from compile_cache_service.storage.redis_lru import RedisLru

# ARGV is the limit, then the job, key and body of each event. `order` remembers "job/key/number"
# so that an old event can be taken out of both sets. At most 2,000 go in one call: a limit that
# was lowered is reached gradually, without stalling Redis.
_APPEND = """
local last, order, bodies, by_job, by_key = unpack(KEYS)
for i = 2, #ARGV, 3 do
    local job, key = ARGV[i], ARGV[i + 1]
    local number = string.format('%016d', redis.call('INCR', last))
    redis.call('RPUSH', order, job .. '/' .. key .. '/' .. number)
    redis.call('HSET', bodies, number, ARGV[i + 2])
    redis.call('ZADD', by_job, 0, job .. '/' .. number)
    if key ~= '' then redis.call('ZADD', by_key, 0, key .. '/' .. number) end
end
for _ = 1, math.min(2000, redis.call('LLEN', order) - tonumber(ARGV[1])) do
    local job, key, number = string.match(redis.call('LPOP', order), '^(%x*)/(%x*)/(%d+)$')
    redis.call('HDEL', bodies, number)
    redis.call('ZREM', by_job, job .. '/' .. number)
    redis.call('ZREM', by_key, key .. '/' .. number)
end
"""

_decode_event = msgpack.Decoder(LoggedEvent).decode


class RedisEventLog:
    def __init__(
        self, client: RedisClient, max_events: int, max_parts_bytes: int = MAX_PARTS_BYTES
    ) -> None:
        self._client = client
        self._max_events = max_events
        self._keys = [
            client.key(f"events:{name}") for name in ("last", "order", "bodies", "by-job", "by-key")
        ]
        self._bodies, self._by_job, self._by_key = self._keys[2:]
        self._totals = client.key("events:totals")
        self._parts = RedisLru(client, "events:parts", max_parts_bytes)

    def append(self, events: Sequence[LoggedEvent], totals: Mapping[Tally, float]) -> None:
        fields = [
            field
            for logged in events
            for field in (_job(logged.source.job), logged.event.key or "", msgpack.encode(logged))
        ]
        with self._client.session() as db, db.pipeline() as transaction:
            transaction.eval(_APPEND, len(self._keys), *self._keys, self._max_events, *fields)
            add_tallies(transaction, self._totals, totals)
            transaction.execute()

    def totals(self) -> Mapping[Tally, float]:
        return self._client.tallies(self._totals)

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
