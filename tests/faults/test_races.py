"""Purges, evictions and collections on two replicas, beside publishes and reads."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from compile_cache.store_format import layout
from tests.faults.traffic import SIZE, Patient, Refused, Traffic, content_of, eventually
from tests.service.protocol_client import key, ref
from tests.service.stores import lose_index, open_store
from tests.support.waiting import wait_until

NAMES = [str(number) for number in range(12)]
ROUNDS = 4


def test_purge_and_collection_race_with_publishes_and_reads(start, s3, redis_url):
    args = [*s3.serve_args(f"{redis_url}/4"), "--namespace-max-size", f"churn={6 * SIZE}B"]
    servers = start(*args), start(*args)
    clients = [Patient(server.url, "churn") for server in servers]
    stopping = threading.Event()

    def publish(client, seed):
        """Twelve keys share eight blobs, so a blob is often named just as it is collected."""
        chance = random.Random(seed)
        while not stopping.wait(0.01):
            name = chance.choice(NAMES)
            content = content_of(str(int(name) % 8))
            with suppress(Refused):
                client.publish_whole(name, content, job=chance.choice(["good", "bad"]))

    def collect(client):
        assert eventually(lambda: client.request("POST", "/v1/gc", json={})).status == 200

    def keep_collecting(client):
        while not stopping.wait(0.2):
            collect(client)

    def doom(name, here, there):
        eventually(
            lambda: here.publish_whole(name, content_of("0"), job="bad", compile_seconds=1e6)
        )
        traffic.flows()
        eventually(lambda: here.purge(job="bad"))
        entry = there.entry(name)
        assert (entry.variants, entry.withdrawal.cause) == ([], "purged")

    with Traffic(*servers) as traffic, ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(publish, client, seed) for seed, client in enumerate(clients)]
        jobs.append(pool.submit(keep_collecting, clients[0]))
        try:
            for number in range(ROUNDS):
                doom(f"doomed {number}", clients[number % 2], clients[1 - number % 2])
        finally:
            stopping.set()
        for job in jobs:
            job.result()
    traffic.assert_nothing_lost()

    client = clients[1]
    collect(client)
    entries = [entry for entry in client.lookup(*map(ref, NAMES))[0].values() if entry.variants]
    counts = client.stats()["entries"], client.stats()["stored_bytes"]
    assert counts == (len(entries), len(entries) * SIZE)
    assert len(entries) <= 6
    with open_store(servers[0]) as store:
        assert len(list(store.names(f"{layout.MANIFESTS}churn/"))) == len(entries)
        blobs = {name.rpartition("/")[2] for name in store.names(f"{layout.BLOBS}churn/")}
    assert blobs >= {entry.variants[0].blob.digest for entry in entries}
    assert "its blob was lost" not in "".join(server.output() for server in servers)

    # The store tells the same story as the index did.
    before = client.query("entries", namespace="churn")["entries"]
    lose_index(servers[0])
    after = eventually(lambda: Patient(client.url).query("entries", namespace="churn"))["entries"]
    assert [row["key"] for row in after] == [row["key"] for row in before]


def test_a_server_keeps_to_its_limits_by_itself(start, new_storage_args):
    limits = ["--namespace-max-size", f"small={3 * SIZE}B", "--namespace-ttl", "brief=2s"]
    server = start(*new_storage_args(), *limits)
    small, brief = Patient(server.url, "small"), Patient(server.url, "brief")
    with Traffic(server) as traffic:
        small.publish_whole("pinned")
        assert small.request("POST", "/v1/pins", json={"key": key("pinned")}).status == 200
        for name in "abc":
            small.publish_whole(name)
        brief.publish_whole("a")
        wait_until(lambda: (small.stats()["entries"], brief.stats()["entries"]) == (2, 0))
        traffic.flows()
    traffic.assert_nothing_lost()
    assert ("pinned" in small.served(["pinned"]), brief.entry("a").withdrawal.cause) == (
        True,
        "evicted",
    )
    wait_until(lambda: small.stats()["evictions"] + brief.stats()["evictions"] >= 3)
    counts = [
        (stats["evictions"], stats["evicted_bytes"]) for stats in (small.stats(), brief.stats())
    ]
    assert counts == [(2, 2 * SIZE), (1, SIZE)]
