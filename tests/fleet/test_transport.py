"""Tokens, TLS, redirects, limits and full disks, as a job meets them."""

import errno
import json
import logging
import ssl
import time

import pytest
import trustme
import zstandard
from msgspec import msgpack

from compile_cache.core import bundle, local, pace
from compile_cache.errors import DamagedEntry
from compile_cache.protocol.entries import CONTENT_TYPE, Problem
from compile_cache.protocol.frames import FRAME_LENGTH
from tests.fleet.support import proxy_to
from tests.service.protocol_client import Client
from tests.support.machines import NO_SERVER
from tests.support.servers import Server
from tests.support.waiting import wait_until

SECRET = "the-first-admin-secret"


def seeded(job, **variables):
    writer = job(**variables)
    writer.compile("graph")
    assert writer.end() == {"misses": 1, "stores": 1}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("guarded"), COMPILE_CACHE_ADMIN_TOKEN=SECRET) as server:
        yield server


def test_a_token_that_only_reads_still_reads_and_reports(job, guarded, admin, warnings):
    operator = Client(guarded.url, admin.namespace, SECRET)
    wanted = {"name": "reader", "grants": {admin.namespace: "read"}}
    token = json.loads(operator.request("POST", "/v1/tokens", json=wanted).data)["token"]
    seeded(job, URL=guarded.url, TOKEN=SECRET)
    reader = job(URL=guarded.url, TOKEN=token)
    reader.claim("new")
    assert job(URL=guarded.url, TOKEN=SECRET, MAX_WAIT=1).claim("new")[0].waited_seconds == 0
    reader.compile("first")
    wait_until(warnings)
    reader.compile("second")
    assert reader.get("graph") == "graph"
    assert reader.end() == {"misses": 3, "hits": 1, "store_failures": 2}
    [warning] = warnings()
    assert "lacks the write right" in warning
    assert "COMPILE_CACHE_MODE=read-only" in warning
    assert (operator.stats()["hits"], operator.stats()["entries"]) == (1, 1)


@pytest.mark.parametrize(("token", "advice"), [("", "set"), ("not-the-secret", "check")])
def test_a_token_that_is_refused_gives_one_warning(job, guarded, warnings, token, advice):
    stranger = job(URL=guarded.url, TOKEN=token)
    for name in "ab":
        stranger.compile(name)
    assert stranger.end() == {"errors": 2, "store_failures": 2}
    [warning] = warnings()
    assert f"{advice} COMPILE_CACHE_TOKEN" in warning


def test_a_machine_whose_token_is_refused_uses_no_copies(job, guarded, admin):
    seeded(job, machine="held", URL=guarded.url, TOKEN=SECRET)
    wanted = {"name": "outsider", "grants": {"elsewhere": "write"}}
    made = Client(guarded.url, admin.namespace, SECRET).request("POST", "/v1/tokens", json=wanted)
    for token in ("not-the-secret", json.loads(made.data)["token"]):
        stranger = job("held", URL=guarded.url, TOKEN=token)
        assert stranger.get("graph") is None
        assert stranger.end() == {"errors": 1}


def test_an_entry_saves_its_time_once_and_not_for_its_own_writer(job):
    writer, reader = job(), job()
    lookup = writer.lookup("graph")
    lookup.store({"content": b"graph"}, 1000.0)
    writer.get("graph")
    assert (writer.end()["local_hits"], writer.session.stats().saved_seconds) == (1, 0)
    assert [reader.get("graph"), reader.get("graph")] == ["graph"] * 2
    assert [event.saved_seconds > 0 for event in reader.session.stats().events] == [True, False]


def test_a_machine_is_warm_though_the_cache_kept_another_build(job, monkeypatch):
    writers = [job(), job("warm")]
    lookups = [writer.lookup("graph") for writer in writers]
    for number, (writer, lookup) in enumerate(zip(writers, lookups, strict=True)):
        lookup.store({"content": b"build %d" % number}, 1000.0, warm_seconds=10.0)
        writer.end()
    launched_at = time.time()
    monkeypatch.setattr(pace, "started_at", lambda: launched_at)
    for outcome in ("hits", "local_hits"):  # the ranks of the next launch
        rank = job("warm")
        assert (rank.get("graph"), rank.end()) == ("build 0", {outcome: 1})
        assert 0 < rank.session.stats().saved_seconds <= 10


def test_a_token_is_not_logged_even_if_the_answer_repeats_it(job, proxy, warnings, caplog):
    def echo(request):
        problem = Problem(f"bad header {request.headers['Authorization']}")
        return 400, {"Content-Type": CONTENT_TYPE}, msgpack.encode(problem)

    caplog.set_level(logging.DEBUG)
    proxy.rules["lookup"] = echo
    refused = job(URL=proxy.url, TOKEN=SECRET)
    refused.get("graph")
    assert refused.end() == {"errors": 1}
    assert "bad header Bearer ***" in warnings()[0]
    assert SECRET not in caplog.text + str(refused.reasons)


def test_a_private_ca(job, proxy, tmp_path, warnings):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with proxy_to(proxy.upstream, context) as secure:
        seeded(job, URL=secure.url, CA_FILE=tmp_path / "ca.pem")
        assert warnings() == []
        doubter = job(URL=secure.url)
        doubter.get("graph")
        assert doubter.end() == {"errors": 1}
    assert "set COMPILE_CACHE_CA_FILE" in warnings()[0]


def test_a_presigned_url_is_fetched_without_the_token(job, proxy):
    def attach_nothing(request):
        status, headers, body = request.forward()
        return status, headers, body[: FRAME_LENGTH.size + FRAME_LENGTH.unpack_from(body)[0]]

    seeded(job)
    with proxy_to(proxy.upstream) as bucket:
        proxy.rules["lookup"] = attach_nothing
        proxy.rules["blobs"] = lambda request: (307, {"Location": bucket.url + request.path}, b"")
        assert job(URL=proxy.url, TOKEN=SECRET).get("graph") == "graph"
    assert (proxy.authorizations, bucket.authorizations) == ({f"Bearer {SECRET}"}, {None})


def test_nothing_is_lost_or_doubled_under_a_rate_limit(job, proxy, admin, warnings):
    for route in ("lookup", "publish", "blobs", "events"):
        refusals = [(429, {"Retry-After": "0"}, b"")] * 2
        proxy.rules[route] = lambda request, left=refusals: left.pop() if left else None
    seeded(job, URL=proxy.url)
    assert (admin.stats()["misses"], admin.stats()["entries"], warnings()) == (1, 1, [])


def test_a_pause_longer_than_the_job_can_spare_is_kept_without_waiting(job, proxy):
    proxy.rules["lookup"] = lambda request: (429, {"Retry-After": "60"}, b"")
    limited = job(URL=proxy.url, TIMEOUT=100)
    assert [limited.get(name) for name in "abc"] == [None] * 3
    assert (limited.end(), proxy.seen["lookup"]) == ({"errors": 3}, 1)


def test_a_full_server_is_a_counted_failure_that_a_later_job_mends(job, proxy, admin, warnings):
    proxy.rules["blobs"] = lambda request: (507, {}, b"")
    first = job("host", URL=proxy.url)
    first.compile("graph")
    assert first.end() == {"misses": 1, "store_failures": 1}
    assert (len(warnings()), admin.stats()["store_failures"]) == (1, 1)
    later = job("host")
    later.compile("graph")
    assert later.end() == {"local_hits": 1, "stores": 1}


def test_with_a_full_disk_a_job_still_hits_and_frees_its_waiters(job, monkeypatch, warnings):
    def no_space(path, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    seeded(job)
    monkeypatch.setattr(local, "write_atomically", no_space)
    full = job()
    assert full.get("graph") == "graph"
    full.store(full.claim("new")[0])
    assert job().claim("new")[1] is None
    assert full.end() == {"hits": 1, "misses": 1, "store_failures": 1}
    [warning] = warnings()
    assert "No space left" in warning


def test_a_frame_cannot_hide_its_size(monkeypatch):
    monkeypatch.setattr(bundle, "MAX_UNPACKED_BYTES", 1000)
    plain = msgpack.encode({"file": bytes(100_000)})
    undeclared = zstandard.ZstdCompressor(write_content_size=False).compress(plain)
    # A single-segment frame has its size after the magic number and one byte of flags.
    honest = zstandard.compress(plain)
    understated = honest[:5] + (999).to_bytes(4, "little") + honest[9:]
    assert zstandard.frame_content_size(understated) == 999
    for blob in (undeclared, understated):
        with pytest.raises(DamagedEntry):
            bundle.unpack(blob)


def test_variants_that_share_a_blob_are_each_a_hit_and_each_kept(job):
    def load_both(client):
        for condition in "ab":
            lookup = client.lookup("probe")
            [candidate] = lookup.candidates(condition=condition)
            lookup.hit(candidate)
        return client.end()

    writer = job()
    for condition in "ab":
        writer.store(writer.lookup("probe"), "works", condition=condition)
    writer.end()
    assert load_both(job("host")) == {"hits": 2}
    assert load_both(job("host", URL=NO_SERVER)) == {"local_hits": 2}
