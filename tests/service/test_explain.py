import time

import pytest

from tests.service.protocol_client import Client, event, key, problem
from tests.service.stores import blob_name, empty_hot_tier

PARTS = {"input 0": "float32", "torch": "2.13", "the backward of mylib::rope": "#1"}


def reasons(client, **query):
    return [each["reasons"] for each in client.explain(**query)["explanations"]]


def test_a_miss_is_compared_with_the_nearest_earlier_entry(client):
    now = {**PARTS, "input 0": "bfloat16", "the backward of mylib::rope": "#2"}
    client.store("near", parts=PARTS)
    client.store("far", parts={**PARTS, "torch": "2.12"})
    client.store("another function", parts=now, function="loss")
    client.store("another kind", parts=now, kind="aot")
    Client(client.url, client.namespace + "-other").store("another namespace", parts=now)
    miss = event("miss", "new", parts=now)
    client.store("new", parts=now)
    client.store("later", parts={**now, "torch": "2.16"})
    client.report(miss)
    answer = client.explain(key=key("new"))
    [why] = answer["explanations"]
    assert (why["cause"], why["nearest_key"]) == ("changed", key("near"))
    assert why["reasons"] == [
        "input 0 is bfloat16, was float32",
        "the backward of mylib::rope changed",
    ]
    assert why["differences"][0] == {"subject": "input 0", "now": "bfloat16", "before": "float32"}
    assert [entry["variants"] for entry in answer["entries"]] == [1]


def test_publishing_the_missed_key_leaves_it_first_seen(client):
    client.store("a", parts=PARTS)
    client.report(event("miss", "a", parts=PARTS, time=time.time() + 3600))
    assert reasons(client, job="train") == [["first seen"]]


def test_parts_that_were_not_reported_come_from_the_manifest(client):
    client.store("old", parts=PARTS)
    client.report(event("miss", "new"))
    assert client.explain(job="train")["explanations"][0]["cause"] == "unknown"
    client.store("new", parts={**PARTS, "torch": "2.16"})
    assert reasons(client, job="train") == [["torch is 2.16, was 2.13"]]


def test_each_miss_of_a_key_gets_the_cause_of_its_own_time(server, client, store):
    client.report(event("miss", "a", parts=PARTS))
    client.store("a")
    client.purge()
    client.report(event("miss", "a", parts=PARTS))
    client.store("a")
    client.report(event("miss", "a", reason="no guards fitted"))
    store.delete([blob_name(client, b"a")])
    empty_hot_tier(server)
    client.entry("a")
    client.report(event("miss", "a"))
    client.quarantine("a", "the code differs")
    client.report(event("miss", "a"))
    answer = client.explain(key=key("a"))
    causes = [why["cause"] for why in answer["explanations"]]
    assert causes == ["first_seen", "purged", "no_variant", "evicted", "quarantined"]
    assert answer["explanations"][2]["reasons"] == ["no guards fitted"]
    for words in (answer["explanations"][4]["reasons"][0], answer["entries"][0]["status"]):
        assert words.startswith("quarantined ") and words.endswith(": the code differs")


def test_a_jobs_ranks_are_folded_and_its_kernels_counted(client):
    for rank in range(4):
        client.report(
            event("hit", "hit"),
            event("miss", f"key of rank {rank % 2}", parts=PARTS),
            event("bypass", reason="it has a hook", remedy="remove the hook"),
            *(event("miss", f"kernel {number}", kind="cpp") for number in range(5)),
            event("miss", "probe", kind="isa"),
            job="a&b=c/é",
            rank=rank,
        )
    client.report(event("error", "k", kind="cpp", reason="refused"), job="a&b=c/é", rank=3)
    client.report(event("timeout", "k"), job="another job")
    answer = client.explain(job="A&B=C/É\n")
    assert answer["outcomes"] == {"hits": 4, "misses": 28, "bypasses": 4, "errors": 1}
    assert answer["routine_misses"] == {"cpp": 20, "isa": 4}
    assert [
        (why["outcome"], why["reasons"], why["remedy"], why["ranks"], len(why["keys"]))
        for why in answer["explanations"]
    ] == [
        ("miss", ["first seen"], "", [0, 1, 2, 3], 2),
        ("bypass", ["it has a hook"], "remove the hook", [0, 1, 2, 3], 0),
        ("error", ["refused"], "", [3], 1),
    ]


def test_a_key_that_was_only_missed_is_found_by_its_prefix(client):
    missed = client.namespace * 2
    client.report(event("miss", missed))
    answer = client.explain(key=missed[:20].upper())
    assert (answer["key"], answer["entries"], answer["outcomes"]) == (missed, [], {"misses": 1})


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ("", 400),
        ("key=a&job=b", 400),
        ("key=xyz", 400),
        ("job=none", 404),
        (f"key={key('?')}", 404),
    ],
)
def test_a_question_without_an_answer_is_a_problem(client, query, status):
    assert problem(client.request("GET", f"/v1/explain?{query}"))[0] == status


PROGRAM = {"the graph": "#1", "the number of inputs": "1", "the shape of input 0": "[2]"}
EDITED = {**PROGRAM, "the graph": "#2"}
RESIZED = {**EDITED, "the shape of input 0": "[4]"}
REWRITTEN = {**RESIZED, "the number of inputs": "2"}


@pytest.mark.parametrize(
    ("function", "writer", "parts", "cause"),
    [
        ("forward", "other", RESIZED, "first_seen"),
        ("Net.forward", "other", REWRITTEN, "first_seen"),
        ("main.<locals>.<lambda> (backward)", "train", EDITED, "first_seen"),
        ("<lambda>", "other", {**PROGRAM, "the shape of input 0": "[4]"}, "changed"),
        ("forward", "other", EDITED, "changed"),
        ("attention", "other", {**EDITED, "input 0": "bfloat16"}, "changed"),
        ("<lambda>", "other", {**EDITED, "input 0": "bfloat16"}, "changed"),
        ("Net.forward", "other", RESIZED, "changed"),
        ("forward", "train", REWRITTEN, "changed"),
    ],
)
def test_a_namesake_is_not_taken_for_an_earlier_form(client, function, writer, parts, cause):
    client.store("old", parts=PROGRAM, function=function, job=writer)
    client.report(event("miss", "new", parts=parts, function=function))
    assert [why["cause"] for why in client.explain(job="train")["explanations"]] == [cause]


def test_the_same_graph_is_preferred_to_a_namesake_that_differs_less(client):
    client.store("same", parts={**PROGRAM, "torch": "2.12", "threads": "4"})
    client.store("namesake", parts=EDITED)
    client.report(event("miss", "new", parts=PROGRAM), event("miss", "list", kind="job"))
    answer = client.explain(job="train")
    assert [why["nearest_key"] for why in answer["explanations"]] == [key("same")]
    assert answer["routine_misses"] == {"job": 1}


def test_a_miss_is_explained_by_the_namespace_that_it_reads_through_to(admin):
    experiment = admin.holder_of("read", admin.namespace + "-x")
    admin.admin("read-through", namespace=experiment.namespace, trusted=admin.namespace)
    admin.store("old", parts=PARTS)
    admin.store("gone", function="loss")
    admin.purge(key=key("gone"))
    experiment.report(event("miss", "new", parts={**PARTS, "torch": "2.16"}))
    experiment.report(event("miss", "gone", function="loss"))
    changed, purged = experiment.explain(job="train")["explanations"]
    assert (changed["reasons"], purged["cause"]) == (["torch is 2.16, was 2.13"], "purged")
