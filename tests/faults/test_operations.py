"""An operation runs to its end, or says that it did not."""

import asyncio
import io
import uuid
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from compile_cache.protocol.entries import Offer
from compile_cache.quantities import parse_size_limit
from compile_cache.store_format import layout
from compile_cache_service.api import admission
from compile_cache_service.api.lanes import Lanes
from compile_cache_service.errors import TooSlow
from compile_cache_service.settings import Bucket
from compile_cache_service.storage.blobs.s3 import S3Store
from tests.faults.traffic import Patient, Traffic
from tests.service.protocol_client import ADMIN_TOKEN, Client, key, manifest, ref
from tests.service.stores import open_store
from tests.support.waiting import wait_until


def test_a_purge_stops_serving_at_once_and_outlives_its_client_and_server(start, proxy, redis_url):
    args = proxy.s3.serve_args(redis_url)
    doomed, survivor = start(*args), start(*args)
    client = Patient(survivor.url, "purged")
    client.put_blob(b"shared")
    names = [f"entry {number}" for number in range(30)]
    client.publish([Offer(manifest(name, b"shared", job="bad")) for name in names])

    def audited():
        return [(it["action"], it["finished"]) for it in client.query("audit")["actions"]]

    with Traffic(survivor) as traffic:
        proxy.refuses = lambda request: 403 if request.command == "POST" else None
        assert Client(doomed.url).request("POST", "/v1/purge", json={"job": "bad"}).status == 503
        doomed.process.kill()
        assert (client.stats()["entries"], audited()) == (30, [("purge", False)])
        entries, blobs = client.lookup(*map(ref, names))
        assert {(len(it.variants), it.withdrawal.cause) for it in entries.values()} == {
            (0, "purged")
        }
        assert blobs == []
        proxy.refuses = lambda request: None
        client.store("since", job="bad")
        wait_until(lambda: audited() == [("purge", True)])
        traffic.flows()
    assert [it["key"] for it in client.query("entries", namespace="purged")["entries"]] == [
        key("since")
    ]
    assert "purge (finished)" in survivor.cachectl("audit").stdout


def test_a_preview_warns_of_pinned_entries_that_need_what_would_go(start):
    server = start()
    client = Client(server.url)
    client.store("kernel", job="old", kind="cpp")
    client.store("graph", job="new", needs=[ref("kernel", "cpp")])
    client.store("frame", job="new", kind="frame", needs=[ref("graph")])
    client.admin("pins", key=key("frame"))
    assert (
        "1 other pinned entry will miss"
        in server.cachectl("purge", "--job", "old", "--dry-run").stdout
    )
    assert "needed_by_pins" not in client.purge(job="new", dry_run=True)


def test_an_export_names_a_need_that_was_purged(start, tmp_path):
    server = start()
    client = Client(server.url)
    client.store("kernel", kind="cpp")
    client.store("graph", needs=[ref("kernel", "cpp")])
    client.purge(kind="cpp")
    assert "left out 1: purged" in server.cachectl("export", tmp_path / "file").stdout


def test_the_index_learns_of_manifests_and_blobs_that_the_store_lost(start, new_storage_args):
    server = start(*new_storage_args())
    client = Client(server.url)
    stored = [
        client.store(name, name.upper().encode())
        for name in ("offered", "manifest", "blob", "whole")
    ]
    with open_store(server) as store:
        lost = [key("offered"), key("manifest"), stored[2].blob.digest]
        store.delete([name for name in store.names("v1/") if any(it in name for it in lost)])
        assert client.offer(stored[0]) == "stored"
        assert client.admin("gc")["deleted_manifests"] == 2
        assert len(list(store.names(layout.MANIFESTS))) == client.stats()["entries"] == 2


@pytest.mark.parametrize("text", ["500", " 20 ", "1e3"])
def test_a_limit_whose_unit_was_forgotten_is_refused(text):
    with pytest.raises(ValueError, match=r"no unit|not a size"):
        parse_size_limit(text)
    assert [parse_size_limit(it) for it in ("500B", "500 gb", "2000000")] == [500, 5e11, 2e6]


def test_a_body_that_stalls_is_given_up(monkeypatch):
    monkeypatch.setattr(admission, "BODY_SECONDS", 0.05)

    async def receive_twice():
        pieces = asyncio.Queue()
        pieces.put_nowait({"type": "http.request", "body": b"some", "more_body": True})
        admitted = admission.Admission(Lanes().of_namespace("ns"), pieces.get, print)
        assert (await admitted.receive())["body"] == b"some"
        await admitted.receive()

    with pytest.raises(TooSlow):
        asyncio.run(receive_twice())


def test_a_start_does_not_read_a_record_for_each_token(start, proxy, redis_url):
    server = start(*proxy.s3.serve_args(redis_url), COMPILE_CACHE_ADMIN_TOKEN=ADMIN_TOKEN)
    admin = Patient(server.url, token=ADMIN_TOKEN)
    tokens = [admin.issue(f"job-{number}", {"default": "read"}) for number in range(40)]
    admin.admin("tokens/revoke", name="job-0")
    server.stop()
    proxy.requests.clear()
    server.start()
    assert proxy.count("GET", "/v1/records/access/") == 41 - 33
    assert [Client(server.url, token=it).whoami().status for it in tokens[:2]] == [401, 200]


@pytest.mark.parametrize("lacks", ["checksums", "bulk deletes"])
def test_deletes_work_on_stores_that_lack_a_feature(proxy, credentials, lacks):
    def refuses(request):
        has_md5 = "Content-MD5" in request.headers and "x-amz-checksum-crc32" not in request.headers
        if request.command == "POST":
            return 501 if lacks == "bulk deletes" else None if has_md5 else 403
        return None

    proxy.refuses = refuses
    bucket = Bucket(
        name=proxy.s3.bucket, prefix=f"{uuid.uuid4()}/", endpoint_url=proxy.s3.endpoint_url
    )
    with closing(S3Store(bucket)) as store:
        store.put("v1/a", io.BytesIO(b"a"))
        store.delete(["v1/a", "v1/absent"])
        assert list(store.names("v1/")) == []


def test_a_versioned_bucket_keeps_no_deleted_blob(s3, credentials):
    client, name = s3.client(), f"versioned-{uuid.uuid4().hex}"
    client.create_bucket(Bucket=name)
    client.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    with closing(S3Store(Bucket(name=name, endpoint_url=s3.endpoint_url))) as store:
        for _ in range(2):
            store.put(f"{layout.BLOBS}secret", io.BytesIO(b"code"))
        store.delete([f"{layout.BLOBS}secret"])
    assert client.list_object_versions(Bucket=name).get("Versions", []) == []


def test_a_presigned_url_names_the_host_of_aws_region(credentials, monkeypatch):
    # Signing sends nothing.
    monkeypatch.setenv("AWS_REGION", "eu-south-2")
    with closing(S3Store(Bucket(name="cache"))) as store:
        assert urlsplit(store.presign("a", 60)).hostname == "cache.s3.eu-south-2.amazonaws.com"
