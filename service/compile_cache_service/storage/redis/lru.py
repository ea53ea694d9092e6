"""A map in Redis that stays within a size by forgetting what was used longest ago.

Redis's own eviction cannot do this job: it would take the index too.
"""

from collections.abc import Mapping, Sequence

from compile_cache_service.storage.redis.client import RedisClient

# Roughly what Redis spends on an item besides its value, so that tiny values are bounded too.
ITEM_OVERHEAD_BYTES = 384

_PRELUDE = f"""
local values, order, meta = KEYS[1], KEYS[2], KEYS[3]
local function forget(name)
    redis.call('ZREM', order, name)
    local size = redis.call('HSTRLEN', values, name)
    if redis.call('HDEL', values, name) == 1 then
        redis.call('HINCRBY', meta, 'bytes', -size - {ITEM_OVERHEAD_BYTES})
    end
end
"""
# ARGV is the limit, then names and values in turn. Redis refuses a script for lack of memory
# only at its first write, so that must be one which can grow.
_PUT = f"""{_PRELUDE}
for i = 2, #ARGV, 2 do
    local now = redis.call('HINCRBY', meta, 'clock', 1)
    forget(ARGV[i])
    redis.call('HSET', values, ARGV[i], ARGV[i + 1])
    redis.call('ZADD', order, now, ARGV[i])
    redis.call('HINCRBY', meta, 'bytes', #ARGV[i + 1] + {ITEM_OVERHEAD_BYTES})
end
while tonumber(redis.call('HGET', meta, 'bytes')) > tonumber(ARGV[1]) do
    local stalest = redis.call('ZRANGE', order, 0, 0)[1]
    if not stalest then return redis.call('DEL', values, meta) end
    forget(stalest)
end
"""
_TOUCH = """
local now = redis.call('HINCRBY', KEYS[3], 'clock', 1)
for _, name in ipairs(ARGV) do redis.call('ZADD', KEYS[2], 'XX', now, name) end
"""
_FORGET = f"""{_PRELUDE}
for _, name in ipairs(ARGV) do forget(name) end
"""


class RedisLru:
    """Maps names to bytes, and drops the least recently used to stay within `max_bytes`."""

    def __init__(
        self, client: RedisClient, name: str, max_bytes: int, share_of_redis: float = 0.25
    ) -> None:
        self._share = share_of_redis
        self._client = client
        self._max_bytes = max_bytes
        self._keys = [client.key(f"{name}:{part}") for part in ("values", "order", "meta")]
        self._put = client.script(_PUT)
        self._forget = client.script(_FORGET)

    def get(self, names: Sequence[str]) -> list[bytes | None]:
        if not names:
            return []
        # Not in a script, which would copy every value through Lua.
        with self._client.session() as db:
            return list(db.hmget(self._keys[0], names))

    def use(self, names: Sequence[str]) -> list[bytes | None]:
        """Does what `get` does, and marks the items as used in the same round trip."""
        if not names:
            return []
        with self._client.session() as db, db.pipeline(transaction=False) as pipeline:
            pipeline.hmget(self._keys[0], names)
            pipeline.eval(_TOUCH, len(self._keys), *self._keys, *names)
            # A full Redis refuses the mark, and still serves the read.
            found, _ = pipeline.execute(raise_on_error=False)
            if isinstance(found, Exception):
                raise found
            return list(found)

    def put(self, items: Mapping[str, bytes]) -> None:
        if items:
            flat = [each for item in items.items() for each in item]
            with self._client.session():
                self._put(self._keys, [self._client.share(self._max_bytes, self._share), *flat])

    def clear(self) -> None:
        with self._client.session() as db:
            db.unlink(*self._keys)

    def forget(self, names: Sequence[str]) -> None:
        if names:
            with self._client.session():
                self._forget(self._keys, names)
