import time
from itertools import pairwise

import pytest

from compile_cache.protocol.reports import Activity
from compile_cache_service.reports.rollups import MAX_VERSIONS
from tests.service.protocol_client import Client, event, problem
from tests.service.reporting import costing, report, sheet, view

HOUR, DAY = 3600, 86400


def test_nested_layers_save_and_cost_only_once(client):
    report(
        client,
        event("hit", "f", kind="frame", saved_seconds=20, bytes=100),
        event("hit", "a", kind="aot", saved_seconds=15, nested=True, bytes=10),
        event("hit", "k", kind="cpp", saved_seconds=5, nested=True, local=True, bytes=1),
        *costing(event("miss", "g", kind="frame"), 2),
        *costing(event("miss", "b"), 7),
        *costing(event("miss", "l", kind="cpp"), 6, nested=True),
        event("store_failure", "b"),
    )
    stats = view(client, "stats")
    names = "hits local_hits misses store_failures hit_rate saved_seconds compile_seconds"
    assert [stats[name] for name in names.split()] == [2, 1, 3, 1, 0.5, 20, 9]
    assert stats["served_bytes"] == 110
    by_kind = {k: (c["saved_seconds"], c["compile_seconds"]) for k, c in stats["kinds"].items()}
    assert by_kind == {"aot": (0, 0), "cpp": (0, 0), "frame": (20, 2), "fx": (0, 7)}


def test_latency_leaves_out_the_wait_for_another_machine(client):
    report(client, *[event("hit", "a", seconds=0.02)] * 98, event("timeout", "a", seconds=2))
    report(client, event("hit", "a", seconds=40.02, waited_seconds=40))
    stats = view(client, "stats")
    assert (stats["waits"], stats["waited_seconds"]) == (1, 40)
    assert stats["latency"] == pytest.approx({"p50": 0.01758, "p95": 0.02439, "p99": 0.025}, 1e-3)


def test_every_range_agrees_with_its_series_and_with_stats(client):
    ages = [5, 0.5 * HOUR, 5 * HOUR, 3 * DAY, 20 * DAY]
    for number, age in enumerate(ages):
        at = time.time() - age
        report(
            client, event("hit", "a", time=at, saved_seconds=10**number), event("error", time=at)
        )
    ranges = [(600, 60, 1), (HOUR, 60, 2), (DAY, 600, 3), (7 * DAY, HOUR, 4), (30 * DAY, DAY, 5)]
    for since, step, count in [*ranges, (365 * DAY, 7 * DAY, 5), (1e11, DAY, 5)]:
        overview, stats = view(client, "overview", since=since), view(client, "stats", since=since)
        assert (stats["hits"], stats["saved_seconds"]) == (count, int("1" * count))
        assert {name: overview[name] for name in stats if name != "start"} == {
            name: value for name, value in stats.items() if name != "start"
        }
        series = overview["series"]
        assert {b["time"] - a["time"] for a, b in pairwise(series)} == {step}
        for name in set(Activity.__struct_fields__) - {"hit_rate", "avoided_share"}:
            assert sum(point[name] for point in series) == stats[name]


def test_a_wrong_clock_counts_as_now(client):
    report(client, event("hit", "a", time=0), event("miss", "a", time=1e11, seconds=1e11))
    stats = view(client, "stats", since=HOUR)
    assert (stats["hits"], stats["misses"], stats["latency"]["p99"]) == (1, 1, 60)
    assert len(sheet(client, "timeline", job="train")) == 2


def test_nightly_builds_are_one_torch_version(client):
    nightlies = ["2.15.0.dev20261201+cu130", "2.15.0.dev20261202+cu130", "2.15.0a0+git1234"]
    for version in [*nightlies, "2.13.0+cpu", "2.13.0+vendor.7", "<b>", ""]:
        report(client, event("hit", "a"), torch=version)
    found = {name: c["hits"] for name, c in view(client, "stats")["torch_versions"].items()}
    assert found == {
        **dict.fromkeys(["2.13.0", "2.13.0+cpu", "2.15.0.dev", "other", "unknown"], 1),
        "2.15.0.dev+cu130": 2,
    }


def test_reports_cannot_add_kinds_or_torch_versions_without_end(client):
    report(client, *(event("hit", "a", kind=f"kind{n}") for n in range(50)), torch="1.0")
    for minor in [*range(1, MAX_VERSIONS + 3), 0]:
        report(client, event("hit", "a"), torch=f"1.{minor}")
    stats = view(client, "stats")
    kinds = {name: counts["hits"] for name, counts in stats["kinds"].items()}
    assert kinds == {"(other)": 50, "fx": MAX_VERSIONS + 3}
    versions = {name: counts["hits"] for name, counts in stats["torch_versions"].items()}
    assert (len(versions), versions["1.0"], versions["other"]) == (MAX_VERSIONS + 1, 51, 3)


def test_no_data_differs_from_none_in_range(client):
    assert not view(client, "overview")["has_data"]
    report(client, event("hit", "a", time=time.time() - DAY))
    overview = view(client, "overview", since=HOUR)
    assert (overview["has_data"], overview["hit_rate"], overview["latency"]) == (True, None, None)
    assert [each["ok"] for each in overview["health"]] == [True, True]


def test_an_empty_report_is_no_job(client):
    report(client)
    jobs = view(client, "jobs")
    assert (jobs["jobs"], jobs["total"]) == ([], 0)


@pytest.mark.parametrize(
    ("query", "complaint"),
    [
        ("overview?since=nan", "since must be"),
        ("stats?since=-1", "since must be"),
        ("stats?since=7d", "number of seconds"),
        ("jobs?limit=0", "limit must be from 1 to 1000"),
        ("causes?offset=-1", "offset must be a whole number"),
        ("job", "name of a job"),
        ("job?job=a&run=" + "9" * 5000, "run must be a whole number"),
        ("jobs?search=" + "a" * 2001, "at most 2000"),
        ("stats.csv?by=colour", "not one of layer"),
        ("stats?namespace=a/b", "the namespace"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_query_is_named(server, query, complaint):
    status, message = problem(Client(server.url).request("GET", f"/v1/{query}"))
    assert (status, complaint in message) == (400, True)
