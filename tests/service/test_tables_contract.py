import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compile_cache_service.storage.redis.client import RedisClient
from compile_cache_service.storage.redis.tables import RedisTables
from compile_cache_service.storage.sqlite.database import Database
from compile_cache_service.storage.sqlite.tables import SCHEMA, SqliteTables
from compile_cache_service.storage.tables import KEPT_EXAMPLES, MASK_BITS, Batch, Table
from tests.support.waiting import wait_until


@pytest.fixture(scope="module", params=["sqlite", "redis"])
def tables(request, tmp_path_factory):
    if request.param == "sqlite":
        with closing(Database(tmp_path_factory.mktemp("tables") / "db", SCHEMA)) as database:
            yield SqliteTables(database)
    else:
        with closing(RedisClient(request.getfixturevalue("redis_url"), "tables")) as client:
            yield RedisTables(client)


def new_table(rules="+", until=0.0):
    return Table(uuid.uuid4().hex, rules, until)


def put(tables, table, field, row, expected=()):
    batch = Batch()
    batch.add(table, field, row)
    batch.expected.update(expected)
    return tables.apply(batch)


TIMES = st.floats(0, 1e11)
ROWS = st.tuples(
    TIMES,
    TIMES,
    st.integers(0, MASK_BITS - 1).map(lambda bit: 1 << bit),
    st.text(max_size=3),
    st.lists(st.sampled_from("abcdefg"), max_size=1),
    st.integers(0, 1 << 48),
    st.integers(0, 1000).map(lambda eighths: eighths / 8),
)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    st.tuples(st.text(), st.integers(0, 1 << 48), TIMES), st.lists(ROWS, min_size=1, max_size=12)
)
def test_each_column_merges_by_its_rule(tables, field, rows):
    table = new_table("<>|=~+")
    for row in rows:
        put(tables, table, field, list(row))
    least, greatest, bits, texts, examples, counts, seconds = zip(*rows, strict=True)
    latest_first = list(dict.fromkeys(each for some in reversed(examples) for each in some))
    text = next(filter(None, reversed(texts)), "")
    merged = [min(least), max(greatest), sum(set(bits)), text, latest_first[:KEPT_EXAMPLES]]
    assert tables.read([table.name]) == [[(field, [*merged, sum(counts), sum(seconds)])]]


def test_rows_of_other_lengths_keep_every_column(tables):
    table = new_table()
    for row in ([1, 1], [1, 1, 1], [1]):
        put(tables, table, (), row)
    assert tables.get([(table.name, ()), (table.name, ("absent",))]) == [[3, 2, 1], None]


def test_of_writers_that_expect_the_same_only_one_writes(tables):
    table = new_table()
    for before, after in [(None, 0.1), ([0.1], 0.2)]:
        expected = {(table.name, ()): before}
        with ThreadPoolExecutor(8) as pool:
            tries = [pool.submit(put, tables, table, (), [0.1], expected) for _ in range(8)]
        assert sum(each.result() for each in tries) == 1
        assert tables.get([(table.name, ())]) == [[after]]


def test_rows_and_tables_go_when_removed_dropped_or_expired(tables):
    kept, dropped, expiring = new_table(), new_table(), new_table(until=time.time() + 1)
    names = [kept.name, dropped.name, expiring.name]
    for number in range(3):
        for table in (kept, dropped, expiring):
            put(tables, table, (number,), [1])
    assert len(tables.some(kept.name, 2)) == 2
    batch = Batch()
    batch.removed.append((kept.name, (1,)))
    tables.apply(batch)
    tables.drop([dropped.name])
    wait_until(lambda: tables.drop_expired() or tables.sizes(names) == [2, 0, 0])
    assert sorted(tables.some(kept.name, 9)) == [((0,), [1]), ((2,), [1])]
