import io
import random

import pytest

from compile_cache.protocol.entries import Entry, Offer, Ref
from compile_cache.protocol.limits import MAX_NEEDS, MAX_VARIANTS, MIB
from compile_cache.protocol.names import digest_of
from tests.service.protocol_client import Client, manifest, ref
from tests.service.stores import blob_name, empty_hot_tier, stored_names

LARGE = random.Random(0).randbytes(2 * MIB + 1)


def test_a_graph_comes_with_all_that_it_needs(client):
    client.store("kernel", kind="cpp", needs=[ref("aot", "aot")])
    client.store("graph", needs=[ref("kernel", "cpp"), ref("absent", "cpp"), ref("graph")])
    client.store("aot", LARGE, kind="aot", needs=[ref("graph")], parts={"input 0": "float32"})
    client.store("unrelated")
    entries, blobs = client.lookup(ref("aot", "aot"), ref("aot", "aot"))
    assert [len(entry.variants) for entry in entries.values()] == [1, 1, 1, 0]
    assert entries[ref("absent", "cpp")] == Entry(ref("absent", "cpp"))
    assert entries[ref("aot", "aot")].variants == [
        manifest("aot", LARGE, kind="aot", needs=[ref("graph")])
    ]
    assert blobs == [LARGE, b"graph", b"kernel"]


def test_a_blob_is_attached_once_and_not_if_the_client_has_it(client):
    for name, content in [("a", b"shared"), ("b", b"shared"), ("c", b"held")]:
        client.store(name, content)
    _, blobs = client.lookup(ref("a"), ref("b"), ref("c"), have=[digest_of(b"held")])
    assert blobs == [b"shared"]


def test_the_newest_variant_and_its_kernels_come_first(client):
    for variant, age in enumerate(["old", "new"]):
        client.store(f"{age} kernel")
        client.store("graph", age.encode(), variant=variant, needs=[ref(f"{age} kernel")])
    entries, blobs = client.lookup(ref("graph"))
    assert [int(each.variant) for each in entries[ref("graph")].variants] == [1, 0]
    assert blobs == [b"new", b"new kernel", b"old", b"old kernel"]


def test_what_does_not_fit_is_left_for_a_get(client):
    first, second = bytes(33 * MIB), bytes(32 * MIB)
    for name, content in [("a", first), ("b", second), ("c", b"small")]:
        client.store(name, content)
    _, blobs = client.lookup(ref("a"), ref("b"), ref("c"))
    assert list(map(len, blobs)) == [len(first), 5]
    assert digest_of(client.get_blob(second)) == digest_of(second)


def test_an_answer_stays_within_the_message_limit(client):
    # Of these, 16 fit in a message.
    bulk = {"bulk": ["x" * (MIB - 4096)]}
    for name in "abc":
        for variant in range(6):
            client.store(name, variant=variant, details=bulk)
    client.store("graph", needs=[ref(name) for name in "abc"])
    assert list(client.lookup(ref("graph"))[0]) == [ref("graph"), ref("a"), ref("b")]
    entries, _ = client.lookup(*map(ref, "abc"))
    kept = [[int(each.variant, 16) for each in entry.variants] for entry in entries.values()]
    assert kept == [[5, 4, 3, 2, 1], [5, 4, 3, 2, 1], [5, 4, 3, 2, 1, 0]]


def test_a_graph_may_need_as_many_kernels_as_the_limit_says(client):
    client.store("graph", needs=[Ref("cpp", f"{number:064x}") for number in range(MAX_NEEDS)])
    assert len(client.lookup(ref("graph"))[0]) == MAX_NEEDS + 1


def test_namespaces_share_neither_entries_nor_blobs(client):
    stored = client.store("a")
    other = Client(client.url, client.namespace + "-other")
    assert (other.entry("a").variants, other.get_blob(b"a")) == ([], None)
    assert other.offer(stored) == "needs_blob"
    assert Client(client.url, client.namespace.upper()).entry("a").variants == [stored]


@pytest.mark.parametrize("content", [b"small", LARGE], ids=["small", "large"])
@pytest.mark.parametrize("damage", ["deleted", "truncated"])
def test_a_lost_blob_makes_its_key_writable_again(server, client, store, content, damage):
    lost, _ = client.store("a", content), client.store("b")
    if damage == "deleted":
        store.delete([blob_name(client, content)])
    else:
        store.put(blob_name(client, content), io.BytesIO(content[:-1]))
    empty_hot_tier(server)
    assert client.lookup(ref("a"), ref("b"))[1] == [b"b"]
    entry = client.entry("a")
    assert (entry.variants, entry.withdrawal.cause, client.stats()["entries"]) == ([], "evicted", 1)
    assert client.offer(lost, age_seconds=1000) == "needs_blob"
    client.put_blob(content)
    assert client.offer(lost, age_seconds=1000) == "stored"
    assert client.lookup(ref("a"))[1] == [content]


def test_a_get_also_notices_a_lost_blob(server, client, store):
    client.store("a")
    store.delete([blob_name(client, b"a")])
    empty_hot_tier(server)
    assert client.get_blob(b"a") is None
    assert (client.stats()["entries"], stored_names(store, client)) == (0, [])


def test_a_put_heals_a_flipped_byte(server, client, store):
    client.store("a", b"sound")
    store.put(blob_name(client, b"sound"), io.BytesIO(b"sounD"))
    empty_hot_tier(server)
    assert client.lookup(ref("a"))[1] == [b"sounD"]
    client.put_blob(b"sound")
    assert client.lookup(ref("a"))[1] == [b"sound"]


def test_one_variant_too_many_drops_the_oldest(client, store):
    client.put_blob(b"x")
    offers = [Offer(manifest("a", b"x", variant=number)) for number in range(MAX_VARIANTS + 1)]
    assert client.publish(offers) == ["stored"] * len(offers)
    assert client.entry("a").variants == [offer.manifest for offer in offers[:0:-1]]
    assert len(stored_names(store, client)) == MAX_VARIANTS + 1
