"""Races and failures made to happen at an exact step, on real storage in this process."""

import io
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest
import redis

from compile_cache.protocol.admin import Purge
from compile_cache.protocol.entries import Offer
from compile_cache.protocol.limits import MIB
from compile_cache.protocol.names import digest_of
from compile_cache.store_format import layout
from compile_cache.store_format.records import BlobId
from compile_cache_service.access import audit
from compile_cache_service.access.caller import EVERY_RIGHT, Caller
from compile_cache_service.access.secret import new_token
from compile_cache_service.cache import blobs, catalog
from compile_cache_service.cache.admin.purge import purge
from compile_cache_service.cache.lookup import Attachment, IndexLookup, attach
from compile_cache_service.cache.maintenance.rebuild import rebuild
from compile_cache_service.cache.publish import publish
from compile_cache_service.errors import (
    Invalid,
    StorageFull,
    TooLarge,
    TooManyRequests,
    Unavailable,
)
from compile_cache_service.settings import Bucket, Embedded, RedisAndS3
from compile_cache_service.storage.factory import open_backend
from compile_cache_service.storage.upload_budget import UploadBudget
from tests.service.protocol_client import manifest, ref

BLOB = BlobId("ns", digest_of(b"x"))


@pytest.fixture(params=["embedded", "redis_s3"])
def storage(request, tmp_path, credentials):
    if request.param == "embedded":
        return Embedded(data_dir=tmp_path)
    s3, url = request.getfixturevalue("s3"), request.getfixturevalue("redis_url")
    bucket = Bucket(name=s3.bucket, prefix=f"{uuid.uuid4().hex}/", endpoint_url=s3.endpoint_url)
    return RedisAndS3(redis_url=f"{url}/1", bucket=bucket, hot_tier_bytes=1 << 20)


@pytest.fixture
def backend(storage):
    with open_backend(storage, 100) as backend:
        rebuild(backend, lambda: False)
        with closing(blobs.Upload(backend, BLOB)) as upload:
            upload.write(b"x")
            upload.commit()
        yield backend


def offer(backend):
    with ThreadPoolExecutor(1) as pool:
        return publish(backend, pool, ["ns"], [Offer(manifest("a", b"x"))])[0]


def variants(backend):
    return IndexLookup(backend.index.get, ["ns"]).find([ref("a")]).entries[0].variants


def before_next(monkeypatch, subject, method, action):
    original = getattr(subject, method)

    def once(*args):
        monkeypatch.setattr(subject, method, original)
        action()
        return original(*args)

    monkeypatch.setattr(subject, method, once)


def fail():
    raise Unavailable("the store is away")


def test_a_publish_that_a_purge_overtakes_is_taken_back(backend, monkeypatch):
    before_next(monkeypatch, backend.store, "put", lambda: purge(backend, Purge(all=True)))
    assert (offer(backend), variants(backend)) == ("purged", [])
    assert list(backend.store.names(layout.MANIFESTS)) == []


def test_a_blob_named_just_before_its_collection_stays(backend, monkeypatch):
    backend.index.set_loose([BLOB], 0)
    before_next(monkeypatch, backend.index, "acquire", lambda: offer(backend))
    blobs.collect(backend)
    assert (len(variants(backend)), backend.store.size(layout.blob_name(BLOB))) == (1, 1)


def test_an_upload_that_no_manifest_follows_is_collected_after_its_grace(backend):
    blobs.collect(backend)
    assert backend.store.size(layout.blob_name(BLOB)) == 1
    backend.index.set_loose([BLOB], 0)
    blobs.collect(backend)
    assert backend.store.size(layout.blob_name(BLOB)) is None


def test_an_interrupted_purge_can_be_run_again(backend, monkeypatch):
    offer(backend)
    before_next(monkeypatch, backend.index, "put", fail)
    with pytest.raises(Unavailable):
        purge(backend, Purge(all=True))
    assert purge(backend, Purge(all=True)).entries == 1
    assert (variants(backend), list(backend.store.names(layout.BLOBS))) == ([], [])


def test_a_purge_goes_on_past_its_first_batch(backend, monkeypatch):
    monkeypatch.setattr(catalog, "BATCH", 3)
    with ThreadPoolExecutor(1) as pool:
        publish(backend, pool, ["ns"], [Offer(manifest(name, b"x")) for name in "abcdefg"])
    assert purge(backend, Purge(all=True)).entries == 7
    assert [name for f in (layout.BLOBS, layout.MANIFESTS) for name in backend.store.names(f)] == []


def test_a_failing_store_costs_a_lookup_its_blobs_and_no_entry(backend, monkeypatch):
    offer(backend)
    before_next(monkeypatch, backend.blobs, "read_many", fail)
    assert list(attach(backend, [Attachment(variants(backend)[0].blob, BLOB)])) == []
    assert len(variants(backend)) == 1


@pytest.mark.parametrize("storage", ["redis_s3"], indirect=True)
def test_a_flush_in_the_middle_of_a_rebuild_does_not_pass_for_complete(
    backend, storage, monkeypatch
):
    offer(backend)
    with redis.Redis.from_url(storage.redis_url) as db:
        db.flushdb()
        before_next(monkeypatch, backend.index, "mark_complete", db.flushdb)
        with pytest.raises(Unavailable):
            rebuild(backend, lambda: False)
    assert not backend.index.is_complete()
    rebuild(backend, lambda: False)
    assert (backend.index.is_complete(), len(variants(backend))) == (True, 1)


def test_an_upload_stops_at_the_limit(backend, monkeypatch):
    monkeypatch.setattr(blobs, "MAX_BLOB_BYTES", 4)
    with closing(blobs.Upload(backend, BLOB)) as upload:
        upload.write(b"1234")
        with pytest.raises(TooLarge):
            upload.write(b"5")


def test_a_store_of_a_later_format_is_refused(storage):
    with open_backend(storage, 100) as backend:
        backend.store.put(layout.FORMAT_MARKER, io.BytesIO(b'{"format": 2}'))
    with pytest.raises(Invalid, match="format 2"), open_backend(storage, 100):
        pass


@pytest.mark.parametrize("storage", ["embedded"], indirect=True)
def test_uploads_leave_room_on_the_disk_for_a_purge(backend, monkeypatch):
    offer(backend)
    monkeypatch.setattr(blobs.shutil, "disk_usage", lambda _: (1000, 950, 50))
    with closing(blobs.Upload(backend, BLOB)) as upload:
        upload.write(b"x")
        with pytest.raises(StorageFull):
            upload.commit()
    assert purge(backend, Purge(all=True)).entries == 1


def test_the_admin_log_hides_a_token_and_not_a_name_that_starts_like_one(backend):
    caller = Caller("admin", EVERY_RIGHT, "127.0.0.1")
    for job in (new_token(), "cct_20261226"):
        audit.record(backend, caller, "pin", {"job": job})
    jobs = {each.details["job"] for each in audit.read(backend, caller, 10, 0, None).actions}
    assert jobs == {"cct_[hidden]", "cct_20261226"}


@pytest.mark.parametrize("storage", ["embedded"], indirect=True)
def test_a_publish_is_on_the_disk_before_its_verdict(backend, storage, monkeypatch):
    synced, fsync = [], os.fsync

    def noting(descriptor):
        synced.append(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", noting)
    assert offer(backend) == "stored"
    [name] = backend.store.names(layout.MANIFESTS)
    file = storage.data_dir / "objects" / name
    # The four folders below v1 are new.
    paths = [file, *file.parents[:5], storage.data_dir / "index-v1.sqlite-wal"]
    assert synced == [path.stat().st_ino for path in paths]


def test_uploads_share_a_budget_that_small_ones_do_not_need(backend):
    backend = replace(backend, upload_budget=UploadBudget(3 * MIB))
    with closing(blobs.Upload(backend, BLOB)) as first:
        first.write(bytes(2 * MIB))
        with closing(blobs.Upload(backend, BLOB)) as second:
            second.write(bytes(MIB))
            with closing(blobs.Upload(backend, BLOB)) as small:
                small.write(b"x")
                small.commit()
            with pytest.raises(TooManyRequests):
                second.write(b"x")
            # The one that was refused is out of the way at once.
            first.write(bytes(MIB))
    with closing(blobs.Upload(backend, BLOB)) as alone:
        alone.write(bytes(3 * MIB))
