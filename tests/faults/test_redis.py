"""Redis goes away, goes back in time, or runs out of memory. S3 is the truth throughout."""

from contextlib import ExitStack

import pytest
import redis

from compile_cache_service.storage.redis.pool import open_pool
from tests.client.programs import COLD, FRESH, PRODUCT
from tests.faults.traffic import Patient, Refused, Traffic, eventually
from tests.service.protocol_client import key, manifest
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

    def hold(self):
        client = self.client
        withdrawn = [client.entry(name) for name in ("purged", "quarantined")]
        assert [(e.variants, e.withdrawal.cause) for e in withdrawn] == [
            ([], "purged"),
            ([], "quarantined"),
        ]
        assert client.offer(manifest("purged", b"purged"), age_seconds=600) == "purged"
        assert client.get_blob(b"purged") is None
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
            traffic.is_refused()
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

        db.config_set("maxmemory", 1)
        traffic.is_refused()
        with pytest.raises(Refused, match="507"):
            decisions.client.put_blob(b"new")
        wait_until(lambda: db.keys("*:hot:*") == [])
        traffic.sees(lambda: traffic.reads)
        db.config_set("maxmemory", 0)
        traffic.flows()

        # Under this policy Redis drops a few of the index's keys, and leaves the others.
        db.config_set("maxmemory-policy", "allkeys-random")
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


def test_a_job_runs_without_redis_and_hits_once_it_is_back(machine, start, s3, tmp_path):
    with redis_server(tmp_path / "redis") as url:
        server = start(*s3.serve_args(url))
        assert machine().run(PRODUCT, COMPILE_CACHE_URL=server.url).graphs == COLD
    alone = machine().run(PRODUCT, COMPILE_CACHE_URL=server.url)
    assert (alone.correct, alone.graphs) == (True, {"aot error": 1, "fx error": 1})
    with redis_server(tmp_path / "redis", port=port_of(url)):
        eventually(Patient(server.url).stats)
        after = machine().run(PRODUCT, COMPILE_CACHE_URL=server.url)
        assert (after.correct, after.graphs) == (True, FRESH)


@pytest.mark.parametrize(
    "url",
    ["redis+sentinel://127.0.0.1:1", "redis+sentinel:///cache", "redis+cluster://127.0.0.1:1/0"],
)
def test_an_incomplete_sentinel_url_is_refused(url):
    with pytest.raises(ValueError, match=r"name|cluster"):
        open_pool(url, print)
