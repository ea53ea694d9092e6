import subprocess
from concurrent.futures import ThreadPoolExecutor

from compile_cache_service.reports.metrics import MAX_NAMESPACES
from tests.service.protocol_client import Client, event, ref
from tests.service.reporting import metric, report, samples, view
from tests.support import programs
from tests.support.servers import Server
from tests.support.waiting import wait_until

LOOKUP = "/v1/namespaces/{namespace}/lookup"


def test_requests_are_counted_over_all_workers(s3, redis_url, tmp_path):
    with Server(tmp_path, *s3.serve_args(redis_url), "--workers", 2) as server:
        # A new connection each time, which either worker may take.
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: Client(server.url).lookup(ref("a")), range(60)))

        def counted():
            found = samples(Client(server.url))
            answered = metric(found, "http_requests_total", route=LOOKUP, status="200")
            return answered, metric(found, "http_request_seconds_count", route=LOOKUP)

        wait_until(lambda: counted() == (60, 60))
        assert {counted() for _ in range(10)} == {(60, 60)}


def test_labels_are_bounded_and_promtool_accepts_them(tmp_path):
    with Server(tmp_path, "--max-size", "1GB", "--namespace-max-size", "n000=1MB") as server:
        for number in range(MAX_NAMESPACES + 5):
            client = Client(server.url, f"n{number:03}")
            report(client, event("hit", "a", kind=f"kind{number}"))
            client.request("PATCH", f"/nothing/{number}")
        found = samples(client)

        def values(label):
            return {sample.labels[label] for sample in found if label in sample.labels}

        assert len(values("namespace")) == MAX_NAMESPACES + 1
        assert metric(found, "lookups_total", namespace="(other)") == 5
        assert values("kind") == {"(other)"}
        assert values("method") == {"GET", "POST", "(other)"}
        assert values("route") == {"/readyz", "/v1/namespaces/{namespace}/events", "(other)"}
        limits = [metric(found, name) for name in ("max_bytes", "namespace_max_bytes")]
        shown = [client.query("stats"), client.query("stats", namespace="n000")]
        assert limits == [each["max_bytes"] for each in shown] == [10**9, 10**6]
        text = client.request("GET", "/metrics").data
    subprocess.run([programs.find("promtool"), "check", "metrics"], input=text, check=True)


def test_evictions_are_counted(tmp_path):
    with Server(tmp_path, "--ttl", "1s") as server:
        client = Client(server.url)
        client.store("a", b"12345")
        wait_until(lambda: client.admin("gc") and client.stats()["evictions"])
        stats = view(client, "overview", since=3600)
        assert (stats["evictions"], stats["evicted_bytes"], stats["entries"]) == (1, 5, 0)
        assert metric(samples(client), "evicted_bytes_total", kind="fx") == 5


def test_a_token_sees_the_numbers_of_its_own_namespaces(admin):
    reader, stranger = admin.holder_of("read"), admin.holder_of("read", admin.namespace + "-x")
    report(reader, event("bypass", reason="ours"))
    report(stranger, *[event("bypass", reason="theirs")] * 2)
    assert [reader.query(route)["bypasses"] for route in ("stats", "overview")] == [1, 1]
    assert [job["bypasses"] for job in reader.query("jobs")["jobs"]] == [1]
    for answer in (reader.query("causes"), reader.query("job", job="train")):
        assert [cause["reasons"] for cause in answer["causes"]] == [["ours"]]
    assert reader.query("explain", job="train")["outcomes"] == {"bypasses": 1}
    views = ["stats", "overview", "jobs", "job", "causes", "explain"]
    sheets = [f"{name}.csv" for name in ("stats", "series", "jobs", "ranks", "timeline", "causes")]
    for route in views + sheets:
        query = f"job=train&namespace={stranger.namespace}"
        assert reader.request("GET", f"/v1/{route}?{query}").status == 403
    assert [each.request("GET", "/metrics").status for each in (reader, admin)] == [403, 200]
