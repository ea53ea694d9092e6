"""The tables in Redis: a hash for each, merged by one script."""

import math
from collections.abc import Sequence
from itertools import islice

from msgspec import msgpack

from compile_cache_service.storage.redis.client import RedisClient
from compile_cache_service.storage.tables import (
    KEPT_EXAMPLES,
    Batch,
    Cell,
    Row,
    Rows,
    decode_rows,
    field_text,
)

# ARGV[1] is a batch in msgpack, which names tables by their place in KEYS.
_APPLY = """
local expected, removed, tables, kept_examples, account = unpack(cmsgpack.unpack(ARGV[1]))
local growth = 0

local function examples(old, new)
    local seen = {}
    for _, each in ipairs(new) do seen[each] = true end
    for _, each in ipairs(old) do
        if not seen[each] and #new < kept_examples then new[#new + 1] = each end
    end
    return new
end

local function merge(rules, row, new)
    local rule
    for i = 1, #new do
        if i <= #rules then rule = string.sub(rules, i, i) end
        local a, b = row[i], new[i]
        if a == nil then row[i] = b
        elseif rule == '+' then row[i] = a + b
        elseif rule == '<' then row[i] = math.min(a, b)
        elseif rule == '>' then row[i] = math.max(a, b)
        elseif rule == '|' then if math.floor(a / b) % 2 == 0 then row[i] = a + b end
        elseif rule == '~' then row[i] = examples(a, b)
        elseif b ~= '' then row[i] = b end
    end
    return row
end

for _, cell in ipairs(expected) do
    local wanted = cell[3] and cmsgpack.pack(cell[3]) or false
    if redis.call('HGET', KEYS[cell[1]], cell[2]) ~= wanted then return 0 end
end
for _, each in ipairs(tables) do
    local key, rules, expiry, rows = KEYS[each[1]], each[2], each[3], each[4]
    for field, row in pairs(rows) do
        local old = redis.call('HGET', key, field)
        if old then row = merge(rules, cmsgpack.unpack(old), row) end
        local packed = cmsgpack.pack(row)
        redis.call('HSET', key, field, packed)
        growth = growth + #packed - (old and #old or -#field - 100)
    end
    if expiry > 0 then redis.call('EXPIREAT', key, expiry) end
end
if account[1] then
    local spent = cmsgpack.unpack(redis.call('HGET', KEYS[account[1]], account[2]))[1]
    redis.call('HSET', KEYS[account[1]], account[2], cmsgpack.pack({spent + growth}))
end
for _, cell in ipairs(removed) do redis.call('HDEL', KEYS[cell[1]], cell[2]) end
return 1
"""


class RedisTables:
    """Implements `Tables`, with one Lua script that applies a whole batch atomically."""

    def __init__(self, client: RedisClient) -> None:
        self._client = client
        self._apply = client.script(_APPLY)

    def apply(self, batch: Batch) -> bool:
        places: dict[str, int] = {}

        def place(name: str) -> int:
            return places.setdefault(name, len(places) + 1)

        expected = [
            [place(name), field_text(field), *([] if row is None else [row])]
            for (name, field), row in batch.expected.items()
        ]
        removed = [(place(name), field_text(field)) for name, field in batch.removed]
        tables = [
            (place(name), rules, math.ceil(until), {field_text(f): row for f, row in rows.items()})
            for (name, rules, until), rows in batch.rows.items()
        ]
        account = [place(batch.account[0]), field_text(batch.account[1])] if batch.account else []
        packed = msgpack.encode([expected, removed, tables, KEPT_EXAMPLES, account])
        with self._client.session():
            return bool(self._apply([self._key(name) for name in places], [packed]))

    def read(self, names: Sequence[str]) -> list[Rows]:
        with self._client.session() as db, db.pipeline() as transaction:
            for name in names:
                transaction.hgetall(self._key(name))
            hashes = transaction.execute()
        return [decode_rows(each, each.values()) for each in hashes]

    def get(self, cells: Sequence[Cell]) -> list[Row | None]:
        with self._client.session() as db, db.pipeline(transaction=False) as pipeline:
            for name, field in cells:
                pipeline.hget(self._key(name), field_text(field))
            return [row and msgpack.decode(row) for row in pipeline.execute()]

    def some(self, name: str, limit: int) -> Rows:
        with self._client.session() as db:
            found = dict(islice(db.hscan_iter(self._key(name), count=limit), limit))
        return decode_rows(found, found.values())

    def sizes(self, names: Sequence[str]) -> list[int]:
        with self._client.session() as db, db.pipeline(transaction=False) as pipeline:
            for name in names:
                pipeline.hlen(self._key(name))
            return list(pipeline.execute())

    def drop(self, names: Sequence[str]) -> None:
        if names:
            with self._client.session() as db:
                db.unlink(*map(self._key, names))

    def drop_expired(self) -> None:
        """Does nothing, because Redis expires the tables itself."""

    def _key(self, name: str) -> str:
        return self._client.key(f"tables:{name}")
