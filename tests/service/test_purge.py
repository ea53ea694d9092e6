from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.protocol_client import ADMIN_TOKEN, Client, key, manifest, problem, ref
from tests.service.stores import stored_names

ENTRIES = {
    "a": {"kind": "aot", "job": "Train", "torch": "2.13.0+cpu"},
    "b": {"kind": "fx", "job": "train-2", "torch": "2.1.0"},
    "c": {"kind": "fx", "job": "Train", "torch": "2.16.0.dev20261201"},
}
FILTERS = [
    ({}, "abc"),
    ({"key": key("b")}, "b"),
    ({"kind": " FX\n"}, "bc"),
    ({"job": "train"}, "ac"),
    ({"job": "train", "kind": "fx"}, "c"),
    ({"torch_version": "2.1"}, "b"),
    ({"torch_version": "2.13.0"}, "a"),
    ({"older_than_seconds": 0}, "abc"),
    ({"older_than_seconds": 3600}, ""),
]


@pytest.mark.parametrize(("filters", "doomed"), FILTERS)
def test_a_purge_removes_what_matches_every_filter(client, store, filters, doomed):
    for name, fields in ENTRIES.items():
        client.store(name, **fields)
    count = len(doomed)
    expected = {"entries": count, "variants": count, "stored_bytes": count, "quarantines_lifted": 0}
    for dry_run in (True, False):
        result = client.purge(**filters, dry_run=dry_run)
        assert {row["key"] for row in result.pop("sample")} == set(map(key, doomed))
        assert result == {**expected, "pinned": 0, "next": None, "progress": 1, "dry_run": dry_run}
    for name, fields in ENTRIES.items():
        entry = client.entry(name, fields["kind"])
        state = (len(entry.variants), entry.withdrawal and entry.withdrawal.cause)
        assert state == ((0, "purged") if name in doomed else (1, None))
        assert client.get_blob(name.encode()) == (None if name in doomed else name.encode())
    assert len(stored_names(store, client)) == 2 * (3 - count)
    assert client.purge(**filters)["entries"] == 0


@pytest.mark.parametrize(("filters", "covered"), FILTERS)
def test_a_backlog_does_not_bring_back_what_a_purge_covered(client, filters, covered):
    client.purge(**filters)
    for name, fields in ENTRIES.items():
        offered = manifest(name, b"x", **fields)
        expected = "purged" if name in covered else "needs_blob"
        assert client.offer(offered, age_seconds=600) == expected
        assert client.offer(offered, age_seconds=0) == "needs_blob"


def test_a_dry_run_refuses_no_later_offer(client):
    client.purge(dry_run=True)
    assert client.offer(manifest("a", b"x"), age_seconds=600) == "needs_blob"


def test_a_purge_by_job_spares_other_variants_and_shared_blobs(client):
    spared = client.store("a", b"shared", job="good")
    client.store("a", b"shared", job="bad", variant=1)
    assert client.purge(job="bad")["variants"] == 1
    entries, blobs = client.lookup(ref("a"))
    assert (entries[ref("a")].variants, blobs) == ([spared], [b"shared"])
    assert client.offer(manifest("a", b"shared", variant=1), age_seconds=600) == "purged"


def test_the_withdrawal_outlives_a_new_variant(client):
    client.store("a")
    client.purge()
    client.store("a")
    assert client.entry("a").withdrawal.cause == "purged"


def test_a_purge_spares_a_blob_whose_manifest_is_on_its_way(client):
    client.store("old", b"shared")
    client.put_blob(b"shared")
    client.purge(key=key("old"))
    assert client.offer(manifest("new", b"shared")) == "stored"


def test_no_entry_loses_its_blob_to_a_purge_beside_it(client, store):
    def write(number):
        offered = manifest(f"kept {number}", b"shared %d" % number, job="kept")
        client.store(f"doomed {number}", b"shared %d" % number, job=f"doomed {number}")
        with ThreadPoolExecutor(1) as beside:
            purging = beside.submit(client.purge, job=f"doomed {number}")
            while client.offer(offered) == "needs_blob":
                client.put_blob(b"shared %d" % number)
        assert purging.result()["entries"] == 1

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, range(12)))
    assert len(stored_names(store, client)) == 24
    assert len(client.lookup(*(ref(f"kept {number}") for number in range(12)))[1]) == 12


def test_a_key_may_be_an_unambiguous_prefix(client):
    start = client.namespace
    client.store(start + "a" * 32)
    client.store(start + "b" * 32)
    status, message = problem(client.request("POST", "/v1/purge", json={"key": start}))
    assert (status, f"several keys start with {start}" in message) == (409, True)
    assert client.request("POST", "/v1/purge", json={"key": start + "c"}).status == 404
    assert client.purge(key=f" {start.upper()}A\n")["entries"] == 1


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ({}, "at least one filter"),
        ({"job": ""}, "the job to purge is empty"),
        ({"key": ""}, "hexadecimal"),
        ({"namespace": ""}, "the namespace ''"),
        ({"all": True, "kind": "fx"}, "not both"),
        ({"kind": "fx", "jbo": "typo"}, "unknown field `jbo`"),
    ],
)
def test_an_unclear_purge_removes_nothing(client, body, complaint):
    client.store("a")
    status, message = problem(client.request("POST", "/v1/purge", json=body))
    assert (status, complaint in message, client.stats()["entries"]) == (400, True, 1)


def test_a_purge_of_everything_covers_every_namespace(own_server):
    first, second, third = (Client(own_server.url, name) for name in "abc")
    first.store("a")
    second.store("a")
    assert first.purge(all=True)["entries"] == 2
    assert (own_server.stats()["entries"], second.get_blob(b"a")) == (0, None)
    assert third.offer(manifest("new", b"x"), age_seconds=600) == "purged"


def test_a_token_given_for_its_name_is_refused_and_kept_nowhere(admin):
    owner = admin.holder_of("admin")
    for secret in (owner.token, f" {owner.token.upper()}\n", owner.token[:-1], ADMIN_TOKEN):
        for route, name in [("purge", "writer"), ("purge", "job"), ("pins", "job")]:
            refusal = owner.admin(route, 400, namespace=owner.namespace, **{name: secret})
            assert "give the token's name" in refusal["error"]
    owner.purge(job="train")
    actions = [each for each in owner.query("audit")["actions"] if each["action"] == "purge"]
    assert [each["details"]["job"] for each in actions] == ["train"]
