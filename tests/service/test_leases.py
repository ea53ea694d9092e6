"""The server's side of compile leases and of usage lists, on each kind of storage."""

import uuid
from concurrent.futures import ThreadPoolExecutor

from msgspec import msgpack

from compile_cache.protocol.leases import Claim, Lease, Renewal, Ruling, edition_of
from compile_cache.protocol.usage import Recall, Recalled, Remember, Usage
from tests.service.protocol_client import key, ref
from tests.support.waiting import wait_until


def lease(name="graph", variant=None):
    return Lease(ref(name), uuid.uuid4().hex, variant)


def claim(client, wanted, **fields):
    answer = client.post("leases/claim", Claim(wanted, **fields))
    return msgpack.decode(answer.data, type=Ruling).state


def test_of_many_claims_one_is_granted(client):
    with ThreadPoolExecutor(8) as pool:
        states = sorted(pool.map(lambda _: claim(client, lease()), range(8)))
    assert states == ["granted"] + ["held"] * 7


def test_only_the_holder_can_give_a_lease_up(client):
    held = lease()
    claim(client, held)
    client.post("leases/renew", Renewal([held], published=[lease()], abandoned=[lease()]), 204)
    assert claim(client, lease()) == "held"
    client.post("leases/renew", Renewal(abandoned=[held]), 204)
    assert [claim(client, lease()) for _ in range(2)] == ["open", "open"]


def test_a_graph_is_not_ready_before_its_kernels(client):
    claim(client, lease())
    client.store("graph", needs=[ref("kernel")])
    assert claim(client, lease()) == "held"
    client.store("kernel")
    assert claim(client, lease()) == "stored"


def test_a_known_variant_is_no_news_and_variants_have_their_own_leases(client):
    stored = client.store("graph")
    assert claim(client, lease()) == "stored"
    assert claim(client, lease(), known=[edition_of(stored)]) == "granted"
    assert claim(client, lease(variant="1" * 32)) == "granted"


def test_nobody_waits_for_a_quarantined_key(client):
    client.quarantine("graph", "it was wrong")
    assert [claim(client, lease()) for _ in range(2)] == ["open", "open"]


def test_ranks_that_end_together_all_leave_their_usage(client):
    def remember(rank):
        usage = Usage(id=str(rank), script="", arguments="", rank=rank, refs=[ref(str(rank))])
        client.post("usage/remember", Remember([key("job")], usage), 202)

    def ranks():
        answer = client.post("usage/recall", Recall([key("job")]))
        return sorted(each.rank for each in msgpack.decode(answer.data, type=Recalled).usages)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(remember, range(3)))
    wait_until(lambda: ranks() == [0, 1, 2])
    assert client.stats()["entries"] == 0
