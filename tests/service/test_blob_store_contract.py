import io
import random
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from compile_cache_service.errors import Unavailable
from compile_cache_service.settings import Bucket
from compile_cache_service.storage.blob_store import CHUNK_BYTES
from compile_cache_service.storage.blobs.folder import FolderStore
from compile_cache_service.storage.blobs.hot_tier import HotTier
from compile_cache_service.storage.blobs.s3 import S3Store
from compile_cache_service.storage.redis.client import RedisClient
from compile_cache_service.storage.redis.lru import RedisLru


def s3_store(s3, name=None):
    prefix = f"{uuid.uuid4().hex}/"
    return S3Store(Bucket(name=name or s3.bucket, prefix=prefix, endpoint_url=s3.endpoint_url))


@pytest.fixture(params=["folder", "s3", "hot_tier"])
def store(request, tmp_path, credentials):
    folder = FolderStore(tmp_path / "objects", tmp_path)
    if request.param == "folder":
        yield folder
    elif request.param == "s3":
        with closing(s3_store(request.getfixturevalue("s3"))) as store:
            yield store
    else:
        with closing(RedisClient(request.getfixturevalue("redis_url"), str(tmp_path))) as redis:
            yield HotTier(folder, RedisLru(redis, "hot", 1 << 20))


@pytest.mark.parametrize("size", [0, 1, 2 * CHUNK_BYTES + 1])
def test_bytes_come_back_in_bounded_chunks(store, size):
    content = random.Random(0).randbytes(size)
    store.put("a/b", io.BytesIO(content))
    found = store.open("a/b")
    chunks = list(found.chunks)
    assert (found.size, store.size("a/b"), b"".join(chunks)) == (size, size, content)
    assert all(len(chunk) <= CHUNK_BYTES for chunk in chunks)


def test_absence_is_not_an_error(store):
    store.delete(["a/none"])
    store.delete([])
    assert (store.size("a/none"), store.open("a/none"), list(store.names("a/"))) == (None, None, [])


def test_put_overwrites_and_read_many_keeps_the_order(store):
    for name, content in [("a/1", b"old"), ("a/2", b""), ("a/1", b"new")]:
        store.put(name, io.BytesIO(content))
    assert store.read_many(["a/2", "a/none", "a/1", "a/2"]) == [b"", None, b"new", b""]


def test_more_than_a_thousand_objects_are_listed_and_deleted(store):
    names = [f"many/{number % 3}/{number}" for number in range(1010)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: store.put(name, io.BytesIO(b"x")), [*names, "many2/other"]))
    assert sorted(store.names("many/")) == sorted(names)
    store.delete(names[1:])
    assert (list(store.names("many/")), store.size("many2/other")) == (names[:1], 1)


def test_a_missing_bucket_is_a_failure_and_not_an_absent_object(s3, credentials):
    with closing(s3_store(s3, "no-such-bucket")) as store, pytest.raises(Unavailable, match="S3"):
        store.open("a")


def test_a_key_that_a_bulk_delete_refuses_is_a_failure(s3, credentials):
    from botocore.stub import Stubber

    with closing(s3_store(s3)) as store, Stubber(store._s3) as stub:
        stub.add_response("delete_objects", {"Errors": [{"Key": "a", "Code": "AccessDenied"}]})
        with pytest.raises(Unavailable, match="1 of 2 objects: AccessDenied for a"):
            store.delete(["a", "b"])
