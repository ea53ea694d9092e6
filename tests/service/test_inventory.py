"""Listing, showing, pinning and collecting, through the routes and through cachectl."""

import json
from urllib.parse import urlencode

import msgspec
import pytest

from compile_cache.protocol.inventory import EntryPage
from tests.service.protocol_client import Client, event, key, problem, ref
from tests.support.servers import cachectl
from tests.support.waiting import wait_until

ODD = "[b]*é?\\\x1b[2J"
ENTRIES = {
    "a": {"kind": "aot", "job": "Train", "function": "Model.forward"},
    "b": {"kind": "fx", "job": "train-2", "function": "Model.backward"},
    "c": {"kind": "fx", "job": "Train", "function": ODD},
    "d": {"kind": "cpp", "job": "eval", "function": "kernel_train"},
}
SEARCHES = [
    ({}, "dcba"),
    ({"kind": " FX\n", "job": ""}, "cb"),
    ({"job": "TRAIN"}, "ca"),
    ({"job": "train", "kind": "fx"}, "c"),
    ({"function": "model."}, "ba"),
    ({"function": "*É?\\"}, "c"),
    ({"function": "m*d"}, ""),
    ({"search": "train"}, "dcba"),
    ({"search": "-2"}, "b"),
    ({"search": key("b")[:8].upper()}, "b"),
    ({"key": key("c")[:5]}, "c"),
    ({"key": key("c")[:5], "kind": "aot"}, ""),
    ({"pinned": "True"}, "b"),
    ({"pinned": "false"}, "dca"),
    ({"writer": "nobody"}, ""),
]


def listed(client, limit=50, **query):
    """The keys of every page."""
    keys, after = [], ""
    while after is not None:
        page = client.query("entries", **query, limit=limit, after=after)
        assert len(page["entries"]) <= limit
        keys += [row["key"] for row in page["entries"]]
        after = page["next"]
    return keys


def post(client, route, **body):
    return client.request("POST", f"/v1/{route}", json=body)


def run(client, *args):
    variables = {"COMPILE_CACHE_URL": client.url, "COMPILE_CACHE_TOKEN": client.token}
    return cachectl(*args, "--namespace", client.namespace, **variables)


def test_every_filter_finds_its_entries_newest_first_in_pages_of_any_size(client):
    for name, fields in ENTRIES.items():
        client.store(name, **fields)
    client.store("gone", job="train")
    client.purge(key=key("gone"))
    post(client, "pins", key=key("b"), namespace=client.namespace)
    for query, names in SEARCHES:
        for limit in (1, 3):
            found = listed(client, limit, namespace=client.namespace, **query)
            assert found == list(map(key, names)), query


@pytest.mark.parametrize(
    ("query", "complaint"),
    [
        ({"limit": "0"}, "from 1 to 1000"),
        ({"limit": "²"}, "from 1 to 1000"),
        ({"pinned": "maybe"}, "true or false"),
        ({"key": "xyz"}, "hexadecimal"),
        ({"after": "x"}, "'next'"),
        ({"sort": "colour"}, "'sort' must be one of"),
        ({"jbo": "typo"}, "'jbo' is not a filter"),
        ({"function": "f" * 300}, "at most 256"),
    ],
)
def test_an_unclear_search_is_refused(client, query, complaint):
    status, message = problem(client.request("GET", f"/v1/entries?{urlencode(query)}"))
    assert (status, complaint in message) == (400, True)


def test_an_entry_shows_its_variants_kernels_writer_hits_and_parts(admin):
    writer = admin.holder_of("write")
    name = writer.query("whoami")["name"]
    writer.store("kernel", b"123", kind="cpp")
    fields = {"needs": [ref("kernel", "cpp"), ref("lost", "cpp")], "parts": {"input 0": ODD}}
    admin.store("graph", b"1", compile_seconds=2, **fields)
    writer.store("graph", b"12", variant=1, compile_seconds=3, **fields)
    writer.report(event("hit", "graph"), event("hit", "graph"), event("hit", "graph", local=True))
    route = f"entries/{key('graph')[:10]}"
    entry = wait_until(lambda: (shown := writer.query(route))["hits"] and shown)
    summary = [
        entry[field] for field in ("hits", "writer", "stored_bytes", "compile_seconds", "parts")
    ]
    assert summary == [2, name, 3, 5, {"input 0": ODD}]
    assert [variant["writer"] for variant in entry["variant_details"]] == [name, "bootstrap"]
    needs = [(row["key"], row["status"], row["stored_bytes"]) for row in entry["needs"]]
    assert needs == [(key("kernel"), "stored", 3), (key("lost"), "absent", 0)]
    assert listed(writer, writer=name.upper()) == [key("graph"), key("kernel")]

    shown = run(writer, "show", key("graph")[:10]).stdout
    assert "\x1b" not in shown
    for words in ("2 variants:", name, "Needs 2 entries (3 bytes):", "input 0  [b]*é?\\\\x1b[2J"):
        assert words in shown


def test_a_token_sees_and_changes_only_its_namespaces(admin):
    other = Client(admin.url, admin.namespace + "x", admin.token)
    start = admin.namespace
    mine, theirs = start + "a" * 32, start + "b" * 32
    admin.store(mine)
    other.store(theirs)
    other.store(mine)
    writer, owner = admin.holder_of("write"), admin.holder_of("admin")
    assert listed(writer, 1) == listed(writer, 1, key=start) == [mine]
    assert writer.query(f"entries/{start}")["namespace"] == admin.namespace
    assert writer.request("GET", f"/v1/entries/{theirs}").status == 404
    assert writer.request("GET", f"/v1/entries?namespace={other.namespace}").status == 403
    assert admin.request("GET", f"/v1/entries/{mine}").status == 409
    for route, body in [("pins", {"key": start}), ("gc", {}), ("purge", {"key": start})]:
        assert post(writer, route, **body, namespace=admin.namespace).status == 403
        assert post(owner, route, **body, namespace=other.namespace).status == 403
        assert post(owner, route, **body).status == 403
        for dry_run in (True, False):
            assert (
                post(owner, route, **body, namespace=admin.namespace, dry_run=dry_run).status == 200
            )
    actions = [(a["action"], a["details"].get("key")) for a in owner.query("audit")["actions"]]
    assert [a for a in actions if a[0] in ("pin", "gc", "purge")] == [
        ("purge", mine),
        ("gc", None),
        ("pin", start),
    ]
    assert (admin.stats()["entries"], listed(other, namespace=other.namespace, pinned=0)) == (
        0,
        [mine, theirs],
    )


@pytest.mark.parametrize("new_storage_args", ["embedded"], indirect=True)
def test_the_commands(admin, guarded_server):
    writer = admin.holder_of("write")
    name = writer.query("whoami")["name"]
    assert run(admin, "ls").stdout == "No entry matches.\n"
    admin.store("kernel", kind="cpp", job="other")
    writer.store("graph", function=ODD, needs=[ref("kernel", "cpp")])

    pinned = run(admin, "pin", "--job", "train").stdout
    assert pinned == "Pinned 1 entry (5 bytes) with the 1 that it needs (6 bytes).\n"
    first = run(admin, "ls", "-n", "1")
    [row] = first.stdout.splitlines()[2:]
    assert (row.split()[0], row.split()[-1], "\x1b" in row) == (key("graph")[:12], "pinned", False)
    assert "There are more" in first.stderr
    page = msgspec.json.decode(run(admin, "ls", "--unpinned", "--json").stdout, type=EntryPage)
    assert ([entry.key for entry in page.entries], page.next) == ([key("kernel")], None)
    assert run(admin, "unpin", key("kernel")).stdout == "Unpinned 0 of 1 entry; 1 was not pinned.\n"
    assert run(admin, "unpin", "--dry-run", "--namespace", admin.namespace).stdout == (
        "Would unpin 1 of 2 entries; 1 was not pinned.\n"
    )
    assert run(admin, "pin", key("absent")).returncode == 4
    assert run(writer, "gc").returncode == 5
    assert run(admin, "gc").stdout == "There is nothing to collect.\n"

    mistyped = run(admin, "purge", "--kind", "fxx", "--yes")
    assert (mistyped.returncode, "there is no kind 'fxx'" in mistyped.stderr) == (2, True)
    purged = json.loads(run(admin, "purge", "--writer", name, "--yes", "--json").stdout)
    assert (purged["entries"], purged["pinned"], admin.stats()["entries"]) == (1, 1, 1)
    line = f"purged namespace '{admin.namespace}', writer '{name}' for bootstrap: entries 1,"
    assert line in guarded_server.output()


def test_entries_sort_by_each_column_with_a_total(client):
    client.store("a", b"123", function="beta", compile_seconds=1)
    client.store("b", b"1", function="Gamma", compile_seconds=3)
    client.store("b", b"", function="Gamma", variant=1)
    client.store("c", b"12", function="alpha", compile_seconds=2)
    client.report(*(event("hit", name) for name in "cca"))
    wait_until(lambda: client.query(f"entries/{key('a')}", namespace=client.namespace)["hits"])

    for column, names in {"name": "cab", "size": "bca", "compile": "acb", "hits": "bac"}.items():
        for order, expected in [(column, names), (f"-{column}", names[::-1])]:
            pages = [
                client.query("entries", namespace=client.namespace, sort=order, offset=at, limit=2)
                for at in (0, 2)
            ]
            assert [page["total"] for page in pages] == [3, 3]
            found = [row["key"] for page in pages for row in page["entries"]]
            assert found == list(map(key, expected)), order

    for args, expected in [
        (["--sort", "Name"], "cab"),
        (["--sort", "size"], "acb"),
        (["--sort", "size", "--kind", "fx"], "acb"),
        (["--sort", "size", "--function", "a"], "acb"),
        (["--sort", "hits", "--function", "a"], "cab"),
        (["--sort", "size", "--reverse"], "bca"),
        (["--sort", "variants", "--limit", "1"], "b"),
        (["--reverse"], "abc"),
    ]:
        page = json.loads(run(client, "ls", "--json", *args).stdout)
        assert ([row["key"] for row in page["entries"]], page["total"]) == (
            list(map(key, expected)),
            3,
        )
    assert "3 in all" in run(client, "ls", "--limit", "1").stderr


def test_show_leads_with_the_call_and_keeps_the_other_parts_for_a_flag(client):
    options = {f"the Inductor option a{number}": "True" for number in range(200)}
    client.store("a", parts=options | {"the argument x": "float32"})
    brief, whole = (run(client, "show", key("a"), *flag).stdout for flag in ([], ["--parts"]))
    assert brief.split("The key's parts:")[1].split()[:3] == ["the", "argument", "x"]
    assert f"--parts shows {200 - brief.count('option')} more." in brief
    assert whole.count("option") == 200
