import io
from contextlib import closing

import pytest

from compile_cache.protocol.names import digest_of
from compile_cache_service.storage.blob_store import SMALL_BLOB_BYTES
from compile_cache_service.storage.blobs.folder import FolderStore
from compile_cache_service.storage.blobs.hot_tier import HotTier
from compile_cache_service.storage.redis.client import RedisClient
from compile_cache_service.storage.redis.lru import RedisLru

A, B, C = (letter * 400_000 for letter in (b"a", b"b", b"c"))


@pytest.fixture
def cold(tmp_path):
    return FolderStore(tmp_path / "objects", tmp_path)


@pytest.fixture
def hot(redis_url, tmp_path):
    with closing(RedisClient(redis_url, str(tmp_path))) as redis:
        yield RedisLru(redis, "hot", 1_000_000)


@pytest.fixture
def tier(cold, hot):
    return HotTier(cold, hot)


def put(store, content):
    store.put(digest_of(content), io.BytesIO(content))
    return digest_of(content)


def test_a_blob_read_once_is_served_without_the_cold_store(cold, tier):
    name = put(cold, A)
    tier.read_many([name])
    cold.delete([name])
    assert (tier.read_many([name]), list(tier.open(name).chunks)) == ([A], [A])
    assert tier.size(name) is None


def test_the_blob_used_longest_ago_makes_room(hot, tier):
    names = [put(tier, A), put(tier, B)]
    tier.read_many(names[:1])
    names.append(put(tier, C))
    assert hot.get(names) == [A, None, C]
    assert tier.read_many(names) == [A, B, C]


def test_large_and_damaged_blobs_stay_out(cold, hot, tier):
    names = [put(tier, bytes(SMALL_BLOB_BYTES + 1)), digest_of(A)]
    cold.put(names[1], io.BytesIO(B))
    tier.read_many(names)
    assert hot.get(names) == [None, None]


def test_put_and_delete_reach_the_hot_copy(hot, tier):
    hot.put({digest_of(A): b"damaged"})
    name = put(tier, A)
    assert hot.get([name]) == [A]
    tier.delete([name])
    assert tier.read_many([name]) == [None]
