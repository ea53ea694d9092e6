import random
import time

import pytest

from tests.service.protocol_client import Client, event, key, problem
from tests.service.reporting import costing, report, sheet, view


def disagreeing(client):
    job = view(client, "job", job="train")
    ranks = [rank["rank"] for rank in job["ranks"] if rank["disagrees"]]
    assert job["disagreeing_ranks"] == len(ranks)
    assert view(client, "jobs")["jobs"][0]["disagreeing_ranks"] == len(ranks)
    return ranks


def test_a_timeline_has_function_outcome_and_cost(client):
    start = time.time() - 100
    for rank in (0, 1):
        report(
            client,
            event("hit", "a", function="embed", time=start + 1, seconds=1, saved_seconds=9),
            *costing(event("miss", "b", time=start + 2), 30),
            *costing(event("miss", "k1", kind="cpp", time=start + 3), 4, nested=True),
            *costing(event("miss", "k2", kind="cpp", time=start + 4), 5, nested=True),
            *costing(event("bypass", function="loss", reason="a hook", time=start + 40), 2),
            rank=rank,
        )
    job = view(client, "job", job=" TRAIN\n")
    columns = "kind function outcome key events nested compile_seconds saved_seconds reason".split()
    assert [[step[name] for name in columns] for step in job["steps"]] == [
        ["fx", "embed", "hit", key("a"), 2, False, 0, 18, ""],
        ["fx", "forward", "miss", key("b"), 2, False, 60, 0, ""],
        ["cpp", "forward", "miss", None, 4, True, 18, 0, ""],
        ["fx", "loss", "bypass", None, 2, False, 4, 0, "a hook"],
    ]
    spans = [step[edge] - start for step in job["steps"] for edge in ("start", "end")]
    assert spans == pytest.approx([0, 1, 2, 32, 3, 9, 40, 42], abs=1e-3)
    assert [(rank["host"], rank["compile_seconds"]) for rank in job["ranks"]] == [("node0", 32)] * 2
    assert (job["job"], job["compile_seconds"], job["misses"]) == ("train", 64, 6)
    causes = [(cause["reasons"], cause["compile_seconds"]) for cause in job["causes"]]
    assert causes == [(["first seen"], 60), (["a hook"], 4)]
    page = view(client, "job", job="train", limit=2, offset=1)
    assert (page["steps"], page["total_steps"]) == (job["steps"][1:3], 4)


def test_a_nested_step_stays_under_its_own_ranks(client):
    start = time.time() - 100
    report(client, event("miss", "other", kind="frame", time=start + 2), rank=1)
    inner = event("hit", "graph", time=start + 3, nested=True)
    probe = event("hit", "probe", kind="isa", time=start + 1.5)
    report(client, event("hit", "own", kind="frame", time=start + 4, seconds=3), probe, inner)
    steps = view(client, "job", job="train")["steps"]
    order = [(step["kind"], step["outcome"]) for step in steps]
    assert order == [("frame", "hit"), ("fx", "hit"), ("isa", "hit"), ("frame", "miss")]


def test_a_large_job_folds_into_a_few_steps(client):
    ranks = [*range(160), 1023, 1 << 48]
    random.Random(0).shuffle(ranks)
    for rank in ranks:
        own = event("miss", f"key of {rank}") if rank in (49, 50, 1023) else event("hit", "a")
        report(client, own, rank=rank)
    steps = view(client, "job", job="train")["steps"]
    assert sorted((s["outcome"], s["ranks"], s["key"], s["disagrees"]) for s in steps) == [
        ("hit", [[0, 48], [51, 159], [1 << 48, 1 << 48]], key("a"), False),
        ("miss", [[49, 50], [1023, 1023]], None, True),
    ]
    assert disagreeing(client) == [49, 50, 1023]


HIT, MISS = {"outcome": "hit", "name": "a"}, {"outcome": "miss", "name": "a"}
LATE = {**MISS, "after": 10}
WAITED = {**HIT, "seconds": 9, "waited_seconds": 8}


@pytest.mark.parametrize(
    ("by_rank", "expected"),
    [
        pytest.param([[HIT], [LATE], [HIT]], [1], id="a miss after hits"),
        pytest.param([[{**HIT, "after": 10}], [MISS]], [], id="a miss that the others profit by"),
        pytest.param([[HIT], [{**MISS, "after": 0.2}]], [], id="a miss as the others hit"),
        pytest.param([[LATE], [HIT]], [0], id="one of two"),
        pytest.param([[HIT], [HIT], [{**HIT, "name": "b"}]], [], id="another key"),
        pytest.param([[{**MISS, "name": "b"}], [HIT]], [0], id="rank 0 alone"),
        pytest.param([[MISS], [{**MISS, "name": "b"}]], [], id="cold shards"),
        pytest.param([[{**LATE, "name": n}] for n in "bc"] + [[HIT]], [0, 1], id="most miss"),
        pytest.param([[HIT, {**MISS, "name": "b"}], [HIT], [HIT]], [0], id="a recompile"),
        pytest.param([[HIT], [{**HIT, "outcome": "timeout"}], [HIT]], [1], id="a timeout"),
        pytest.param([[HIT], [{**HIT, "local": True}], [HIT]], [], id="a local hit"),
        pytest.param([[MISS], [WAITED], [WAITED], [HIT]], [], id="compiled once for all"),
        pytest.param([[HIT], [HIT], [{**MISS, "function": "tail"}]], [], id="pipeline stages"),
        pytest.param([[{**each, "kind": "cpp"}] for each in (HIT, HIT, MISS)], [], id="kernels"),
    ],
)
def test_which_ranks_disagree(client, by_rank, expected):
    start = time.time() - 100

    def timed(after=0, **fields):
        return event(**fields, time=start + after)

    for rank, events in enumerate(by_rank):
        report(client, *(timed(**fields) for fields in events), rank=rank)
    assert disagreeing(client) == expected


def test_a_job_launched_again_is_a_new_run(client):
    start = time.time() - 5000

    def launch(at, outcome, ranks):
        for rank in ranks:
            started = start + at + rank
            report(client, event(outcome, "a", time=started + 5), rank=rank, started=started)

    launch(0, "miss", [0, 1])
    launch(60, "hit", [1, 0, 2])
    launch(0, "error", [1])  # a process of the first run, still going
    launch(4000, "hit", [7, 0])
    runs = [
        (j["run"], j["rank_count"], j["hits"], j["errors"]) for j in view(client, "jobs")["jobs"]
    ]
    assert runs == [(3, 2, 2, 0), (2, 3, 3, 0), (1, 2, 0, 1)]
    latest, first = view(client, "job", job="train"), view(client, "job", job="train", run=1)
    assert (latest["run"], latest["runs"], first["misses"]) == (3, [3, 2, 1], 2)
    missing = client.request("GET", f"/v1/job?job=train&run=4&namespace={client.namespace}")
    assert problem(missing) == (404, "the job 'train' has no run 4; its latest is 3")


def test_launches_that_overlap_are_kept_apart_and_found_by_their_script(client):
    start = time.time() - 100
    for after, (launch, rank) in enumerate([("alone", 0), ("a", 1), ("b", 0), ("b", 1), ("a", 0)]):
        own = event("miss" if launch == "a" else "hit", "a", time=start + after)
        names = {"job": "4711", "launch": launch, "script": "train.py"}
        report(client, own, rank=rank, started=start + after, **names)
    runs = view(client, "jobs", search="train")["jobs"]
    assert sorted((run["run"], run["rank_count"], run["misses"]) for run in runs) == [
        *((1, 1, 0), (2, 2, 2), (3, 2, 0))
    ]
    assert view(client, "job", job="Train.py")["job"] == "4711"


def test_steps_are_filtered_before_they_are_paged(client):
    start = time.time() - 1000
    hits = [event("hit", str(n), function=f"f{n}", time=start + n) for n in range(600)]
    report(client, *hits, event("miss", "last", function="last"))
    job = view(client, "job", job="train", outcome="missed")
    assert ([step["function"] for step in job["steps"]], job["total_steps"]) == (["last"], 1)


def test_kernels_do_not_pad_the_headline_nor_builds_the_latency(client):
    probes = [event("hit", str(n), kind="isa", saved_seconds=0.25) for n in range(8)]
    bypass = event("bypass", kind="frame", reason="a hook", seconds=45, built_seconds=45)
    report(client, *probes, *costing(bypass, 98))
    stats = view(client, "stats")
    assert (stats["functions"], stats["functions_served"], stats["avoided_share"]) == (1, 0, 0.02)
    assert stats["latency"]["p99"] <= 0.001


def test_a_range_longer_than_what_is_kept_says_so(client):
    for route in ("jobs", "causes"):
        assert view(client, route, since=3600)["kept_seconds"] is None
        assert view(client, route, since=30 * 86400)["kept_seconds"] == 7 * 86400


def test_jobs_are_searched_and_paged(client):
    names = ["Llama 70B", "llama-8b", "a%b_*[é]/\0", "resnet"]
    for age, name in enumerate(names):
        report(client, event("hit", "a", time=time.time() - 1000 * age), job=name)
    report(Client(client.url, client.namespace + "-other"), event("hit", "a"), job="llama")

    def found(**query):
        answer = view(client, "jobs", **query)
        return [job["job"] for job in answer["jobs"]], answer["total"]

    assert found() == (names, 4)
    assert found(limit=2, offset=1) == (names[1:3], 4)
    assert found(search=" LLAMA\n") == found(since=1900) == (names[:2], 2)
    assert found(search="70b llama") == (names[:1], 1)
    assert found(search="%") == found(search="*[É]") == (names[2:3], 1)
    assert len(sheet(client, "jobs", limit=1)) == 4


def test_exports_keep_users_text_as_text(client):
    text = '=HYPERLINK("x", "é")'
    failure = event("bypass", function=text, reason=text, remedy=text, seconds=0.5)
    report(client, *costing(failure, 3), job=text, torch=text)
    [job], [cause] = sheet(client, "jobs"), sheet(client, "causes")
    [step], [rank] = sheet(client, "timeline", job=text), sheet(client, "ranks", job=text)
    cells = [job["job"], job["torch_version"], step["function"], step["reason"]]
    cells += [cause[name] for name in ("functions", "reasons", "remedy", "jobs")]
    assert set(cells) == {f"'{text}"}
    [kind], series = sheet(client, "stats", by="Layer"), sheet(client, "series")
    assert {row["compile_seconds"] for row in (job, cause, step, rank, kind)} == {"3.0"}
    assert sum(int(point["bypasses"]) for point in series) == 1
