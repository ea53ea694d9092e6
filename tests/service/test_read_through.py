import io
import itertools
import random
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack

from compile_cache.protocol.archive import Item
from compile_cache.protocol.limits import MAX_READ_THROUGH_DEPTH, MIB
from compile_cache.protocol.names import digest_of
from compile_cache.protocol.revocations import Holdings, Revocations
from compile_cache.stores.archive import Reader
from compile_cache_service.access.policy import Linked, Policy
from tests.fleet.support import Job
from tests.service.protocol_client import manifest, ref
from tests.service.stores import blob_name, empty_hot_tier, open_store
from tests.service.test_leases import claim, lease
from tests.support.machines import NO_SERVER

LARGE = random.Random(0).randbytes(MIB)


def link(admin, namespace, trusted, status=200):
    return admin.admin("read-through", status, namespace=namespace, trusted=trusted)


@pytest.fixture
def main(admin):
    return admin.holder_of("admin")


@pytest.fixture
def experiment(admin):
    """Its token names no namespace but its own."""
    client = admin.holder_of("admin", uuid.uuid4().hex)
    link(admin, client.namespace, admin.namespace)
    return client


def test_entries_needs_and_blobs_are_read_through(main, experiment):
    main.store("kernel", LARGE)
    main.store("graph", needs=[ref("kernel"), ref("own kernel")])
    experiment.store("own kernel")
    experiment.store("aot", needs=[ref("graph")])
    entries, blobs = experiment.lookup(ref("aot"))
    assert [len(entry.variants) for entry in entries.values()] == [1, 1, 1, 1]
    assert blobs == [b"aot", b"graph", LARGE, b"own kernel"]
    assert [experiment.get_blob(each) for each in (LARGE, b"aot")] == [LARGE, b"aot"]


def test_nothing_flows_back(main, experiment):
    trusted = main.store("a", b"trusted")
    own = experiment.store("a", b"own")
    assert experiment.entry("a").variants == [own, trusted]
    assert (main.entry("a").variants, main.get_blob(b"own")) == ([trusted], None)
    # An entry of its own never leans on a blob that the other namespace may collect.
    assert experiment.offer(manifest("b", b"trusted")) == "needs_blob"


def test_a_blob_that_no_trusted_entry_names_stays_private(main, experiment):
    main.put_blob(b"unpublished")
    assert experiment.get_blob(b"unpublished") is None


def test_a_purge_in_the_trusted_namespace_reaches_its_readers(main, experiment):
    main.store("a", b"trusted")
    own = experiment.store("a", b"own", variant=1)
    main.purge()
    entry = experiment.entry("a")
    assert (entry.variants, entry.withdrawal.cause) == ([own], "purged")
    assert experiment.get_blob(b"trusted") is None


def test_a_trusted_quarantine_holds_until_it_is_lifted_there(main, experiment):
    main.store("a")
    own = experiment.store("a", b"own")
    experiment.store("a", b"doomed", variant=1, job="doomed")
    experiment.store("b", b"sound")
    main.quarantine("a", "differs")
    experiment.purge(job="doomed")
    entry = experiment.entry("a")
    assert (entry.variants, entry.withdrawal.cause) == ([], "quarantined")
    answer = experiment.post("revocations", Holdings([ref("a")]))
    [revocation] = msgpack.decode(answer.data, type=Revocations).revocations
    assert (revocation.withdrawal.cause, revocation.remaining) == ("quarantined", [])
    assert claim(experiment, lease("a")) == "open"
    assert experiment.offer(manifest("a", b"own", variant=2)) == "quarantined"
    for query in ("", "?job=train"):
        archive = io.BytesIO(experiment.request("GET", f"/v1/export{query}").data)
        items = [each for each in Reader(archive.read).records() if isinstance(each, Item)]
        assert [item.manifest.ref for item in items] == [ref("b")]
    main.purge()
    assert experiment.entry("a").variants == [own]


def test_a_reader_removes_nothing_for_others(admin, main, experiment):
    sibling = admin.holder_of("read", uuid.uuid4().hex)
    link(admin, sibling.namespace, main.namespace)
    trusted = main.store("a")
    experiment.store("a")
    experiment.quarantine("a", "differs")
    assert experiment.entry("a").variants == []
    assert [client.entry("a").withdrawal for client in (main, sibling)] == [None, None]
    experiment.purge()
    for client in (main, sibling, experiment):
        entries, blobs = client.lookup(ref("a"))
        assert (entries[ref("a")].variants, blobs) == ([trusted], [b"a"])


def test_a_reader_heals_a_damaged_trusted_blob_for_itself(
    guarded_server, credentials, main, experiment
):
    main.store("a", b"sound")
    experiment.store("a", b"sound")
    with open_store(guarded_server) as store:
        store.put(blob_name(main, b"sound"), io.BytesIO(b"sounD"))
    empty_hot_tier(guarded_server)
    assert (experiment.lookup(ref("a"))[1], experiment.get_blob(b"sound")) == ([b"sound"], b"sound")


@pytest.mark.parametrize("how", ["purged", "quarantined"])
def test_a_machine_drops_its_copy_of_a_withdrawn_trusted_entry(main, experiment, tmp_path, how):
    def run(client, work, url=None):
        """The real client, on the namespace's one machine."""
        settings = {"URL": url or client.url, "NAMESPACE": client.namespace, "TOKEN": client.token}
        settings |= {"TIMEOUT": "120", "LOCAL_DIR": str(tmp_path / client.namespace)}
        job = Job({f"COMPILE_CACHE_{name}": value for name, value in settings.items()})
        return work(job), job.end()

    def get_both(job):
        return [job.get("bad"), job.get("good")]

    (bad, _), _ = run(main, lambda job: [job.compile("bad"), job.compile("good")])
    assert run(experiment, get_both) == (["bad", "good"], {"hits": 2})
    if how == "purged":
        main.purge(key=bad.key)
    else:
        main.quarantine(bad.key, "differs")
    run(experiment, lambda job: job.get("something else"))
    assert run(experiment, get_both, NO_SERVER)[0] == [None, "good"]
    assert experiment.stats()["entries"] == 0


def test_lookups_that_share_a_batch_each_get_their_own_answer(admin, main, experiment):
    outsider = admin.holder_of("read", uuid.uuid4().hex)
    main.store("a", b"trusted")
    experiment.store("a", b"own")
    cases = [
        (main, [], [b"trusted"]),
        (experiment, [], [b"own", b"trusted"]),
        (experiment, [digest_of(b"own")], [b"trusted"]),
        (outsider, [], []),
    ] * 50
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda case: case[0].lookup(ref("a"), have=case[1])[1], cases)
    assert list(answers) == [blobs for _, _, blobs in cases]


def test_a_link_takes_an_admin_of_both_and_either_may_end_it(admin, main, experiment):
    main.store("a")
    link(main, experiment.namespace, None)
    assert (experiment.entry("a").variants, experiment.get_blob(b"a")) == ([], None)
    for one_side in (main, experiment):
        link(one_side, experiment.namespace, main.namespace, 403)
    link(experiment, experiment.namespace, None, 404)
    link(admin, experiment.namespace.upper(), f"{main.namespace}\n")
    links = [{"namespace": experiment.namespace, "trusted": main.namespace}]
    assert experiment.query("read-through")["links"] == links
    assert admin.holder_of("admin", "bystander").query("read-through")["links"] == []


def test_a_chain_is_followed_and_has_neither_cycle_nor_excess(admin):
    names = [f"{admin.namespace}-{n}" for n in range(MAX_READ_THROUGH_DEPTH + 1)]
    for reader, trusted in itertools.pairwise(names):
        link(admin, reader, trusted)
    admin.holder_of("write", names[-1]).store("a")
    assert admin.holder_of("read", names[0]).lookup(ref("a"))[1] == [b"a"]
    assert " -> ".join([names[2], *names[:3]]) in link(admin, names[2], names[0], 400)["error"]
    assert "cycle" in link(admin, names[0], names[0], 400)["error"]
    assert "at most" in link(admin, names[-1], "further", 400)["error"]


NAMES = st.sampled_from("abcdefg")
LINKS = st.builds(
    Linked, at=st.sampled_from([1.0, 2.0, 3.0]), namespace=NAMES, trusted=st.none() | NAMES
)


@settings(derandomize=True, deadline=None)
@given(st.lists(LINKS, max_size=20), st.data())
def test_links_that_raced_merge_alike_everywhere_and_without_a_cycle(changes, data):
    links = Policy(changes).links
    assert Policy(data.draw(st.permutations(changes))).links == links
    for name in links:
        for _ in range(MAX_READ_THROUGH_DEPTH + 1):
            name = links.get(name)
        assert name is None
