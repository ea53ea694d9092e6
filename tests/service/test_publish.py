from concurrent.futures import ThreadPoolExecutor

from msgspec import structs

from compile_cache.protocol.entries import Blob, Offer
from compile_cache.protocol.names import digest_of
from tests.service.protocol_client import key, manifest, ref
from tests.service.stores import blob_name, stored_names


def test_a_manifest_waits_for_its_blob(client):
    offered = manifest("a", b"blob")
    assert client.offer(offered) == "needs_blob"
    client.put_blob(b"blob")
    assert client.offer(structs.replace(offered, blob=Blob(digest_of(b"blob"), 3))) == "needs_blob"
    assert client.stats()["entries"] == 0
    assert client.offer(offered) == "stored"


def test_verdicts_are_in_the_order_of_the_offers(client):
    client.put_blob(b"x")
    client.quarantine("q", "wrong")
    offers = [manifest("a", b"x"), manifest("b", b"y"), manifest("a", b"x"), manifest("q", b"x")]
    verdicts = client.publish([Offer(each) for each in offers])
    assert verdicts == ["stored", "needs_blob", "exists", "quarantined"]
    assert client.publish([]) == []


def test_the_first_writer_wins_unless_replaced(client):
    client.store("a", b"first")
    second = manifest("a", b"second")
    assert client.offer(second) == "exists"
    assert client.offer(second, replace=True) == "needs_blob"
    client.put_blob(b"second")
    assert client.offer(second, replace=True) == "stored"
    assert client.lookup(ref("a"))[1] == [b"second"]
    stats = client.stats()
    assert (stats["entries"], stats["variants"], stats["stored_bytes"]) == (1, 1, 6)


def test_a_variant_without_its_blob_does_not_exist(client, store):
    client.store("a", b"first")
    store.delete([blob_name(client, b"first")])
    client.store("a", b"second")
    assert client.lookup(ref("a"))[1] == [b"second"]


def test_of_racing_writers_exactly_one_wins_each_variant(client):
    def write(rank):
        content = f"rank {rank}".encode()
        client.put_blob(content)
        return client.offer(manifest("a", content, variant=rank % 2))

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(write, range(16))) == ["exists"] * 14 + ["stored"] * 2
    assert client.stats()["variants"] == len(client.lookup(ref("a"))[1]) == 2


def test_a_quarantine_holds_until_the_key_is_purged(client, store):
    stored = client.store("a")
    client.quarantine("a", "the code differs")
    entry = client.entry("a")
    assert (entry.variants, entry.withdrawal.cause) == ([], "quarantined")
    assert client.offer(stored, replace=True) == "quarantined"
    assert client.purge(job="train")["quarantines_lifted"] == 0
    assert client.purge(key=key("a"), dry_run=True)["quarantines_lifted"] == 1
    assert client.offer(stored) == "quarantined"
    assert client.purge(key=key("a"))["quarantines_lifted"] == 1
    assert stored_names(store, client) == []
    client.store("a")
