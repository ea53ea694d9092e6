"""S3 is down, slow or throttling; a herd spares it; and it pages at 1,000 objects."""

import io
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec import msgpack

from compile_cache.protocol.leases import Renewal
from compile_cache.protocol.limits import MIB
from compile_cache.protocol.names import digest_of
from compile_cache.protocol.revocations import Holdings
from compile_cache.store_format import layout
from compile_cache.store_format.records import Variant
from tests.faults.traffic import Patient, Traffic, content_of, eventually
from tests.service.protocol_client import Client, event, manifest, ref
from tests.service.stores import empty_hot_tier, lose_index, open_store, stored_names
from tests.service.test_leases import claim, lease
from tests.support.waiting import wait_until

# What Starlette gives all blocking routes.
COMMON_THREADS = 40


def test_s3_is_down_then_throttles_then_forgets_to_answer_then_stalls(start, proxy, redis_url):
    server = start(*proxy.s3.serve_args(redis_url))
    cold = Patient(server.url, "cold")
    cold.publish_whole("a")
    empty_hot_tier(server)
    with Traffic(server) as traffic:
        for fault in ("down", "throttling", "forgetful"):
            traffic.flows()
            proxy.fault = fault
            traffic.sees(lambda: traffic.refused_writes, 1)
            # What Redis holds is still served, and what it does not is not taken for lost.
            traffic.sees(lambda: traffic.reads)
            assert (cold.served(["a"]), len(cold.entry("a").variants)) == (set(), 1)
            proxy.fault = None
        traffic.flows()
        proxy.flowing.clear()
        traffic.sees(lambda: traffic.reads, 10)
        proxy.flowing.set()
        traffic.flows()
    traffic.assert_nothing_lost()
    assert cold.served(["a"]) == {"a"}
    # An unanswered write may have left a blob or a manifest, which collection settles.
    assert cold.request("POST", "/v1/gc", json={}).status == 200
    traffic.assert_nothing_lost()
    with open_store(server) as store:
        manifests = list(store.names(f"{layout.MANIFESTS}default/"))
    assert len(manifests) == traffic.clients[0].stats()["entries"]


def test_leases_and_reports_go_on_while_every_thread_waits_for_s3(start, proxy, redis_url):
    server = start(*proxy.s3.serve_args(redis_url))
    client, held = Client(server.url), lease()
    proxy.flowing.clear()
    with ThreadPoolExecutor(COMMON_THREADS) as pool:
        try:
            stalled = [
                pool.submit(Client(server.url).get_blob, b"%d" % number)
                for number in range(COMMON_THREADS)
            ]
            wait_until(lambda: proxy.count("GET", "/blobs/") >= COMMON_THREADS)
            assert claim(client, held) == "granted"
            client.post("leases/renew", Renewal([held]), 204)
            client.post("revocations", Holdings([ref("a")]))
            client.report(event("hit", "a"))
            assert [each for each in stalled if each.done()] == []
        finally:
            proxy.flowing.set()
    assert client.stats()["hits"] == 1


def test_a_herd_reads_each_blob_once_from_each_replica(start, proxy, redis_url, tmp_path):
    args = proxy.s3.serve_args(redis_url)
    replicas = []
    for name, extra in [("one", []), ("two", ["--workers", "2", "--hot-tier-size", "0"])]:
        (tmp_path / name).mkdir()
        replicas.append(start(*args, *extra, TMPDIR=str(tmp_path / name)))
    contents = {"small": content_of("small"), "large": bytes(range(256)) * (3 * MIB // 256)}
    for name, content in contents.items():
        Client(replicas[1].url).store(name, content)

    def fetch(number, server, name):
        client, content = Client(server.url), contents[name]
        return content == (
            client.get_blob(content) if number % 2 else client.lookup(ref(name))[1][0]
        )

    def reads():
        return [proxy.count("GET", digest_of(content)) for content in contents.values()]

    proxy.flowing.clear()
    with ThreadPoolExecutor(48) as herd:
        ranks = [
            herd.submit(fetch, n, s, name) for n in range(12) for s in replicas for name in contents
        ]
        wait_until(lambda: min(reads()) >= 2)
        proxy.flowing.set()
        assert all(rank.result() for rank in ranks)
    assert reads() == [2, 2]
    for server in replicas:
        server.stop()
    assert list(tmp_path.glob("*/compile-cache-blobs-*")) == []


@pytest.mark.parametrize("new_storage_args", ["redis_s3"], indirect=True)
def test_more_than_a_thousand_entries_are_rebuilt_listed_and_purged(start, new_storage_args):
    server = start(*new_storage_args(database=3))
    client, names = Patient(server.url), [str(number) for number in range(1005)]
    client.store("first", b"shared")
    with open_store(server) as store:

        def put(name):
            variant = Variant("default", manifest(name, b"shared", job="many"), 1.0)
            store.put(layout.manifest_name(variant), io.BytesIO(msgpack.encode(variant)))

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(put, names))
        lose_index(server)
        assert eventually(client.stats)["entries"] == 1006
        listed = server.cachectl("ls", "--all", "--job", "many").stdout.splitlines()
        assert len(listed[2:]) == len(set(listed[2:])) == 1005
        done = server.cachectl("purge", "--all", "--yes")
        assert done.stdout == "Purged 1,006 entries (1,006 variants, 6.0 kB).\n"
        assert (stored_names(store, client), client.stats()["entries"]) == ([], 0)
