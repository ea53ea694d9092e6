import time

from tests.service.protocol_client import event, key
from tests.service.reporting import costing, report, view


def test_causes_are_ranked_by_what_they_cost_the_fleet(client):
    client.store("old", parts={"input 0": "float32"})
    for rank in range(3):
        report(
            client,
            *costing(event("bypass", kind="frame", reason="a hook", remedy="remove it"), 2),
            *costing(event("miss", f"new {rank}", parts={"input 0": "bfloat16"}), 30),
            *costing(event("miss", "kernel", kind="cpp"), 25, nested=True),
            *[event("error", "e", reason=f"<Pool at 0x7f00000{rank}> failed")] * 9,
            event("miss", "list", kind="job"),
            job=f"job {rank % 2}",
            rank=rank,
        )
    report(client, *costing(event("miss", "alone", kind="triton", function="softmax"), 50))
    answer = view(client, "causes")
    assert [
        (c["kind"], c["reasons"], c["events"], c["compile_seconds"]) for c in answer["causes"]
    ] == [
        ("fx", ["input 0 is bfloat16, was float32"], 3, 90),
        ("triton", ["first seen"], 1, 50),
        ("frame", ["a hook"], 3, 6),
        ("fx", ["<Pool at 0x...> failed"], 27, 0),
    ]
    changed, _, bypass, _ = answer["causes"]
    assert changed["differences"] == [
        {"subject": "input 0", "now": "bfloat16", "before": "float32"}
    ]
    assert (changed["nearest_key"], sorted(changed["jobs"])) == (key("old"), ["job 0", "job 1"])
    assert (len(changed["keys"]), bypass["remedy"]) == (3, "remove it")
    assert answer["compile_seconds"] == view(client, "stats")["compile_seconds"] == 146
    page = view(client, "causes", limit=1, offset=2)
    assert (page["causes"], page["total"], page["events"]) == ([bypass], 4, 34)


def test_a_cost_that_comes_after_the_entry_goes_to_the_miss(client):
    miss, sequel = costing(event("miss", "a", parts={"input 0": "float32"}), 12)
    report(client, miss)
    assert view(client, "causes")["events"] == 1
    client.store("a", parts=miss.parts)
    client.store("b", parts={"input 0": "int8"})
    client.purge(key=key("a"))
    report(client, sequel, *costing(event("miss", "a"), 5))
    causes = view(client, "causes")["causes"]
    assert [(c["cause"], c["reasons"], c["events"], c["compile_seconds"]) for c in causes] == [
        ("first_seen", ["first seen"], 1, 12),
        ("purged", ["its entry had been purged"], 1, 5),
    ]


def test_new_functions_make_one_cause_within_the_range(client):
    for number in range(8):
        at = time.time() - 10_000 * number
        report(client, *costing(event("miss", f"{number}", function=f"f{number}", time=at), 1))
    [cause] = view(client, "causes")["causes"]
    assert (cause["events"], len(cause["functions"])) == (8, 5)
    assert view(client, "causes", since=25_000)["compile_seconds"] == 3


def test_a_huge_difference_is_abridged(client):
    client.store("old", parts={f"part {n}": "a" * 3000 for n in range(60)})
    report(client, event("miss", "new", parts={f"part {n}": "b" for n in range(60)}))
    [cause] = view(client, "causes")["causes"]
    assert (len(cause["differences"]), cause["reasons"][-1]) == (50, "and 10 more")
    assert len(cause["differences"][0]["before"]) == 2000


def test_a_later_run_leaves_an_earlier_runs_explanation_alone(client):
    for run, (stored, missed) in enumerate([("a", "b"), ("b", "c")], 1):
        client.store(stored, parts={"the graph": f"#{stored}"})
        miss = event("miss", missed, parts={"the graph": f"#{missed}"})
        report(client, miss, started=time.time() + run)
        view(client, "causes")
    [first], [second] = (view(client, "job", job="train", run=run)["causes"] for run in (1, 2))
    assert first["id"] == second["id"]
    assert (first["nearest_key"], second["nearest_key"]) == (key("a"), key("b"))
    assert first["differences"] != second["differences"]


def test_a_changed_graph_is_charged_to_its_frames_reason(client):
    reason = "helper.__kwdefaults__['k'] changed"
    client.store("old", parts={"the graph": "one"})
    inner = costing(event("miss", "new", parts={"the graph": "two"}), 9)
    report(client, *inner)
    view(client, "causes")
    report(client, *costing(event("miss", "f", kind="frame", reason=reason), 1))
    report(client, *inner, job="without frames")

    def listed(route, **query):
        causes = view(client, route, **query)["causes"]
        return [(c["kind"], c["events"], c["compile_seconds"]) for c in causes]

    assert listed("job", job="train") == [("frame", 1, 10)]
    assert listed("causes") == [("frame", 1, 10), ("fx", 1, 9)]
    assert view(client, "job", job="train")["causes"][0]["reasons"] == [reason]
    seen_in = [[run["job"] for run in it["runs"]] for it in view(client, "causes")["causes"]]
    assert seen_in == [["train"], ["without frames"]]
