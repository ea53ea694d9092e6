"""Redis goes away, goes back in time, or runs out of memory. S3 is the truth throughout."""

import io
import os
import signal
import time
from contextlib import ExitStack
from urllib.parse import quote

import pytest
import redis
from msgspec import msgpack

from compile_cache.protocol.entries import Offer
from compile_cache.protocol.revocations import Holdings, Revocations
from compile_cache.store_format import layout
from compile_cache.store_format.records import Variant
from compile_cache_service.storage.redis.pool import open_pool
from tests.client.programs import COLD, FRESH, PRODUCT
from tests.faults.traffic import Patient, Refused, Traffic, eventually
from tests.service.protocol_client import key, manifest, ref
from tests.service.stores import flag, open_store
from tests.support.servers import redis_sentinel, redis_server
from tests.support.waiting import wait_until


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def connect(stack, url):
    return stack.enter_context(redis.Redis.from_url(url))


def port_of(url):
    return int(url.rpartition(":")[2])


def assert_named(server, problem):
    wait_until(lambda: problem in server.output())
    ready = Patient(server.url).request("GET", "/readyz").json()
    assert (ready["status"], problem in str(ready["problems"])) == ("degraded", True)
    assert problem in server.cachectl("doctor", "--skip-torch").stdout


class Decisions:
    """What operators decide after Redis's copy is taken. None of it may be undone."""

    def __init__(self, server):
        self.client = Patient(server.url, "decided")
        for name in ("purged", "pinned", "quarantined"):
            self.client.store(name, name.encode())

    def make(self):
        assert self.client.purge(key=key("purged"))["entries"] == 1
        assert self.client.request("POST", "/v1/pins", json={"key": key("pinned")}).status == 200
        self.client.quarantine("quarantined", "the code differs")

    def hold_for_jobs(self):
        client = self.client
        withdrawn = [client.entry(name) for name in ("purged", "quarantined")]
        assert [(e.variants, e.withdrawal.cause) for e in withdrawn] == [
            ([], "purged"),
            ([], "quarantined"),
        ]
        assert client.offer(manifest("purged", b"purged"), age_seconds=600) == "purged"
        assert client.get_blob(b"purged") is None
        assert client.offer(manifest("quarantined", b"quarantined")) == "quarantined"
        answer = client.post("revocations", Holdings([ref("purged"), ref("pinned")]))
        assert [it.ref for it in msgpack.decode(answer.data, type=Revocations).revocations] == [
            ref("purged")
        ]

    def hold(self):
        self.hold_for_jobs()
        client = self.client
        [row] = client.query("entries", namespace=client.namespace)["entries"]
        assert (row["key"], row["pinned"], client.stats()["entries"]) == (key("pinned"), True, 1)


def test_redis_dies_and_comes_back_from_an_old_snapshot(stack, start, s3, tmp_path):
    with ExitStack() as first_life:
        url = first_life.enter_context(redis_server(tmp_path / "redis"))
        server = start(*s3.serve_args(url))
        decisions = Decisions(server)
        with Traffic(server) as traffic:
            traffic.flows()
            connect(first_life, url).save()
            decisions.make()
            traffic.flows()
            first_life.close()
            traffic.flows()
            decisions.hold_for_jobs()
            stack.enter_context(redis_server(tmp_path / "redis", port=port_of(url)))
            assert "DB loaded from disk" in (tmp_path / "redis/redis.log").read_text()
            # Not even the first answer comes from the snapshot.
            eventually(decisions.hold)
            traffic.flows()
    traffic.assert_nothing_lost()


def test_sentinel_promotes_a_replica_that_lags(stack, start, s3, tmp_path):
    secure = ["--requirepass", "p@ss", "--masterauth", "p@ss", "--repl-diskless-sync-delay", "0"]
    old = stack.enter_context(redis_server(tmp_path / "old", *secure))
    new = stack.enter_context(
        redis_server(tmp_path / "new", *secure, "--replicaof", "127.0.0.1", port_of(old))
    )
    primary, replica = (connect(stack, url.replace("://", "://:p%40ss@")) for url in (old, new))
    wait_until(lambda: replica.info()["master_link_status"] == "up")
    sentinel_url = stack.enter_context(redis_sentinel(tmp_path / "sentinel", port_of(old), "p@ss"))
    args = s3.serve_args(f"redis+sentinel://:p%40ss@127.0.0.1:{port_of(sentinel_url)}/cache/2")
    servers = start(*args), start(*args)
    decisions = Decisions(servers[0])
    sentinel = connect(stack, sentinel_url)

    def fail_over():
        try:
            sentinel.execute_command("SENTINEL FAILOVER cache")
        except redis.ResponseError as error:
            assert str(error).startswith(("NOGOODSLAVE", "INPROG"))
        return replica.info()["role"] == "master"

    with Traffic(*servers) as traffic:
        traffic.flows()
        offset = primary.info()["master_repl_offset"]
        wait_until(lambda: replica.info()["slave_repl_offset"] >= offset)
        replica.config_set("masterauth", "no longer right")
        primary.client_kill_filter(_type="replica")
        decisions.make()
        traffic.flows()
        # The old primary stays up, so the two servers do not leave it at the same moment.
        wait_until(fail_over)
        wait_until(lambda: any("Redis failed over" in server.output() for server in servers))
        traffic.flows()
        primary.shutdown(nosave=True)
        traffic.flows()
    traffic.assert_nothing_lost()
    eventually(decisions.hold)


def test_redis_is_flushed_fills_up_and_evicts(stack, start, s3, tmp_path):
    url = stack.enter_context(redis_server(tmp_path / "redis"))
    db, args = connect(stack, url), s3.serve_args(url)
    servers = start(*args), start(*args)
    decisions = Decisions(servers[0])
    decisions.make()
    with Traffic(*servers) as traffic:
        traffic.flows()
        db.flushall()
        traffic.flows()
        eventually(decisions.hold)
        # A server that still serves from the store needs no room in Redis.
        for client in traffic.clients:
            wait_until(lambda it=client: it.request("GET", "/readyz").json()["status"] == "ok")

        db.config_set("maxmemory", 1)
        traffic.is_refused()
        with pytest.raises(Refused, match="507"):
            decisions.client.put_blob(b"new")
        wait_until(lambda: db.keys("*:hot:*") == [])
        assert_named(servers[0], "Redis is too small")
        traffic.sees(lambda: traffic.reads)
        db.config_set("maxmemory", 0)
        traffic.flows()

        # Under this policy Redis drops a few of the index's keys, and leaves the others.
        db.config_set("maxmemory-policy", "allkeys-random")
        db.config_set("maxmemory", 1 << 30)
        assert_named(servers[1], "maxmemory-policy allkeys-random")
        while db.info()["evicted_keys"] < 3:
            db.config_set("maxmemory", db.info()["used_memory"] - 5000)
        db.config_set("maxmemory", 0)
        noticed = b"/%d" % db.info()["evicted_keys"]
        wait_until(
            lambda: any(
                (db.hget(k, "primary") or b"").endswith(noticed) for k in db.keys("*}:epoch")
            )
        )
        traffic.flows()
    traffic.assert_nothing_lost()
    eventually(decisions.hold)


def test_a_job_hits_without_redis_and_is_counted_once_it_is_back(machine, start, s3, tmp_path):
    with redis_server(tmp_path / "redis") as url:
        args = s3.serve_args(url)
        server = start(*args)
        assert machine().run(PRODUCT, COMPILE_CACHE_URL=server.url).graphs == COLD
    alone = machine().run(PRODUCT, COMPILE_CACHE_URL=server.url)
    assert (alone.correct, alone.graphs, alone.warnings) == (True, FRESH, [])
    with redis_server(tmp_path / "redis", port=port_of(url)):
        hits = len([event for event in alone.events() if event["outcome"] == "hit"])
        wait_until(lambda: eventually(Patient(server.url).stats)["hits"] == hits)


def test_what_is_decided_while_redis_is_silent_holds_when_it_wakes(stack, start, s3, tmp_path):
    url = stack.enter_context(redis_server(tmp_path / "redis"))
    args = s3.serve_args(url)
    servers = start(*args), start(*args)
    first, second = (Patient(server.url, "decided") for server in servers)
    first.publish_whole("wrong")
    redis_process = connect(stack, url).info()["process_id"]
    with Traffic(*servers) as traffic:
        traffic.flows()
        os.kill(redis_process, signal.SIGSTOP)
        try:
            assert first.publish_whole("new") == "stored"
            assert second.served(["new", "wrong"]) == {"new", "wrong"}
            first.quarantine("wrong", "the code differs")
            traffic.flows()
        finally:
            os.kill(redis_process, signal.SIGCONT)
        for server in servers:
            wait_until(lambda server=server: "from the index again" in server.output())
        assert second.served(["new", "wrong"]) == {"new"}
    traffic.assert_nothing_lost()


def test_a_publish_that_reached_only_the_store_is_indexed_after_its_retry(
    stack, start, s3, tmp_path
):
    url = stack.enter_context(redis_server(tmp_path / "redis"))
    server = start(*s3.serve_args(url))
    client, half_done = Patient(server.url, "cut"), manifest("half done", b"blob")
    client.put_blob(b"blob")
    variant = Variant("cut", half_done, time.time())
    with open_store(server) as store:
        store.put(layout.manifest_name(variant), io.BytesIO(msgpack.encode(variant)))
    redis_process = connect(stack, url).info()["process_id"]
    os.kill(redis_process, signal.SIGSTOP)
    try:
        wait_until(lambda: "served from the store" in server.output() or not client.entry("x"))
        assert client.offer(half_done) == "exists"
    finally:
        os.kill(redis_process, signal.SIGCONT)
    wait_until(lambda: "from the index again" in server.output())
    wait_until(lambda: client.entry("half done").variants, 40)


def test_a_rebuild_reads_summaries_and_resumes_after_a_fault(stack, start, proxy, tmp_path):
    url = stack.enter_context(redis_server(tmp_path / "redis"))
    server = start(*proxy.s3.serve_args(url))
    client, db = Patient(server.url), connect(stack, url)
    client.put_blob(b"shared")
    names = [f"entry {number}" for number in range(400)]
    client.publish([Offer(manifest(name, b"shared")) for name in names])
    # S3 dates objects to the second, and a page speaks only for older manifests.
    time.sleep(1.5)
    db.delete(*db.keys("*:index:notes"), "nothing")
    wait_until(lambda: any(db.hget(it, "summarised") for it in db.keys("*:index:notes")))
    client.purge(key=key(names[0]))
    client.put_blob(b"replaced")
    client.offer(manifest(names[1], b"replaced"), replace=True)

    proxy.requests.clear()
    proxy.fails_once = "prefix=" + quote(flag(server, "--s3-prefix") + "/v1/blobs/", safe="")
    db.flushall()
    wait_until(lambda: "built the index" in server.output().partition("maintenance failed")[2])
    assert eventually(client.stats)["entries"] == 399
    assert (proxy.count("GET", "/v1/manifests/"), proxy.count("GET", "manifests%2F")) == (1, 1)
    assert client.entry(names[1]).variants[0].blob.size == len(b"replaced")


@pytest.mark.parametrize(
    "url",
    ["redis+sentinel://127.0.0.1:1", "redis+sentinel:///cache", "redis+cluster://127.0.0.1:1/0"],
)
def test_an_incomplete_sentinel_url_is_refused(url):
    with pytest.raises(ValueError, match=r"name|cluster"):
        open_pool(url, print)
