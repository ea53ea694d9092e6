import itertools
import random
import sys
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from compile_cache.store_format.records import EntryId, PurgeRule, Removal, Selector, Variant
from compile_cache_service.cache import search
from compile_cache_service.cache.admin.sorting import Sorter
from compile_cache_service.cache.search import Query
from compile_cache_service.errors import Unavailable
from compile_cache_service.storage.index import Change, Lease, UsageKey
from compile_cache_service.storage.records import PinState, Record
from compile_cache_service.storage.redis import index as redis_index
from compile_cache_service.storage.redis.client import RedisClient
from compile_cache_service.storage.redis.index import RedisIndex
from compile_cache_service.storage.sqlite.index import SqliteIndex
from tests.service.protocol_client import key, manifest

LEASE = Lease(["test"], "token", 600)


@pytest.fixture(params=["sqlite", "redis"])
def index(request, tmp_path):
    if request.param == "sqlite":
        resource = index = SqliteIndex(tmp_path / "index")
    else:
        resource = RedisClient(request.getfixturevalue("redis_url"), str(tmp_path))
        index = RedisIndex(resource)
    with closing(resource):
        assert index.acquire(LEASE)
        yield index


def add(index, name, content=b"blob", at=1.0, namespace="ns", **fields):
    variant = Variant(namespace, manifest(name, content, **fields), at)
    [before] = index.get([variant.entry_id])
    index.put([Change(before, before.with_variant(variant))], LEASE)
    return variant


def remove(index, variant):
    [before] = index.get([variant.entry_id])
    after = before.without([variant]).with_removal(Removal("purged", 9.0))
    index.put([Change(before, after)], LEASE)


def test_it_is_incomplete_until_marked(index):
    assert not index.is_complete()
    index.mark_complete(LEASE)
    assert index.is_complete()


def test_records_come_back_in_the_order_asked(index):
    variant = add(index, "a")
    unknown = EntryId(key("a"), "other", "fx")
    expected = [Record(unknown), Record(variant.entry_id, (variant,))]
    assert index.get([unknown, variant.entry_id]) == expected


def test_empty_batches_are_allowed(index):
    index.put([], LEASE)
    index.set_loose([], 0)
    index.clear_loose([])
    assert index.get([]) == index.referrers([]) == index.due_times([]) == []


def test_ids_are_paged_in_order_within_a_prefix(index):
    ids = [add(index, start.ljust(64, "0")).entry_id for start in ("aa", "ab", "abf", "ac")]
    assert index.ids("", None, 3) == ids[:3]
    assert index.ids("", ids[2], 3) == ids[3:]
    assert index.ids("ab", None, 9) == ids[1:3]
    assert index.ids("ab", ids[2], 9) == []
    assert index.ids(ids[1].key, None, 9) == [ids[1]]


def test_a_column_has_each_stored_entry_of_the_namespaces(index, monkeypatch):
    monkeypatch.setattr(sys.modules[type(index).__module__], "_CHUNK", 2)
    first = add(index, "a", b"123", at=1.0, function="Beta", compile_seconds=2).entry_id
    add(index, "a", b"45", at=4.0, function="Gamma", compile_seconds=1, variant=1)
    second = add(index, "b", b"1", at=2.0, function="alpha", compile_seconds=5).entry_id
    third = add(index, "c", b"", at=3.0, namespace="other", function="z", compile_seconds=0)
    add(index, "d", namespace="unasked")
    remove(index, add(index, "e"))
    index.note_uses([first, second, third.entry_id], 4e9, {second: 7})

    entries = [str(first), str(second), str(third.entry_id)]
    for name, values in {
        "stored": [4.0, 2.0, 3.0],
        "name": ["gamma", "alpha", "z"],
        "variants": [2, 1, 1],
        "size": [5, 1, 0],
        "compile": [3.0, 5.0, 0.0],
        "hits": [0, 7, 0],
        "used": [4e9, 4e9, 4e9],
    }.items():
        assert index.column(["ns", "other"], name) == dict(zip(entries, values, strict=True)), name


def test_entries_that_an_earlier_release_indexed_still_sort(index):
    small, large = add(index, "a", b"1"), add(index, "b", b"123")
    if isinstance(index, RedisIndex):
        with index._client.session() as db:
            db.delete(index._columns("ns"))
    else:
        with index._database.transaction() as db:
            db.execute("DELETE FROM columns")
    medium = add(index, "c", b"12")

    page = Sorter().page(SimpleNamespace(index=index), Query(), "size", 0, 9)
    assert [row.key for row in page.entries] == [it.manifest.key for it in (small, medium, large)]


def test_a_search_of_the_listings_finds_what_a_walk_does(index, monkeypatch):
    monkeypatch.setattr(search, "_FEW", 1)
    monkeypatch.setattr(search, "MAX_MERGED_FACETS", 2)
    monkeypatch.setattr(redis_index, "_CHUNK", 10)
    chance, backend = random.Random(0), SimpleNamespace(index=index)
    for number in range(150):
        name = chance.randrange(60)
        variant = add(
            index,
            str(name),
            bytes(number),
            at=float(number),
            namespace=f"ns{name % 3}",
            kind=("fx", "cpp")[name % 2],
            variant=number % 2,
            function=chance.choice(["fused_a", "fused_b", "Fused_c\0", "forward", ""]),
            job=chance.choice(["nightly", "fused night", "day"]),
        )
        [record] = index.get([variant.entry_id])
        if number % 7 == 0:
            index.put([Change(record, record.with_pin(PinState(1.0, True)))], LEASE)
        elif number % 11 == 0:
            remove(index, variant)
    filters = {
        "namespaces": [None, ["ns0", "ns2"]],
        "kind": [None, "fx"],
        "pinned": [None, True, False],
        "text": [None, "fused", "night", "absent"],
        "job": [None, "day"],
        "function": [None, "_"],
    }
    totals = set()
    for values in itertools.product(*filters.values()):
        query = Query(**dict(zip(filters, values, strict=True)))
        walked = sorted((it.stored_bytes, str(it.id)) for it in search.matches(backend, query))
        page = Sorter().page(backend, query, "size", 0, 100)
        assert [f"{it.key}/{it.namespace}/{it.kind}" for it in page.entries] == [
            entry for _, entry in walked
        ], query
        totals.add(page.total)
    assert len(totals) > 20
    assert search.listed(index, Query(text="fused"), 1000)
    assert search.listed(index, Query(text="fused"), 10) is None


def test_a_functions_entries_are_found_by_time(index):
    function = "f/*?'\0é"
    first, second, _ = (add(index, str(at), at=at, function=function) for at in (1.0, 2.0, 3.0))
    add(index, "1.0", at=5.0, variant=1, function=function)
    add(index, "another function")
    add(index, "another kind", kind="aot", function=function)
    add(index, "another namespace", namespace="other", function=function)
    assert index.of_function(first.entry_id, function, 2.5, 9) == [second.entry_id, first.entry_id]
    assert index.of_function(first.entry_id, function, 2.5, 1) == [second.entry_id]
    remove(index, second)
    assert index.of_function(first.entry_id, function, 2.5, 9) == [first.entry_id]


def test_usage_and_referrers_follow_the_records(index):
    first, second, third = add(index, "a"), add(index, "a", variant=1), add(index, "b")
    blob = first.blob_id
    assert index.referrers([blob]) == [sorted([first.entry_id, third.entry_id])]
    remove(index, first)
    assert index.loose(0, 9) == []
    remove(index, third)
    assert (index.referrers([blob]), index.loose(0, 9)) == ([[second.entry_id]], [blob])
    counts = {"entries": 1, "variants": 1, "stored_bytes": 4}
    assert index.usage() == {UsageKey("ns", "fx", name): count for name, count in counts.items()}


def test_a_loose_blob_keeps_its_grace_until_it_is_named(index):
    variant = add(index, "a")
    blob = variant.blob_id
    index.set_loose([blob], 50.0)
    remove(index, variant)
    assert (index.loose(49, 9), index.loose(50, 9), index.due_times([blob])) == ([], [blob], [50])
    add(index, "b")
    assert index.due_times([blob]) == [None]
    index.set_loose([blob], 0)
    index.clear_loose([blob])
    assert index.loose(99, 9) == []


def test_the_latest_purge_of_each_selector_is_kept(index):
    now = 1798204808.1234567
    rules = [PurgeRule(Selector(), now), PurgeRule(Selector(job="é"), 1.0)]
    for rule in [PurgeRule(Selector(), 2.0), *rules, PurgeRule(Selector(), 3.0)]:
        index.add_purge(rule)
    assert set(index.purges()) == set(rules)


def test_a_lease_takes_all_of_its_names_or_none(index):
    held, overlapping = Lease(["a", "b"], "one", 600), Lease(["c", "b"], "two", 600)
    assert index.acquire(held)
    assert not index.acquire(overlapping)
    index.release(overlapping)
    assert not index.acquire(overlapping)
    index.release(held)
    assert index.acquire(overlapping)


def test_an_expired_lease_can_be_taken_and_no_longer_writes(index):
    expired = Lease(["a"], "one", 0.001)
    assert index.acquire(expired)
    while not index.acquire(Lease(["a"], "two", 600)):
        time.sleep(0.001)
    variant = Variant("ns", manifest("a", b"blob"), 1.0)
    empty = Record(variant.entry_id)
    with pytest.raises(Unavailable):
        index.put([Change(empty, empty.with_variant(variant))], expired)
    for write in (index.renew, index.mark_complete):
        with pytest.raises(Unavailable):
            write(expired)
    assert (index.get([empty.id]), index.is_complete()) == ([empty], False)


def test_a_leases_holder_can_be_read(index):
    assert index.acquire(Lease(["a"], "job/rank 1", 600))
    assert index.holders(["b", "a"]) == [None, "job/rank 1"]


def test_nothing_is_read_from_an_incomplete_index_and_clearing_empties_it(index):
    variant = add(index, "a")
    index.add_purge(PurgeRule(Selector(), 1.0))
    assert index.get_if_complete([variant.entry_id]) is None
    index.clear(LEASE)
    index.mark_complete(LEASE)
    assert index.get_if_complete([variant.entry_id]) == [Record(variant.entry_id)]
    assert (index.usage(), index.purges(), index.least_recently_used("ns", 1e11, 9)) == ({}, [], [])
    assert index.facets_containing("function", "f", 9) == []


@pytest.mark.parametrize("index", ["sqlite"], indirect=True)
def test_expired_leases_are_forgotten(index):
    assert index.acquire(Lease(["abandoned"], "other", 0))
    index.verify()
    with index._database.transaction() as db:
        assert db.execute("SELECT name FROM leases").fetchall() == [("test",)]
