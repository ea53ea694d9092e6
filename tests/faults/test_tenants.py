"""One namespace does its worst, within its rights, and another goes on as before."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import redis
from msgspec import json

from compile_cache.protocol.entries import Offer
from compile_cache.protocol.limits import MIB
from compile_cache_service.cache.catalog import LEASE_SECONDS
from compile_cache_service.storage.index import Lease
from compile_cache_service.storage.redis.client import RedisClient
from compile_cache_service.storage.redis.index import RedisIndex
from tests.faults.traffic import Patient, Refused
from tests.service.protocol_client import ADMIN_TOKEN, Client, event, key, manifest, ref
from tests.service.stores import empty_hot_tier, flag
from tests.support.servers import redis_server
from tests.support.waiting import wait_until


def test_a_request_that_ends_after_its_token_was_revoked_does_nothing(start):
    server = start(COMPILE_CACHE_ADMIN_TOKEN=ADMIN_TOKEN)
    admin = Client(server.url, token=ADMIN_TOKEN)
    token = admin.issue("leaving", {"*": "admin"})
    body = json.encode({"name": "left-behind", "grants": {"*": "admin"}})
    with socket.create_connection(("127.0.0.1", server.port)) as slow:
        head = "POST /v1/tokens HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        head += f"Authorization: Bearer {token}\r\nContent-Length: {len(body)}\r\n\r\n"
        slow.sendall(head.encode() + body[:-1])
        admin.admin("tokens/revoke", name="leaving")
        slow.sendall(body[-1:])
        assert slow.recv(100).startswith(b"HTTP/1.1 401")
    assert [it["name"] for it in admin.query("tokens")["tokens"]] == ["leaving"]


def test_waiting_on_a_lock_or_on_s3_holds_up_no_other_namespace(start, proxy, redis_url):
    server = start(*proxy.s3.serve_args(redis_url))
    quiet, noisy = Client(server.url, "quiet"), Client(server.url, "noisy")
    large = bytes(MIB)
    quiet.store("a", large)
    noisy.put_blob(b"locked")
    for number in range(64):
        noisy.store(f"stalled {number}")
    empty_hot_tier(server)
    name = f"{proxy.s3.bucket}/{flag(server, '--s3-prefix')}/"
    dead_replica = Lease.new([f"write/{key('locked')}/noisy/fx"], LEASE_SECONDS)
    proxy.stalls = "/blobs/noisy/"
    with closing(RedisClient(redis_url, name)) as db, ThreadPoolExecutor(128) as pool:
        assert RedisIndex(db).acquire(dead_replica)
        proxy.flowing.clear()
        proxy.requests.clear()
        held = [pool.submit(noisy.offer, manifest("locked", b"locked")) for _ in range(64)]
        held += [pool.submit(noisy.entry, f"stalled {number}") for number in range(64)]
        wait_until(lambda: proxy.count("GET", "/blobs/noisy/") >= 32)
        assert quiet.lookup(ref("a"))[1] == [large]
        quiet.store("b")
        assert not any(each.done() for each in held)
        proxy.flowing.set()
        RedisIndex(db).release(dead_replica)


def test_no_tenant_fills_redis_or_pushes_out_anothers_events(start, s3, tmp_path):
    with redis_server(tmp_path / "redis", "--maxmemory", "60mb") as url:
        server = start(*s3.serve_args(url))
        quiet, noisy = Patient(server.url, "quiet"), Patient(server.url, "noisy")
        quiet.store("a")
        quiet.report(event("hit", "a"), event("miss", "b"), job="ours")
        for report in range(60):
            reasons = (f"{report} {n} ".ljust(1900, "x") for n in range(500))
            noisy.report(
                *(event("bypass", reason=it, function=it[:20]) for it in reasons), job=str(report)
            )
        assert noisy.stats()["bypasses"] == 30_000
        noisy.put_blob(b"tiny")
        with pytest.raises(Refused, match="large share"):
            for number in range(200):
                noisy.offer(manifest(str(number), b"tiny", details={"padding": ["x" * 900_000]}))
        with redis.Redis.from_url(url) as db:
            assert db.info()["used_memory"] < 60 * MIB
        quiet.store("c")
        assert quiet.explain(job="ours")["outcomes"] == {"hits": 1, "misses": 1}
        assert noisy.purge(kind="fx")["entries"] > 0


def test_a_writer_that_overstates_its_worth_evicts_only_its_own(start, new_storage_args):
    server = start(*new_storage_args(), "--max-size", "100kB")
    quiet, noisy = Client(server.url, "quiet"), Client(server.url, "noisy")
    for number in range(4):
        quiet.store(str(number), bytes([number]) * 10_000, compile_seconds=0.1)
    for number in range(20):
        noisy.store(str(number), bytes([number]) * 10_000, compile_seconds=1e11)
    wait_until(lambda: noisy.stats()["stored_bytes"] <= 60_000)
    assert quiet.stats()["entries"] == 4


def test_a_lookup_of_huge_manifests_is_cut_to_what_an_answer_holds(start, new_storage_args):
    client = Client(start(*new_storage_args()).url)
    client.put_blob(b"tiny")
    names = [str(number) for number in range(30)]
    for name in names:
        client.publish([Offer(manifest(name, b"tiny", details={"padding": ["x" * 1_000_000]}))])
    client.quarantine(names[-1], "it differs")
    entries, _ = client.lookup(*map(ref, names))
    assert sum(bool(entry.variants) for entry in entries.values()) == 16
    assert entries[ref(names[-1])].withdrawal.cause == "quarantined"


def test_an_export_says_when_events_that_it_relies_on_were_dropped(start, tmp_path):
    server = start("--max-events", "10")
    client = Client(server.url)
    for name in "abc":
        client.store(name, job="another")
    client.report(*(event("hit", name) for name in "abc"), job="ours")
    assert "incomplete" not in server.cachectl("export", "--job", "ours", tmp_path / "all").stdout
    client.report(*[event("hit", "a")] * 8, job="later")
    assert (
        "may be incomplete" in server.cachectl("export", "--job", "ours", tmp_path / "some").stdout
    )
