"""A blob is missing, cut short or has a flipped byte, and the next publish heals it."""

import io
import itertools

import pytest

from compile_cache.protocol.limits import MIB
from compile_cache.store_format import layout
from tests.client.programs import COLD, FRESH, PRODUCT
from tests.faults.traffic import Traffic
from tests.service.protocol_client import Client, ref
from tests.service.stores import blob_name, empty_hot_tier, open_store

DAMAGE = {
    "missing": lambda content: None,
    "cut short": lambda content: content[:-1],
    "flipped": lambda content: content[:-1] + bytes([content[-1] ^ 1]),
}


def damage(server, name, how):
    with open_store(server) as store:
        damaged = DAMAGE[how](*store.read_many([name]))
        store.delete([name]) if damaged is None else store.put(name, io.BytesIO(damaged))
    empty_hot_tier(server)


def test_the_same_bytes_published_again_heal_any_damage(start, new_storage_args):
    server = start(*new_storage_args())
    with Traffic(server) as traffic:
        for number, (how, size) in enumerate(itertools.product(DAMAGE, [100, 3 * MIB])):
            client, content = Client(server.url, f"damaged-{number}"), bytes(size)
            stored = client.store("a", content)
            damage(server, blob_name(client, content), how)
            blobs = client.lookup(ref("a"))[1]
            # Only its reader's digest shows a flipped byte, and that reader asks to replace it.
            is_noticed = how != "flipped"
            assert blobs == ([] if is_noticed else [DAMAGE[how](content)])
            assert client.stats()["entries"] == (not is_noticed)
            assert client.offer(stored, replace=not is_noticed) == "needs_blob"
            client.put_blob(content)
            assert client.offer(stored, replace=not is_noticed) == "stored"
            assert client.lookup(ref("a"))[1] == [content]
            assert (client.stats()["entries"], client.stats()["stored_bytes"]) == (1, size)
        traffic.flows()
    traffic.assert_nothing_lost()


@pytest.mark.parametrize("new_storage_args", ["redis_s3"], indirect=True)
def test_a_job_heals_what_is_damaged_in_the_bucket(machine, start, new_storage_args):
    server = start(*new_storage_args())

    def run():
        done = machine().run(PRODUCT, COMPILE_CACHE_URL=server.url)
        assert done.correct
        return done.graphs

    assert run() == COLD
    entries = server.stats()["entries"]
    for how, outcome in [("missing", COLD), ("flipped", {"aot error": 1, "fx error": 1})]:
        with open_store(server) as store:
            names = list(store.names(layout.BLOBS))
        for name in names:
            damage(server, name, how)
        assert (run(), run(), server.stats()["entries"]) == (outcome, FRESH, entries)
